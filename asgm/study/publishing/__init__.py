"""Running the chapters, and building the site and the scorecard from their results."""
