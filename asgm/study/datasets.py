"""Draw the bundled image samples again: ``python -m asgm.study.datasets``."""

from asgm.study.experiments.datasets import bundle_samples

if __name__ == "__main__":
    bundle_samples()
