"""The compiled inner loop of interventional TreeSHAP (Lundberg et al., 2020).

shap's own routine treats every encoded column as a player and every split as numeric, so it cannot
give the Shapley values of one-hot or categorical features. The tests use it as an oracle elsewhere.

A set of references is the bits of an integer, so those that take the same route share one walk.
"""

from typing import Any

import numpy as np
from numba import njit
from numba.cpython.unsafe.numbers import trailing_zeros

from asgm._rows import Array

BLOCK = 63
# A walk that is still to be taken. It starts at `node` with a set of `references`, once the path is
# cut back to `forks` features. If `source` is not 0, `feature` then joins the path with that
# source, which makes `taken` features from the input.
_WALK = np.dtype([(name, "i8") for name in "node references forks taken feature source".split()])


@njit(inline="always")
def _goes_left(node: Any, left_levels: Array, value: float) -> Any:
    if np.isnan(value):
        return node.gap == node.left
    if node.levels < 0:
        return value <= node.threshold
    last = left_levels.shape[1] - 1
    return left_levels[node.levels, int(value) if 0 <= value < last else last]


@njit(inline="always")
def _count(bits: int) -> int:
    count = 0
    while bits:
        bits &= bits - 1
        count += 1
    return count


@njit(inline="always")
def _plan(
    walk: Any, node: int, references: int, forks: int, taken: int, feature: int, source: int
) -> None:
    walk.node, walk.references, walk.forks = node, references, forks
    walk.taken, walk.feature, walk.source = taken, feature, source


@njit(cache=True, nogil=True, error_model="numpy")
def tree_shap(
    nodes: Array,
    left_levels: Array,
    values: Array,
    depth: int,
    groups: Array,
    inputs: Array,
    background: Array,
    chosen: Array,
    total: Array,
) -> None:
    """Add one tree's Shapley values, summed over each row's references, to `total`.

    Where input and reference part at a split, the walk takes that split's feature from each in
    turn. A leaf reached with a features from the input and b from the reference gives each of the
    first (a - 1)! b! / (a + b)! of its value, and takes a! (b - 1)! / (a + b)! from the others.

    Args:
        nodes: See `Tree`.
        left_levels: See `Tree`.
        values: (nodes,) one entry of `Tree.values`.
        depth: See `Tree`.
        groups: (columns,) the feature that each column belongs to.
        inputs: (rows, columns).
        background: (at most `BLOCK`, columns).
        chosen: (rows,) the set of background rows that each input is compared with.
        total: (rows, features).
    """
    weight = np.zeros((depth + 1, depth + 1))  # (a - 1)! b! / (a + b)!
    for a in range(1, depth + 1):
        weight[a, 0] = 1 / a
        for b in range(1, depth + 1):
            weight[a, b] = weight[a, b - 1] * b / (a + b)
    tested = np.zeros((len(nodes), 2), np.int64)  # the references tried, and those that go left
    source = np.zeros(total.shape[1], np.int8)  # 1: from the input; -1: from the reference
    path = np.empty(depth + 1, np.int64)  # the features that have a source, in order
    pending = np.empty(2 * depth + 1, _WALK)
    for row in range(len(inputs)):
        at, members, forks, a, waiting = 0, chosen[row], 0, 0, 0
        while True:
            while members and values[at] != 0 and nodes[at].left >= 0:
                node = nodes[at]
                feature = groups[node.column]
                left = _goes_left(node, left_levels, inputs[row, node.column])
                own, other = (node.left, node.right) if left else (node.right, node.left)
                parting = 0
                if source[feature] <= 0:
                    untried = members & ~tested[at, 0]
                    tested[at, 0] |= untried
                    while untried:
                        r: int = trailing_zeros(untried)  # type: ignore[call-arg]
                        goes = _goes_left(node, left_levels, background[r, node.column])
                        tested[at, 1] |= np.int64(goes) << r
                        untried &= untried - 1
                    parting = members & (~tested[at, 1] if left else tested[at, 1])
                if parting and source[feature] < 0:
                    _plan(pending[waiting], other, parting, forks, a, feature, 0)
                    waiting += 1
                elif parting:
                    _plan(pending[waiting], other, parting, forks, a, feature, -1)
                    _plan(pending[waiting + 1], own, parting, forks, a + 1, feature, 1)
                    waiting += 2
                at, members = own, members ^ parting
            if members and values[at] != 0:
                share = values[at] * _count(members)
                gain, loss = share * weight[a, forks - a], share * weight[forks - a, a]
                for step in range(forks):
                    total[row, path[step]] += gain if source[path[step]] > 0 else -loss
            kept = pending[waiting - 1].forks if waiting else 0
            while forks > kept:
                forks -= 1
                source[path[forks]] = 0
            if not waiting:
                break
            waiting -= 1
            walk = pending[waiting]
            at, members, a = walk.node, walk.references, walk.taken
            if walk.source:
                path[forks] = walk.feature
                source[walk.feature] = walk.source
                forks += 1
