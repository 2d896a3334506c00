"""Training a set: who is kept, and what the cache serves."""

from dataclasses import replace

import pytest
import torch

from asgm.study.experiments import catalogue, datasets, sets
from asgm.study.experiments.training import Recipe, classify

GOOD = Recipe("mlp", 16, share=0.5, epochs=2, rate=1e-2)


def test_models_far_from_the_best_are_dropped_and_counted():
    data, state = datasets.mnist(sample=True), torch.get_rng_state()
    mix = [replace(GOOD, rate=1e-6), GOOD, Recipe("forest", 30)]
    trained = sets.train_set(mix, data, 3, tolerance=0.3)
    assert trained.table.kept.tolist() == [False, True, True, False, True]
    assert trained.summary()["dropped"] == 2
    accuracies = [
        (classify(model, data.X_valid) == data.y_valid).mean() for model in trained.models
    ]
    assert accuracies == trained.table.accuracy[trained.table.kept].tolist()
    assert torch.equal(torch.get_rng_state(), state)


def test_the_cache_serves_only_the_same_recipe_data_and_seed(tmp_path, monkeypatch):
    def weights(recipe=GOOD, name="mnist", seed=0):
        data = catalogue.subject(name).load(sample=True)
        return (
            sets.train_set([recipe], data, 1, tolerance=1, seed=seed, cache=tmp_path)
            .models[0][1]
            .weight
        )

    first = weights()
    for other in (
        weights(seed=1),
        weights(replace(GOOD, dropout=0.3)),
        weights(name="fashion-mnist"),
    ):
        assert not torch.equal(other, first)
    monkeypatch.setattr(sets, "train", lambda *args, **kwargs: pytest.fail("trained again"))
    assert torch.equal(weights(), first)
