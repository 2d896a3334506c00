"""The mean and variance of the models' attributions, accumulated one model at a time."""

from dataclasses import dataclass

import numpy as np

from asgm._rows import Array, Arrays


@dataclass
class Moments:
    """Weighted moments over some models. All but the weight are (inputs, players).

    Attributes:
        weight: (inputs, 1) the models' total weight, each one's being its number of cells.
        mean: Of the models' estimates.
        squares: The sum of weight x squared deviation from the mean; None while it is zero.
        twin_mean: The mean of second, independent estimates, where a design makes them.
        products: The sum of weight x deviation x the twin's deviation; None while it is zero.
        noise: The sum of weight x each estimate's own sampling variance, where a design knows it.
    """

    weight: Array
    mean: Array
    squares: Array | None = None
    twin_mean: Array | None = None
    products: Array | None = None
    noise: Array | None = None

    def merge(self, other: "Moments") -> "Moments":
        """Return the moments of both, by Chan's update, which never subtracts two large sums."""
        dtype = np.result_type(self.mean, other.mean)
        total = self.weight + other.weight
        share = (other.weight / np.maximum(total, 1)).astype(dtype)
        gap = np.subtract(other.mean, self.mean, dtype=dtype)
        step = gap * share

        def summed(gap: Array, *earlier: Array | None) -> Array:
            gap *= step
            gap *= self.weight.astype(dtype)
            for part in earlier:
                if part is not None:
                    gap += part
            return gap

        merged = Moments(total, step, summed(gap, self.squares, other.squares))
        if self.twin_mean is not None and other.twin_mean is not None:
            twin_gap = np.subtract(other.twin_mean, self.twin_mean, dtype=dtype)
            merged.twin_mean = self.twin_mean + twin_gap * share
            merged.products = summed(twin_gap, self.products, other.products)
        if self.noise is not None and other.noise is not None:
            merged.noise = self.noise + other.noise
        merged.mean += self.mean
        return merged

    def variance(self) -> Array:
        """The variance (ddof=0) of the models' estimates."""
        return self._per_weight(self.squares)

    def into_unbiased_variance(self, models: int) -> Array:
        """The variance (ddof=1) over so many models. To save memory, it uses `squares` up."""
        variance, self.squares = self.squares, None
        assert variance is not None
        variance /= self.weight.astype(variance.dtype)
        return unbiased(variance, models, out=variance)

    def covariance(self) -> Array:
        """The covariance (ddof=0) of the models' estimates with their twins."""
        return self._per_weight(self.products)

    def mean_noise(self) -> Array | None:
        """The sampling variance of one model's estimate, averaged over the models."""
        return None if self.noise is None else self._per_weight(self.noise)

    def arrays(self) -> Arrays:
        """Return the fields by name, from which ``Moments(**arrays)`` makes it again."""
        fields = {name: value for name, value in vars(self).items() if value is not None}
        sums = ["squares"] if self.twin_mean is None else ["squares", "products"]
        return fields | {name: np.zeros_like(self.mean) for name in sums if name not in fields}

    def _per_weight(self, total: Array | None) -> Array:
        return (
            np.zeros_like(self.mean) if total is None else total / self.weight.astype(total.dtype)
        )


def unbiased(variance: Array, models: int, out: Array | None = None) -> Array:
    """Turn a variance over so many models from ddof=0 into ddof=1."""
    return np.multiply(variance, models / max(1, models - 1), out=out)
