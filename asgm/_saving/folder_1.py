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
from asgm._saving.keys import fields, written
from asgm._saving.manifest import damaged, write_json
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


def write(folder: Path, fitted: SavedFit, *, with_rectifier: bool) -> None:
    """Write all but the rectifier and the manifest."""
    (folder / "models").mkdir()
    names = []
    for number, model in enumerate(fitted.members):
        if isinstance(model, xgboost.Booster):
            name, content = f"models/{number:03d}.ubj", bytes(model.save_raw("ubj"))
        else:
            name, content = (
                f"models/{number:03d}.skops",
                skops.io.dumps(model, compression=ZIP_DEFLATED),
            )
        (folder / name).write_bytes(content)
        names.append(name)
    references = safetensors.numpy.save({"rows": np.ascontiguousarray(fitted.references)})
    (folder / "references.safetensors").write_bytes(references)
    schema = written(fitted.schema, _SCHEMA) | {
        "target": written(fitted.schema.target, _COLUMN),
        "features": [written(column, _COLUMN) for column in fitted.schema.features],
    }
    settings = {
        "schema": schema,
        "models": names,
        "rectifier": with_rectifier,
        "seed": fitted.seed,
        "scikit-learn": sklearn.__version__,
    }
    write_json(folder / "set.json", settings)


def read(folder: Path) -> tuple[SavedFit, bool]:
    """Return what `write` was given."""
    settings = json.loads((folder / "set.json").read_bytes())
    used = settings["scikit-learn"]
    if used.split(".")[:2] != sklearn.__version__.split(".")[:2]:
        raise ValueError(
            f"{folder} was fitted with scikit-learn {used}, and {sklearn.__version__} may misread "
            f"its models; fit again, or install scikit-learn=={used}"
        )
    described = settings["schema"]
    schema = TableSchema(
        **fields(described, _SCHEMA),
        target=Column(**fields(described["target"], _COLUMN)),
        features=[Column(**fields(column, _COLUMN)) for column in described["features"]],
    )
    members = [_load_model(folder, name) for name in settings["models"]]
    references = safetensors.numpy.load((folder / "references.safetensors").read_bytes())["rows"]
    return SavedFit(schema, members, references, settings["seed"]), settings["rectifier"]


def _load_model(folder: Path, name: str) -> Any:
    content = (folder / name).read_bytes()
    try:
        if name.endswith(".ubj"):
            return xgboost.Booster({"nthread": 1}, model_file=bytearray(content))
        return skops.io.loads(content, trusted=_TRUSTED)
    except Exception as error:  # an untrusted type, or whatever the library makes of the bytes
        raise damaged(folder, f"{name} is not a model that asgm saves ({error})") from error
