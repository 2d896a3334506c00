"""The starting point of an experiment: data, a trained set, references and inputs."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from asgm.study.experiments import datasets, profiles, recipes
from asgm.study.experiments.catalogue import SUBJECTS, subject
from asgm.study.experiments.sets import TrainedSet, train_set
from asgm.study.experiments.training import Recipe

TITLES = {name: each.title for name, each in SUBJECTS.items()}
CREDIT_TABLE = datasets.CREDIT_TABLE


@dataclass(frozen=True)
class Setup:
    """What a chapter needs to make an `asgm.ModelSet` and to judge a rectifier.

    Attributes:
        X_fit: Test inputs to fit a rectifier on.
        X_held: Other test inputs, only ever used to judge.
        y_held: Their true classes.
    """

    title: str
    data: datasets.Dataset
    trained: TrainedSet
    background: Any = field(repr=False)
    X_fit: Any = field(repr=False)
    X_held: Any = field(repr=False)
    y_held: Any = field(repr=False)
    cache: Path = field(repr=False)

    def summary(self) -> dict[str, float]:
        """The set's accuracy, how many models were dropped, and the experiment's size."""
        sizes = {"references": self.background, "fit on": self.X_fit, "held out": self.X_held}
        return self.trained.summary() | {name: len(rows) for name, rows in sizes.items()}


def prepare(
    name: str,
    profile: str,
    *,
    kind: str = "underspecification",
    n_models: int | None = None,
    seed: int = 0,
    device: str = "cpu",
) -> Setup:
    """Load a data set and train a set of models on it, or take them from the cache.

    Args:
        name: A key of `TITLES`.
        kind: A key of `Subject.plans`.
    """
    about, small = subject(name), profile == "small"
    plan = about.plan(kind)
    size, mix = plan.size(profile), recipes_of(name, profile, kind)
    data, tolerance = about.load(sample=small), plan.tolerance * (2 if small else 1)
    cache = profiles.cache_folder()
    count = size.models if n_models is None else n_models
    trained = train_set(
        mix, data, count, tolerance=tolerance, seed=seed, device=device, cache=cache
    )
    return Setup(
        about.sample_title if small and about.sample_title else about.title,
        data,
        trained,
        data.background(size.references, seed),
        *data.split(size.fit, size.held_out),
        y_held=data.y_test[size.fit : size.fit + size.held_out],
        cache=cache,
    )


def recipes_of(name: str, profile: str, kind: str = "underspecification") -> list[Recipe]:
    """Return the recipes that `prepare` trains."""
    return [recipes.scaled(recipe, profile) for recipe in subject(name).plan(kind).recipes]
