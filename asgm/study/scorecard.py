"""Write the scorecard from the committed chapters: ``python -m asgm.study.scorecard``."""

from asgm.study.publishing.scorecard import main

if __name__ == "__main__":
    main()
