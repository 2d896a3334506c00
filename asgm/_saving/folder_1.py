"""Version 1 of the command line's folder. Nothing in it is pickled."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED

import numpy as np
import safetensors.numpy
import sklearn
import skops.io
import xgboost

from asgm._rows import Array
from asgm._saving.keys import fields
from asgm._saving.manifest import damaged
from asgm._tables.reading.columns import Column
from asgm._tables.reading.dataset import TableSchema

_SCHEMA = {"task": "task", "shown": "shown", "missing": "missing"}
_COLUMN = {
    "name": "name",
    "kind": "kind",
    "levels": "levels",
    "whole": "whole",
    "largest": "largest",
}
# Beyond what skops trusts by itself. Never take this list from the file.
_TRUSTED = [
    "numpy.dtype",
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
    "sklearn.tree._tree.Tree",
]


@dataclass(frozen=True)
class SavedFit:
    """What ``asgm fit`` learnt, apart from its rectifier.

    Attributes:
        members: The fitted models.
        references: (references, features).
    """

    schema: TableSchema
    members: list[Any]
    references: Array
    seed: int


def read(folder: Path) -> tuple[SavedFit, bool]:
    """Return what the folder holds, and whether it has a rectifier too."""
    settings = json.loads((folder / "set.json").read_bytes())
    members, references = read_models(folder, settings), read_references(folder)
    schema = _read_schema(settings["schema"], references)
    return SavedFit(schema, members, references, settings["seed"]), settings["rectifier"]


def _read_schema(described: dict[str, Any], references: Array) -> TableSchema:
    features = [Column(**fields(column, _COLUMN)) for column in described["features"]]
    # This version kept neither the gaps nor the range of dates; the references are a sample.
    for column, values in zip(features, references.T, strict=True):
        if column.kind == "number":
            column.gaps = float(np.isnan(values).mean())
        else:
            column.measure(values)
    target = Column(**fields(described["target"], _COLUMN))
    return TableSchema(**fields(described, _SCHEMA), target=target, features=features)


def write_references(folder: Path, references: Array) -> None:
    content = safetensors.numpy.save({"rows": np.ascontiguousarray(references)})
    (folder / "references.safetensors").write_bytes(content)


def read_references(folder: Path) -> Array:
    return safetensors.numpy.load((folder / "references.safetensors").read_bytes())["rows"]


def write_models(folder: Path, members: list[Any]) -> dict[str, Any]:
    """Write the models, and return the keys of set.json that `read_models` needs."""
    (folder / "models").mkdir()
    names = []
    for number, model in enumerate(members):
        if isinstance(model, xgboost.Booster):
            name, content = f"models/{number:03d}.ubj", bytes(model.save_raw("ubj"))
        else:
            name, content = (
                f"models/{number:03d}.skops",
                skops.io.dumps(model, compression=ZIP_DEFLATED),
            )
        (folder / name).write_bytes(content)
        names.append(name)
    return {"models": names, "scikit-learn": sklearn.__version__}


def read_models(folder: Path, settings: dict[str, Any]) -> list[Any]:
    used = settings["scikit-learn"]
    if used.split(".")[:2] != sklearn.__version__.split(".")[:2]:
        raise ValueError(
            f"{folder} was fitted with scikit-learn {used}, and {sklearn.__version__} may misread "
            f"its models; fit again, or install scikit-learn=={used}"
        )
    return [_load_model(folder, name) for name in settings["models"]]


def _load_model(folder: Path, name: str) -> Any:
    content = (folder / name).read_bytes()
    try:
        if name.endswith(".ubj"):
            return xgboost.Booster({"nthread": 1}, model_file=bytearray(content))
        return skops.io.loads(content, trusted=_TRUSTED)
    except Exception as error:  # an untrusted type, or whatever the library makes of the bytes
        raise damaged(folder, f"{name} is not a model that asgm saves ({error})") from error
