"""The one form that every library's trees are read into."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from asgm._rows import Array, Rows, to_numbers

# A row goes left where its value is at most the threshold or, if `levels` is not -1, where that
# row of `Tree.left_levels` holds its category. A leaf's `left` is -1.
NODE = np.dtype(
    [("threshold", "f8"), *((name, "i4") for name in ("left", "right", "gap", "column", "levels"))],
    align=True,
)


@dataclass(frozen=True)
class Tree:
    """One tree.

    Attributes:
        nodes: (nodes,) of dtype `NODE`; ``gap`` is the child that a missing value goes to.
        left_levels: (categorical splits, categories) which categories go left.
        values: For each output that it adds to, (nodes,) what each leaf adds. A split has 0 if all
            the leaves below it do, as is common in a forest, and so need not be visited.
        depth: The most splits above any leaf.
    """

    nodes: Array
    left_levels: Array
    values: dict[int, Array]
    depth: int


@dataclass(frozen=True)
class Ensemble:
    """A predictor that is a constant plus a sum of trees.

    Attributes:
        trees: The trees.
        matrix: Turns the predictor's input into the (rows, columns) numbers that the trees test.
        columns: (columns,) the input column behind each of those.
        mirrored: Whether its one output is a binary margin, which the first class has negated.
    """

    trees: list[Tree]
    matrix: Callable[[Rows], Array]
    columns: Array
    mirrored: bool


def make_tree(
    children: tuple[Array, Array],
    gaps_go_left: Array,
    column: Array,
    threshold: Array,
    values: dict[int, Array],
    left_levels: dict[int, Array],
) -> Tree:
    """Build a tree from (nodes,) arrays, and the categories that go left at each such split."""
    nodes = np.zeros(len(column), NODE)
    nodes["left"], nodes["right"] = children
    nodes["gap"] = np.where(gaps_go_left, *children)
    nodes["column"], nodes["threshold"], nodes["levels"] = column, threshold, -1
    nodes["levels"][list(left_levels)] = np.arange(len(left_levels))
    table = np.array(list(left_levels.values()) or np.zeros((0, 0)), dtype=bool)
    splits, level = [], np.zeros(1, int)
    while len(level := level[nodes["left"][level] >= 0]):
        splits.append((level, nodes["left"][level], nodes["right"][level]))
        level = np.concatenate(splits[-1][1:])
    leaves = np.array(list(values.values()), dtype=float)
    for parent, left, right in reversed(splits):
        leaves[:, parent] = (leaves[:, left] != 0) | (leaves[:, right] != 0)
    return Tree(nodes, table, dict(zip(values, leaves, strict=True)), len(splits))


def as_float32(rows: Rows) -> Array:
    """Round as the trees' own libraries do, which decides the side of a threshold."""
    return np.ascontiguousarray(to_numbers(rows).astype(np.float32), dtype=float)
