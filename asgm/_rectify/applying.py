"""Apply what was learnt, and fall back on the plain estimate where it cannot be trusted."""

from dataclasses import dataclass

import numpy as np

from asgm._engine.moments import unbiased
from asgm._rectify import calibration
from asgm._rectify.inputs import Sampler
from asgm._rectify.learned import Learned
from asgm._rows import Array, Rows, blocks, take
from asgm._uncertainty import student

_BLOCK_ROWS = 3000


@dataclass(frozen=True)
class Rectified:
    """Arrays of (rows, features), unless they say otherwise.

    Attributes:
        size: The predicted size of the network's error, which `scores` calibrate.
        plain_error: The standard error of the plain estimate, for the rows in `doubtful`.
        trust: (rows,) the weight of the network, against the plain estimate.
        sampled: The number of models behind the plain estimate.
    """

    values: Array
    variance: Array
    size: Array
    plain_error: Array
    trust: Array
    scores: Array
    sampled: int

    @property
    def doubtful(self) -> Array:
        return np.flatnonzero(self.trust < 1) if len(self.plain_error) else np.zeros(0, int)

    def half_width(self, level: float) -> Array:
        """Of the interval for the standard explanation."""
        factor = calibration.factor(self.scores, level)
        if np.isinf(factor):
            raise ValueError(
                f"level={level} needs more than the {len(self.scores)} held-out values that the "
                "rectifier was calibrated on. Lower it, or fit on more inputs."
            )
        return self._blend(factor * self.size, student(self.plain_error, self.sampled, level))

    def own_error(self) -> Array:
        """The standard error against the standard explanation."""
        typical = np.sqrt(np.square(self.scores).mean()) if len(self.scores) else 0
        return self._blend(typical * self.size, self.plain_error)

    def _blend(self, networks: Array, plain: Array) -> Array:
        trust = self.trust[self.doubtful, None]
        networks[self.doubtful] = trust * networks[self.doubtful] + (1 - trust) * plain
        return networks


def apply(
    sampler: Sampler,
    learned: Learned,
    rows: Rows,
    columns: Array,
    predicted: Array | None,
    trust: Array,
) -> Rectified:
    """Work through blocks of rows. `trust` is that in the targets, and is lowered for odd rows."""
    engine, support, helps = sampler.engine, learned.support, learned.report.helps
    exact = sampler.source is engine and sampler.is_exact
    sampled = len(sampler.design.models)
    results: list[Array] = []
    plain_errors = [np.zeros((0, len(engine.schema.players)))]
    for block in blocks(len(rows), _BLOCK_ROWS):
        own, part = None if predicted is None else predicted[block], take(rows, block)
        evidence = sampler.gather(part, columns[block], own, learned.codes, learned.seen)
        if support is not None:
            familiar = support.of_rows(evidence, learned.sizes.layout)
            trust[block] = np.minimum(trust[block], familiar)
        correction, variance, size = learned.corrector.predict(evidence, trust[block])
        if exact and not helps:
            variance = unbiased(evidence.variance, sampled)
        if sampler.settings.kind.residual:  # It is exact for a feature that does not vary.
            size *= evidence.varies
        if support is not None:
            doubtful, weight = trust[block] < 1, trust[block][trust[block] < 1, None]
            plain = unbiased(evidence.variance[doubtful], sampled)
            if sampled == 1 or sampler.settings.network == "input-only":  # Nothing shows it.
                plain = np.where(weight > 0.5, variance[doubtful], np.inf)
            variance[doubtful] = weight * variance[doubtful] + (1 - weight) * plain
            plain_errors.append(np.sqrt(plain / sampled) * (not exact))
        parts = evidence.cheap + correction if helps else evidence.cheap, variance, size
        results = results or [np.empty((len(rows), p.shape[1]), p.dtype) for p in parts]
        for result, array in zip(results, parts, strict=True):
            result[block] = array
    values, variance, size = results
    return Rectified(
        values, variance, size, np.concatenate(plain_errors), trust, learned.scores, sampled
    )
