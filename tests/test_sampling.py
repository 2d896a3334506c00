"""Designs are balanced, repeat no cell, and are unbiased."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from asgm._engine.grid import Grid


@settings(derandomize=True, deadline=None, database=None)
@given(st.integers(1, 30), st.integers(1, 30), st.floats(0.001, 1), st.integers(0, 99))
def test_stratified_spends_its_budget_evenly(models, references, share, seed):
    (design,) = Grid(models, references).draw(share * models, "stratified", seed).cells
    assert len(set(design)) == len(design) == max(1, round(share * models * references))
    assert np.ptp(np.bincount(design // references, minlength=models)) <= 1
    assert np.ptp(np.bincount(design % references, minlength=references)) <= 1


@pytest.mark.parametrize("cells", [2, 7, 17])
def test_every_cell_is_equally_likely(cells):
    designs = Grid(4, 6).stratified(cells, np.random.default_rng(0), inputs=20_000).cells
    np.testing.assert_allclose(np.bincount(designs.ravel()) / 20_000, cells / 24, atol=0.015)


def test_each_model_gets_a_low_and_a_high_reference():
    grid = Grid(4, 8, np.arange(8.0)[:, None])
    for seed in range(10):
        references = grid.draw(1, "stratified", seed).cells.reshape(4, 2) % 8
        assert (references[:, 0] < 4).all() and (references[:, 1] >= 4).all()


@pytest.mark.parametrize("cells", [5, 7, 10])
def test_balancing_leaves_every_cell_equally_likely(cells):
    rng = np.random.default_rng(0)
    grid = Grid(3, 7, rng.normal(size=(7, 2)))
    designs = np.hstack([grid.stratified(cells, rng).cells for _ in range(4000)])
    np.testing.assert_allclose(np.bincount(designs[0]) / 4000, cells / 21, atol=0.03)


def test_twins_share_references_between_models():
    twins = Grid(5, 8).twins(20, np.random.default_rng(0), 9)
    first, second = (design.cells.reshape(9, 5, 2) for design in (twins.first, twins.second))
    assert (first // 8 == np.arange(5)[:, None]).all()
    assert (first % 8 == first[:, :1]).all()
    assert (first != second).mean() > 0.7
