"""Run the chapters and build the book: ``python -m asgm.study.book``."""

from asgm.study.publishing.book import main

if __name__ == "__main__":
    main()
