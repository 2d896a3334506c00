from functools import partial

import numpy as np
import pytest
import torch
from captum.attr import Deconvolution
from sklearn.linear_model import LinearRegression
from torch import nn

import asgm
from asgm.methods import deconvolution, input_x_gradient, lime, saliency

RNG = np.random.default_rng(0)
X = RNG.normal(size=(8, 4)).astype(np.float32)
W, V = (torch.tensor(RNG.normal(size=s), dtype=torch.float32) for s in [(6, 4), (3, 6)])


class Network(nn.Module):
    def __init__(self, activation):
        super().__init__()
        self.first, self.second = nn.Parameter(W.clone()), nn.Parameter(V.clone())
        self.activation = activation

    def forward(self, x):
        return self.activation(x @ self.first.T) @ self.second.T


def explain(model, method, rows=X, target=1, **options):
    return asgm.ModelSet([model], X[:3], method=method, **options).explain_each(
        rows, target=target
    )[0]


def test_gradient_methods_on_a_linear_module():
    model, slope = Network(nn.Identity()), (V @ W)[1].numpy()
    np.testing.assert_allclose(explain(model, saliency), np.tile(abs(slope), (8, 1)), rtol=1e-5)
    np.testing.assert_allclose(explain(model, input_x_gradient), X * slope, rtol=1e-5)


def test_a_method_sees_the_sets_unit():
    model, rows = Network(nn.Tanh()), torch.tensor(X, requires_grad=True)
    (slope,) = torch.autograd.grad(model(rows).softmax(1)[:, 1].sum(), rows)
    values = explain(model, saliency, output="probability")
    np.testing.assert_allclose(values, slope.abs(), atol=1e-6)


def unassigned_relu(x):
    x.relu_()
    return x


@pytest.mark.filterwarnings("ignore::UserWarning:captum")
@pytest.mark.parametrize(
    "relu", [nn.ReLU(), nn.ReLU(inplace=True), torch.relu, nn.functional.relu, unassigned_relu]
)
def test_deconvolution_acts_on_every_kind_of_relu(relu):
    rows = torch.tensor(X, requires_grad=True)
    expected = Deconvolution(Network(nn.ReLU())).attribute(rows, target=1)
    np.testing.assert_allclose(explain(Network(relu), deconvolution), expected, atol=1e-6)


def test_methods_refuse_models_that_they_cannot_explain():
    with pytest.raises(ValueError, match="found none in this Network"):
        explain(Network(nn.Tanh()), deconvolution)
    with pytest.raises(TypeError, match="gradients.*LinearRegression"):
        explain(LinearRegression().fit(X, X), saliency)


@pytest.mark.parametrize("model", [Network(nn.Identity()), lambda x: x @ (V @ W).T.numpy()])
def test_lime_recovers_a_linear_models_effects(model):
    method, effects = partial(lime, n_samples=40, ridge=1e-8), X * (V @ W)[1].numpy()
    np.testing.assert_allclose(explain(model, method), effects, atol=1e-4)
    grouped = explain(model, partial(method, feature_mask=[7, 7, 2, 2]))
    np.testing.assert_allclose(grouped, effects.reshape(8, 2, 2).sum(2).repeat(2, 1), atol=1e-4)


@pytest.mark.parametrize("n_samples", [3, 30])
def test_lime_depends_on_its_own_seed_alone(n_samples):
    model, method = Network(nn.ReLU()), partial(lime, n_samples=n_samples)
    state = torch.get_rng_state()
    values = explain(model, method)
    assert torch.equal(state, torch.get_rng_state())
    np.testing.assert_allclose(explain(model, method, X[5:6]), values[5:6], atol=1e-6)
    assert not np.allclose(explain(model, partial(method, seed=1)), values)


def test_a_method_gets_the_references_and_its_result_is_checked():
    def model(rows):
        return rows

    values = explain(model, lambda model, rows, target, references: rows - references.mean(0))
    np.testing.assert_allclose(values, X - X[:3].mean(0), atol=1e-6)
    with pytest.raises(ValueError, match=r"returned shape \(8,\) for model 0"):
        explain(model, lambda model, rows, target, references: rows[:, 0])
    with pytest.raises(ValueError, match="NaN or infinity for model 0"):
        explain(model, lambda model, rows, target, references: rows * np.nan)


@pytest.mark.parametrize(("budget", "runs"), [(0.5, 1), (1, 1), (None, 2), ("auto", 2)])
def test_a_method_without_references_runs_once_for_each_model_that_is_bought(budget, runs):
    seen = []

    def method(model, rows, target, references):
        seen.extend(rows)
        return rows

    method.uses_references = False
    asgm.ModelSet([np.sin, np.cos], X, method=method).explain(X, budget=budget, target=0)
    assert len(seen) == runs * len(X)
