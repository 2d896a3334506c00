"""Share a table's references out so that each model's few resemble the whole background."""

import numpy as np
import pandas as pd

from asgm._rows import Array, Rows

_MOST_COLUMNS = 100  # A few references cannot be typical in more ways than this.
_MOST_REFERENCES = 300  # The search is cubic in their number.


def distances(background: Rows) -> Array | None:
    """Return (references, references) sums of differences in rank; None if not for this background.

    They are whole numbers, so that every machine finds the same design.
    """
    count = len(background)
    if background.ndim != 2 or background.shape[1] > _MOST_COLUMNS or count > _MOST_REFERENCES:
        return None
    total = np.zeros((count, count))
    for _, column in pd.DataFrame(background).items():
        if column.dtype.kind in "biufmM":
            ranks = 2 * column.rank(na_option="top").to_numpy(float)
            total += np.abs(ranks[:, None] - ranks)
        else:
            codes = pd.factorize(column)[0]
            total += count // 4 * (codes[:, None] != codes)
    return total


def balanced(order: Array, apart: Array, models: int, cells: int) -> Array:
    """Reorder references, which are dealt to the models in turn, to spread each model's far apart.

    Swaps stay among the references that the design uses equally often, so it stays unbiased.
    """
    order, place = order.copy(), np.arange(min(cells, len(order)))
    group, extra = place % models, place < cells % len(order)
    members = (group[:, None] == np.arange(models)).astype(float)
    allowed = (group[:, None] != group) & (extra[:, None] == extra)
    for _ in place:
        pairs = apart[np.ix_(order[place], order[place])]
        to_group = pairs @ members
        moved = to_group[:, group] - to_group[place, group][:, None] - pairs
        gain = (moved + moved.T) * allowed
        i, j = np.unravel_index(gain.argmax(), gain.shape)
        if gain[i, j] <= 0:
            break
        order[[i, j]] = order[[j, i]]
    return order
