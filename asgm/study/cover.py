"""Draw the introduction's picture: ``python -m asgm.study.cover``."""

from asgm.study.publishing.cover import main

if __name__ == "__main__":
    main()
