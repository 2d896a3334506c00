"""All that fitting learns."""

from dataclasses import dataclass
from typing import Any

from asgm._rectify.corrector import Corrector
from asgm._rectify.networks.base import Sizes
from asgm._rectify.report import Report
from asgm._rectify.support import Support
from asgm._rows import Array


@dataclass(frozen=True)
class Learned:
    """A trained and calibrated `Corrector`.

    Attributes:
        codes: How a table's columns are encoded.
        seen: The output columns that were targets in training, sorted.
        default_targets: Whether those were the default ones.
        scores: The sorted calibration scores.
        support: None for a rectifier saved in format 1, which trusts its network on any row.
    """

    corrector: Corrector
    sizes: Sizes
    codes: list[dict[str, Any]] | None
    seen: Array
    default_targets: bool
    scores: Array
    report: Report
    support: Support | None
