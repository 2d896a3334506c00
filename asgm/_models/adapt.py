"""From a user's list to models that share one unit and one set of outputs."""

import sys
from typing import Any, get_args

from asgm._models import libraries
from asgm._models.base import Model
from asgm._models.estimator import EstimatorModel
from asgm._models.function import FunctionModel
from asgm._names import choose_from
from asgm._outputs import Outputs, Unit
from asgm._schema import Schema


def adapt(
    fitted: Any, schema: Schema, output: Unit | None, device: Any
) -> tuple[list[Model], Outputs]:
    """Put each model behind the common interface, and check that they can share a set."""
    _check_list(fitted)
    if output is not None and output not in get_args(Unit):
        raise ValueError(f"Unknown output {output!r}.{choose_from(output, get_args(Unit))}")
    _check_device(device)
    models = [_adapt(model, index, schema, device) for index, model in enumerate(fitted)]
    classifiers = [model for model in models if model.classifies]
    regressors = [model for model in models if model.classifies is False]
    if classifiers and regressors:
        raise ValueError(
            f"{classifiers[0].name} is a classifier, but {regressors[0].name} is a regressor. "
            "Put them in separate sets."
        )
    if schema.feature_names is None:
        schema.fitted_names = next((model.names for model in models if model.names), None)
    classes = _common_classes(models)
    unit = _common_unit(models, output)
    for model in models:
        model.two_columns = bool(classifiers)
    count = _common_width(models, schema, unit)
    return models, Outputs(unit, count, classes, classifies=not regressors)


def _is_torch(value: Any, kind: str) -> bool:
    return "torch" in sys.modules and isinstance(value, getattr(sys.modules["torch"].nn, kind))


def _check_list(fitted: Any) -> None:
    if not isinstance(fitted, list | tuple) and not _is_torch(fitted, "ModuleList"):
        raise TypeError(
            f"The models must come in a list, not as {type(fitted).__name__}. "
            "For a single model, pass [model]."
        )
    if len(fitted) == 0:
        raise ValueError("The set of models is empty. Pass a list of at least one fitted model.")


def _check_device(device: Any) -> None:
    if device == "cpu":
        return
    import torch

    try:
        torch.zeros(1, device=torch.device(device)).item()
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise ValueError(
            f"The device {device!r} is unknown or not available. "
            "Use device='cpu', or 'cuda' with a GPU and a CUDA build of PyTorch."
        ) from error


def _adapt(model: Any, index: int, schema: Schema, device: Any) -> Model:
    name = f"model {index} ({getattr(model, '__name__', type(model).__name__)})"
    if isinstance(model, type):
        raise TypeError(f"{name} is a class. Make an instance of it, fit it, and pass that.")
    if isinstance(model, Model):
        return model
    if _is_torch(model, "Module"):
        from asgm._models.module import ModuleModel

        return ModuleModel(model, name, schema.background, device)
    if libraries.adapter(model).is_model(model):
        return EstimatorModel(model, name, schema.background)
    if callable(model):
        return FunctionModel(model, name, schema.background)
    raise TypeError(
        f"{name} is not a model. Pass a PyTorch module, a fitted estimator or booster, "
        "or a function from rows to predictions."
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
    unit: Unit = output or (
        "probability" if "probability" in (m.own_unit() for m in models) else "raw"
    )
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
    widths = [model.predict_probe(schema.probe, unit).shape[1] for model in models]
    for model, width in zip(models, widths, strict=True):
        if width != widths[0]:
            raise ValueError(
                f"{model.name} has {width} outputs, but {models[0].name} has {widths[0]}. "
                "All models of a set must predict the same classes or values."
            )
    return int(widths[0])
