"""Fill removed pixels from their neighbours, so that the holes give little away."""

from typing import Any

import numpy as np

from asgm.metrics._checks import Array, pictures, unwrap, with_channels

_BAND_ENTRIES = 2**19  # Per solve, so that the matrix stays in the processor's cache.


def impute(images: Any, removed: Any) -> Array:
    """Replace each removed pixel by the weighted mean of its eight neighbours.

    Edge neighbours weigh 1/6 and diagonal ones 1/12, renormalised at the border. Removed pixels
    that touch depend on each other, so all are solved together, exactly. `road` and `roar` add
    noise to this.

    Args:
        images: ``(inputs, height, width)`` or ``(inputs, channels, height, width)``.
        removed: ``(inputs, height, width)``, true where a pixel is removed from every channel.

    Returns:
        New images of the same shape: float32 if ``images`` is, and otherwise float64.
    """
    result = pictures(images, "images").copy()
    planes = with_channels(result)
    count, _, height, width = planes.shape
    mask = np.asarray(unwrap(removed))
    if mask.dtype != bool or mask.shape != (count, height, width):
        raise ValueError(
            f"removed must be a boolean array of shape {(count, height, width)}, "
            f"not {mask.dtype} of shape {mask.shape}."
        )
    if (blank := mask.all(axis=(1, 2))).any():
        raise ValueError(
            f"Every pixel of image {blank.argmax()} is removed, so nothing is left to fill it "
            "from. Keep at least one."
        )
    step = max(1, _BAND_ENTRIES // (height * width * (width + 2)))
    for start in range(0, count, step):
        chunk, holes = planes[start : start + step], mask[start : start + step]
        if holes.any():
            for channel, values in enumerate(_solve(chunk, holes)):
                chunk[:, channel][holes] = values
    return result


def _solve(images: Array, removed: Array) -> Array:
    """Return the removed pixels' values, (channels, removed pixels), in reading order.

    The equations are the pixel grid's Laplacian, restricted to the removed pixels. That matrix is
    symmetric and positive definite, and in reading order no entry lies more than a row of pixels
    from the diagonal. One banded Cholesky factorisation thus serves all images and channels.
    """
    from scipy.linalg import solveh_banded

    # With an empty frame round each image, a neighbour is a fixed step away in the flat array.
    count, channels, height, width = images.shape
    row = width + 2
    inside = np.s_[..., 1:-1, 1:-1]
    unknown = np.zeros((count, height + 2, row), dtype=bool)
    unknown[inside] = removed
    known = np.zeros((channels, *unknown.shape))
    known[inside] = images.swapaxes(0, 1) * ~removed
    pixel = np.flatnonzero(unknown)
    equation = np.arange(len(pixel))
    number = np.zeros(unknown.size, dtype=np.intp)
    number[pixel] = equation

    # LAPACK keeps entry (i + d, i) at band[i, d]. A neighbour that is not removed gets d = 0,
    # which the diagonal then overwrites. All weights are scaled by 12.
    later = {1: 2.0, row - 1: 1.0, row: 2.0, row + 1: 1.0}
    distances = [np.maximum(number[pixel + step] - equation, 0) for step in later]
    band = np.zeros((len(pixel), max(d.max() for d in distances) + 1))
    for distance, weight in zip(distances, later.values(), strict=True):
        band.ravel()[equation * band.shape[1] + distance] = -weight
    degree = _neighbour_sum(np.pad(np.ones((height, width)), 1).ravel(), row)
    band[:, 0] = degree[pixel % ((height + 2) * row) - row - 1]
    sums = _neighbour_sum(known.reshape(channels, -1), row).take(pixel - row - 1, axis=1)
    solution = solveh_banded(band.T, sums.T, lower=True, overwrite_ab=True, check_finite=False)
    return np.asarray(solution).T


def _neighbour_sum(framed: Array, row: int) -> Array:
    """Add each flat pixel's edge neighbours twice and its diagonal ones once.

    Entry ``i`` of the result belongs to pixel ``i + row + 1``, the first with all eight.
    """
    sides = framed[..., :-2] + framed[..., 2:]
    triple = sides + 2 * framed[..., 1:-1]
    return triple[..., : -2 * row] + 2 * sides[..., row:-row] + triple[..., 2 * row :]
