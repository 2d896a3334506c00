"""The book's data, models and measurements. Nothing here knows about notebooks."""
