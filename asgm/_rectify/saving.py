"""A rectifier on disk, and the check that it is loaded with the models it was fitted to.

Format 1 is a folder of two files. ``arrays.safetensors`` holds the weights, the design, the
calibration scores and the models' `predictions`. ``rectifier.json`` holds
``format``, the ``content`` (settings, layout, column codes, report), and a ``sha256`` of the
content, as JSON with sorted keys, followed by the other file.
"""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors.numpy

from asgm._explainers.base import Array, take
from asgm._explainers.module import ModuleModel
from asgm._files import atomic_folder
from asgm._modelset import ModelSet
from asgm._store import Arrays

FORMAT = 1
_JSON, _ARRAYS = "rectifier.json", "arrays.safetensors"


def write(folder: str | os.PathLike[str], content: dict[str, Any], arrays: Arrays) -> None:
    """Write the folder whole. It may replace an empty folder or a saved rectifier, nothing else."""
    path = Path(folder).expanduser()
    if path.exists() and not (path.is_dir() and set(os.listdir(path)) <= {_JSON, _ARRAYS}):
        raise ValueError(f"{path} holds something other than a saved rectifier. Name a new folder.")
    data = safetensors.numpy.save({name: np.asarray(a, order="C") for name, a in arrays.items()})
    document = {"format": FORMAT, "sha256": _checksum(content, data), "content": content}
    with atomic_folder(path) as temporary:
        (temporary / _ARRAYS).write_bytes(data)
        (temporary / _JSON).write_text(json.dumps(document, indent=1), "utf-8")


def read(folder: str | os.PathLike[str]) -> tuple[dict[str, Any], Arrays]:
    """Return what `write` was given."""
    path = Path(folder).expanduser()
    for name in (_JSON, _ARRAYS):
        if not (path / name).is_file():
            raise ValueError(f"{path / name} is missing. Name a folder written by Rectifier.save.")
    damaged = "is damaged. Restore the folder from a copy, or fit and save again."
    try:
        document = json.loads((path / _JSON).read_bytes())
        version, checksum, content = (document[key] for key in ("format", "sha256", "content"))
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path / _JSON} {damaged}") from error
    if version != FORMAT:
        raise ValueError(
            f"{path} has format version {version!r}, and this asgm reads {FORMAT}. Upgrade asgm."
        )
    data = (path / _ARRAYS).read_bytes()
    if checksum != _checksum(content, data):
        raise ValueError(f"{_ARRAYS} or {_JSON} in {path} {damaged}")
    return content, safetensors.numpy.load(data)


def _checksum(content: dict[str, Any], data: bytes) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode() + data).hexdigest()


def identity(models: ModelSet) -> dict[str, Any]:
    """Describe a set in terms that outlast its libraries' versions, unlike the cache's keys."""
    background = models._schema.background
    return {
        "number of models": len(models),
        "output": models.output,
        "columns or shape": models._schema.feature_names or list(models._schema.shape),
        "background": _values(background),
        "methods": models.methods,
        "seed": models._seed if "permutation" in models.methods else None,
        "weights": [
            _values(*(p.cpu().numpy() for p in e.model.module.parameters()))
            if isinstance(e.model, ModuleModel)
            else None
            for e in models._set.explainers
        ],
    }


def _values(*parts: Any) -> str:
    """Digest values, whatever their precision or the dtype that holds them."""
    state = hashlib.sha256()
    for part in parts:
        for column in [c for _, c in part.items()] if isinstance(part, pd.DataFrame) else [part]:
            missing = np.asarray(pd.isna(column))
            known = np.asarray(column)[~missing]
            numeric = column.dtype.kind in "biuf"
            state.update(missing.tobytes())
            state.update(
                known.astype("<f4").tobytes() if numeric else repr(list(map(str, known))).encode()
            )
    return state.hexdigest()


def predictions(models: ModelSet) -> Array:
    """Return (models, rows, outputs), on the background and on rows near it.

    The latter tell models apart where the background cannot, as when it is one row of zeros. They
    are left out for models that refuse them, such as those that read floats as categories.
    """
    background = models._schema.background
    at_references = models._at_references.reshape(len(models), len(background), -1)
    near: Any = take(background, slice(4)).copy()
    steps = (1 + np.arange(np.prod(near.shape[1:])) % 7).reshape(near.shape[1:]) / 8
    if isinstance(near, pd.DataFrame):
        floats = np.array([dtype.kind == "f" for dtype in near.dtypes])
        near[near.columns[floats]] += steps[floats]
    elif near.dtype.kind == "f":
        near += steps
    try:
        return np.hstack([at_references, models.predict_each(near)])
    except ValueError:
        return at_references


def check(models: ModelSet, saved: dict[str, Any], predicted: Array) -> None:
    """Refuse a set that differs from the one described by `identity` and `predictions`."""
    fix = "Load it with the same models, in the same order, and the same background, or fit again."
    now = identity(models)
    for what, value in saved.items():
        if what != "weights" and now[what] != value:
            detail = "" if what == "background" else f" ({now[what]}, not {value})"
            raise ValueError(f"The rectifier was saved with another {what}{detail}. {fix}")
    current = predictions(models)
    for i, explainer in enumerate(models._set.explainers):
        allowed = 1e-4 * np.ptp(predicted[i]) + 2e-6 * np.abs(predicted[i]).max()
        same = (
            current.shape == predicted.shape and np.abs(current[i] - predicted[i]).max() <= allowed
        )
        if not same or now["weights"][i] != saved["weights"][i]:
            raise ValueError(f"{explainer.model.name} is not the one that was saved with. {fix}")
