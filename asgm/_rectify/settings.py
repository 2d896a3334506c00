"""A rectifier's options, checked."""

import numbers
from dataclasses import dataclass

from asgm._names import choose_from
from asgm._rectify.networks import NETWORKS
from asgm._rectify.networks.base import Network


@dataclass(frozen=True)
class Settings:
    """The arguments of `Rectifier` that are plain values."""

    budget: float | str
    sampling: str
    network: str
    label_budget: float | None
    seed: int
    dropout: float
    steps: int | None
    pairs: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.network, str) or self.network not in NETWORKS:
            raise ValueError(
                f"Unknown network {self.network!r}.{choose_from(self.network, NETWORKS)}"
            )
        if not isinstance(self.dropout, numbers.Real) or not 0 <= float(self.dropout) < 1:
            raise ValueError(f"dropout must be at least 0 and below 1, not {self.dropout!r}.")
        if self.dropout and self.network in ("linear", "ridge"):
            raise ValueError(
                f"network={self.network!r} has no layer to drop out. Leave dropout at 0."
            )
        if self.steps is not None and not (
            isinstance(self.steps, numbers.Integral) and self.steps > 0
        ):
            raise ValueError(f"steps must be a whole number above 0, not {self.steps!r}.")
        for name, plain in [
            ("budget", float),
            ("label_budget", float),
            ("dropout", float),
            ("steps", int),
            ("pairs", int),
        ]:
            if getattr(self, name) not in (None, "auto"):  # NumPy's numbers do not go into JSON.
                object.__setattr__(self, name, plain(getattr(self, name)))

    @property
    def kind(self) -> type[Network]:
        return NETWORKS[self.network]
