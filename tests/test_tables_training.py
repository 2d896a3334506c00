"""The set that is trained on a table, and the measures of its agreement."""

import numpy as np
import pytest
from sklearn.metrics import r2_score

from asgm._tables import stability, training
from asgm._tables.reading.columns import Column
from asgm._tables.reading.dataset import TableSchema, TrainingTable


def dataset(X, y, classes=()):
    task = {0: "regression", 2: "binary"}.get(len(classes), "multiclass")
    features = [Column(f"x{i}", "number") for i in range(X.shape[1])]
    schema = TableSchema(task, Column("y", "number", list(classes)), features, [], [])
    return TrainingTable(schema, X, y, np.arange(len(y)))


X = np.random.default_rng(0).normal(size=(400, 3))


def test_a_poor_family_is_dropped_and_replaced():
    data = dataset(X, np.abs(X[:, 0]))
    trained = training.train_set(data, 4, ["linear", "forest"], tolerance=0.1, seed=0, jobs=1)
    assert [c.family for c in trained.kept] == ["forest"] * 4 and len(trained.candidates) == 6
    for c in trained.candidates:
        rows = trained.held_out
        assert c.score == pytest.approx(r2_score(data.y[rows], c.model.predict(X[rows])))


def test_a_tolerance_that_keeps_one_model_is_an_error():
    with pytest.raises(ValueError, match="raise --tolerance"):
        training.train_set(dataset(X, X[:, 0] ** 3), 2, ["linear"], tolerance=0, seed=0, jobs=1)


def test_every_model_knows_a_class_with_one_row():
    y = np.where(np.arange(400) == 7, 2, X[:, 0] > 0)
    families = ["xgboost", "extra-trees", "linear"]
    trained = training.train_set(dataset(X, y, "abc"), 3, families, tolerance=1, seed=0, jobs=1)
    assert [training._predict(c.model, X).shape for c in trained.kept] == [(400, 3)] * 3


def test_only_a_giveaway_is_a_leak():
    y = (X[:, 1] > 0).astype(int)
    strong = X[:, 1] + 0.5 * X[:, 0]
    assert training.find_leaks(dataset(np.column_stack([strong, X[:, 1]]), y, "ab")) == ["x1"]


@pytest.mark.parametrize("dissenters, holds", [(1, True), (2, False)])
def test_a_rank_holds_in_nine_models_of_ten(dissenters, holds):
    each = np.array([[[9.0, 5, 3]]] * (10 - dissenters) + [[[1.0, 5, 3]]] * dissenters)
    found = stability.measure(each)
    assert found.rank_holds.tolist() == [holds, True, True]
    assert found.rank_range[:, 0].tolist() == [1, 1 if holds else 3]


def test_stability_worked_by_hand():
    found = stability.measure(np.array([[[4.0, 3, 0]], [[2, 3, 0]], [[6, -3, 0]]]))
    assert found.importance.tolist() == [4, 1, 0] and found.rank.tolist() == [1, 2, 3]
    assert found.own_rank.tolist() == [[1, 2, 3], [2, 1, 3], [1, 2, 3]]
    np.testing.assert_allclose(found.sign_agreement, [1, 2 / 3, np.nan])
    assert (found.other_leader, found.other_top, found.flipped) == (1 / 3, 0, 1 / 3)
    np.testing.assert_allclose(found.distance**2, np.array([4, 8, 20]) / 17)


def test_a_network_that_swallows_ctrl_c_still_stops_the_fit(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("sklearn.neural_network.MLPRegressor._backprop", interrupt)
    X = np.random.default_rng(0).normal(size=(50, 1))
    schema = TableSchema("regression", Column("y", "number"), [Column("x", "number")], [0], [])
    with pytest.raises(KeyboardInterrupt):
        training._train("network", X, X[:, 0], schema, (0, 0))
