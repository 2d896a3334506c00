"""The starting point of an experiment: data, a trained set, references and inputs."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from asgm.study import datasets, profiles, recipes
from asgm.study.sets import TrainedSet, train_set
from asgm.study.training import Recipe

TITLES = {
    "mnist": "MNIST",
    "fashion-mnist": "Fashion-MNIST",
    "cifar10": "CIFAR-10 CNN",
    "cifar10-vit": "CIFAR-10 ViT",
    "proteins": "Swiss-Prot",
    "credit": "Credit",
}
_GREY = ("mnist", "fashion-mnist")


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
        kind: "underspecification" (one recipe; seed, split and dropout vary), "rashomon"
            (architecture, optimiser and hyperparameters vary too) or "forests" (small forests).
    """
    size = profiles.size(name, kind, profile)
    mix = [recipes.scaled(recipe, profile) for recipe in _recipes(name, kind)]
    data = datasets.load(name.removesuffix("-vit"), sample=profile == "small")
    close = kind != "rashomon" and name in (*_GREY, "credit")
    tolerance = (0.02 if close else 0.05) * (2 if profile == "small" else 1)
    cache = profiles.cache_folder()
    count = size.models if n_models is None else n_models
    trained = train_set(
        mix, data, count, tolerance=tolerance, seed=seed, device=device, cache=cache
    )
    synthetic = name == "proteins" and profile == "small"
    return Setup(
        "Synthetic proteins" if synthetic else TITLES[name],
        data,
        trained,
        data.background(size.references, seed),
        *data.split(size.fit, size.held_out),
        y_held=data.y_test[size.fit : size.fit + size.held_out],
        cache=cache,
    )


def _recipes(name: str, kind: str) -> list[Recipe]:
    known = {
        "underspecification": {key: [recipe] for key, recipe in recipes.UNDERSPECIFIED.items()},
        "rashomon": dict.fromkeys(_GREY, recipes.IMAGE_MIX) | {"proteins": recipes.PROTEIN_MIX},
        "forests": dict.fromkeys(_GREY, [recipes.SMALL_FOREST]),
    }
    if name not in known.get(kind, ()):
        choices = "; ".join(f"{key}: {', '.join(names)}" for key, names in known.items())
        raise ValueError(f"There is no {kind!r} set for {name!r}. Choose from {choices}.")
    return known[kind][name]
