"""From a user's list of models to explainers that share one unit and one set of outputs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np
import torch

from asgm._explainers.base import Explainer, Model, Unit, take
from asgm._explainers.coalitions import ExactExplainer, PermutationExplainer
from asgm._explainers.custom import CallableExplainer
from asgm._explainers.estimators import EstimatorModel, is_booster
from asgm._explainers.functions import FunctionModel
from asgm._explainers.module import ModuleModel
from asgm._explainers.schema import Schema, suggest
from asgm._explainers.tree import TreeExplainer, obstacle

METHODS = ("auto", "deep", "tree", "exact", "permutation")
FEW_FEATURES = 8


@dataclass(frozen=True)
class Prepared:
    """A set of models, ready to explain.

    Attributes:
        explainers: One for each model, in order.
        output: The common unit.
        n_outputs: The number of columns that every model predicts.
        classes: The labels of those columns, where a model knows them.
        classifies: False where the set is known to be regression.
    """

    explainers: list[Explainer]
    output: Unit
    n_outputs: int
    classes: tuple[Any, ...] | None
    classifies: bool


def prepare(
    fitted: Any,
    schema: Schema,
    *,
    output: Unit | None = None,
    method: str | Callable[..., Any] = "auto",
    device: str | torch.device | None = "cpu",
    seed: int = 0,
) -> Prepared:
    """Check that the models can share a set, and give each one its explainer."""
    _check_list(fitted)
    if output is not None:
        _check_choice("output", output, get_args(Unit))
    if not callable(method):
        _check_choice("method", method, METHODS)
    place = _device(device)
    models = [_adapt(model, index, schema, place) for index, model in enumerate(fitted)]
    estimators = [model for model in models if isinstance(model, EstimatorModel)]
    classifiers = [model for model in estimators if model.classifies]
    regressors = [model for model in estimators if not model.classifies]
    if classifiers and regressors:
        raise ValueError(
            f"{classifiers[0].name} is a classifier, but {regressors[0].name} is a regressor. "
            "Put them in separate sets."
        )
    if schema.feature_names is None:
        schema.fitted_names = next((model.names for model in estimators if model.names), None)
    classes = _common_classes(models)
    unit = _common_unit(models, output)
    if classifiers:
        for model in models:
            if isinstance(model, ModuleModel | FunctionModel):
                model.two_columns = True
    n_outputs = _common_width(models, schema, unit)
    explainers = [_explainer(model, schema, unit, method, seed) for model in models]
    return Prepared(explainers, unit, n_outputs, classes, classifies=not regressors)


def _check_list(fitted: Any) -> None:
    if not isinstance(fitted, list | tuple | torch.nn.ModuleList):
        raise TypeError(
            f"The models must come in a list, not as {type(fitted).__name__}. "
            "For a single model, pass [model]."
        )
    if len(fitted) == 0:
        raise ValueError("The set of models is empty. Pass a list of at least one fitted model.")


def _check_choice(what: str, value: Any, choices: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(
            f"Unknown {what} {value!r}.{suggest(value, choices)} "
            f"Choose from {', '.join(map(repr, choices))}."
        )


def _device(device: str | torch.device | None) -> torch.device:
    try:
        place = torch.device("cpu" if device is None else device)
        torch.zeros(1, device=place).item()
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise ValueError(
            f"The device {device!r} is unknown or not available. "
            "Use device='cpu', or 'cuda' with a GPU and a CUDA build of PyTorch."
        ) from error
    return place


def _adapt(model: Any, index: int, schema: Schema, device: torch.device) -> Model:
    name = f"model {index} ({getattr(model, '__name__', type(model).__name__)})"
    if isinstance(model, type):
        raise TypeError(f"{name} is a class. Make an instance of it, fit it, and pass that.")
    if isinstance(model, torch.nn.Module):
        return ModuleModel(model, name, schema.background, device)
    if is_booster(model) or (hasattr(model, "fit") and hasattr(model, "predict")):
        return EstimatorModel(model, name, schema.background)
    if callable(model):
        return FunctionModel(model, name, schema.background)
    raise TypeError(
        f"{name} is not a model. Pass a PyTorch module, a fitted scikit-learn or XGBoost "
        "predictor, or a function from rows to predictions."
    )


def _common_classes(models: list[Model]) -> tuple[Any, ...] | None:
    labelled = [model for model in models if model.classes is not None]
    for model in labelled[1:]:
        if model.classes != labelled[0].classes:
            raise ValueError(
                f"{model.name} has the classes {model.classes}, but {labelled[0].name} has "
                f"{labelled[0].classes}. Fit all models on the same labels."
            )
    return labelled[0].classes if labelled else None


def _common_unit(models: list[Model], output: Unit | None) -> Unit:
    own = {model.units[0] for model in models if not isinstance(model, FunctionModel)}
    if output is None and any(
        isinstance(m, FunctionModel) and m.gives_probabilities() for m in models
    ):
        own.add("probability")
    unit: Unit = output or ("probability" if "probability" in own else "raw")
    for model in models:
        if unit not in model.units:
            other = model.units[0]
            fix = (
                f"Use output={other!r}."
                if all(other in each.units for each in models)
                else "The models share no unit: remove it, or give every classifier probabilities "
                "(for example with CalibratedClassifierCV) and use output='probability'."
            )
            raise ValueError(f"{model.name} cannot give output={unit!r}, only {other!r}. {fix}")
    return unit


def _common_width(models: list[Model], schema: Schema, unit: Unit) -> int:
    probe = take(schema.background, slice(0, 2))
    widths = [model.predict(probe, unit).shape[1] for model in models]
    for model, width in zip(models, widths, strict=True):
        if width != widths[0]:
            raise ValueError(
                f"{model.name} has {width} outputs, but {models[0].name} has {widths[0]}. "
                "All models of a set must predict the same classes or values."
            )
    return int(widths[0])


def _explainer(
    model: Model, schema: Schema, unit: Unit, method: str | Callable[..., Any], seed: int
) -> Explainer:
    background = schema.background
    if callable(method):
        return CallableExplainer(model, background, unit, method)
    if method in ("auto", "deep") and isinstance(model, ModuleModel):
        from asgm._explainers.deep import DeepExplainer

        return DeepExplainer(model, background, unit)
    if method == "deep":
        raise ValueError(f"method='deep' needs a PyTorch module, unlike {model.name}. Use 'auto'.")
    if method in ("auto", "tree"):
        reason = obstacle(model, unit)
        if reason is None:
            return TreeExplainer(model, background, unit)
        if method == "tree":
            raise ValueError(
                f"method='tree' is not right for {model.name}: {reason}. Use method='auto'."
            )
    if method == "exact" or (method == "auto" and np.prod(schema.shape) <= FEW_FEATURES):
        return ExactExplainer(model, background, unit)
    return PermutationExplainer(model, background, unit, seed)
