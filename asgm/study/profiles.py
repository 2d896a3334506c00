"""How large each experiment is under each profile, and where its results are cached."""

import os
from dataclasses import dataclass
from pathlib import Path

from asgm.study.downloads import data_folder

PROFILES = ("small", "full", "paper")


@dataclass(frozen=True)
class Size:
    """The numbers of models, references, inputs to fit a rectifier on, and held-out inputs."""

    models: int
    references: int
    fit: int
    held_out: int


def size(name: str, kind: str, profile: str) -> Size:
    """The size of one kind of set on one data set."""
    if profile not in PROFILES:
        raise ValueError(f"Unknown profile {profile!r}. Choose from {', '.join(PROFILES)}.")
    if profile == "small":
        return Size(8, 16, 300, 100)
    if name == "credit":
        return Size(20 if profile == "full" else 50, 100, 1200, 300)
    if profile == "paper":
        if name == "proteins":
            return Size(120 if kind == "rashomon" else 100, 100, 350, 150)
        if kind == "rashomon":
            return Size(40, 100, 700, 300) if name == "mnist" else Size(106, 100, 4900, 2100)
        return Size(60 if kind == "forests" else 50, 100, 2100, 3000)
    if name == "proteins":
        return Size(20, 20, 350, 150)
    if name == "cifar10-vit" or kind != "underspecification":
        return Size(20, 20, 700, 300)
    return Size(50, 100, 2100, 900)


def cache_folder() -> Path:
    """Where trained models, explanations and fitted rectifiers are kept."""
    return Path(os.environ.get("ASGM_CACHE") or data_folder() / "results").expanduser()
