"""Saved folders. Each released version of a format has one file here, which spells out its keys."""
