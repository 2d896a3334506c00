"""All that fitting learns, and how it is applied and packed."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch

from asgm._explainers.base import Array
from asgm._rectify.base import Sizes
from asgm._rectify.corrector import Corrector
from asgm._rectify.features import Layout
from asgm._rectify.report import Report
from asgm._rectify.settings import Settings
from asgm._store import Arrays


@dataclass(frozen=True)
class Fitted:
    """A trained and calibrated `Corrector`.

    Attributes:
        codes: How a table's columns are encoded.
        seen: The output columns that were targets in training, sorted.
        default_targets: Whether those were the default ones.
        scores: The sorted calibration scores.
    """

    corrector: Corrector
    sizes: Sizes
    codes: list[dict[str, Any]] | None
    seen: Array
    default_targets: bool
    scores: Array
    report: Report

    def pack(self) -> tuple[dict[str, Any], Arrays]:
        """Return plain values and arrays."""
        content = {
            "sizes": asdict(self.sizes),
            "codes": self.codes,
            "seen": self.seen.tolist(),
            "default_targets": self.default_targets,
            "report": asdict(self.report),
        }
        weights = self.corrector.state_dict().items()
        arrays = {f"corrector.{name}": tensor.cpu().numpy() for name, tensor in weights}
        return content, arrays | {"scores": self.scores}

    @classmethod
    def unpack(
        cls, content: dict[str, Any], arrays: Arrays, settings: Settings, device: Any
    ) -> "Fitted":
        """The reverse of `pack`."""
        layout = content["sizes"]["layout"]
        layout = Layout(**layout | {"shape": tuple(layout["shape"])})
        sizes = Sizes(**content["sizes"] | {"layout": layout})
        corrector = Corrector(settings.kind, sizes, settings.dropout, settings.seed)
        names = corrector.state_dict()
        corrector.load_state_dict({n: torch.tensor(arrays[f"corrector.{n}"]) for n in names})
        return cls(
            corrector.to(device),
            sizes,
            content["codes"],
            np.array(content["seen"]),
            content["default_targets"],
            arrays["scores"],
            Report(**content["report"]),
        )
