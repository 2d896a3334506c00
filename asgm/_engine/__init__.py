"""Runs designs on a set of explainers. `engine.Engine` is the way in."""
