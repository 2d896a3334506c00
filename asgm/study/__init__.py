"""What only the book needs. Private: it changes with the chapters, without notice."""
