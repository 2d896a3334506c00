"""A fitted set on disk: versioned, checksummed, without pickles, and written atomically."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED

import numpy as np
import safetensors.numpy
import sklearn
import skops.io
import xgboost

from asgm._explainers.base import Array
from asgm._explanation import Explanation
from asgm._files import atomic_folder
from asgm._modelset import ModelSet
from asgm._rectify.rectifier import Rectifier
from asgm._tables.columns import Column
from asgm._tables.dataset import Schema

MANIFEST = "asgm-fit.json"
VERSION = 1

# Beyond what skops trusts by itself. Never take this list from the file.
_TRUSTED = [
    "numpy.dtype",
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
    "sklearn.tree._tree.Tree",
]
_NEEDED = ("set.json", "references.safetensors", "models/", "rectifier/")
_LITTER = {".DS_Store", "Thumbs.db", "desktop.ini"}


class Fitted:
    """All that explaining needs.

    Attributes:
        models: The set, in probability for a classifier.
        rectifier: None where the standard explanation is used.
    """

    def __init__(
        self,
        schema: Schema,
        members: list[Any],
        references: Array,
        seed: int,
        jobs: int,
        *,
        progress: bool | None,
    ) -> None:
        self.schema, self.members, self.references, self.seed = schema, members, references, seed
        self.models = ModelSet(
            members,
            references,
            output="raw" if schema.task == "regression" else "probability",
            n_jobs=jobs,
            seed=seed,
            progress=progress,
        )
        self.rectifier: Rectifier | None = None

    def explain(self, X: Array) -> Explanation:
        """Explain (rows, features), encoded."""
        return (self.rectifier or self.models).explain(X)


def check_destination(path: Path, overwrite: bool) -> None:
    """Refuse a path that holds anything but an earlier fit which we were told to replace."""
    if path.resolve() == Path.cwd():
        raise ValueError(f"{path} is the current folder; give --out a new folder inside it")
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return
    try:
        ours = {MANIFEST, *_manifest(path)["sha256"]}
    except ValueError:
        raise ValueError(f"{path} exists and asgm did not write it; choose another --out") from None
    if not overwrite:
        raise ValueError(f"{path} holds an earlier fit; add --overwrite to replace it")
    for name in _files(path):
        if name not in ours and Path(name).name not in _LITTER:
            raise ValueError(f"{path / name} is not part of the fit; move it before --overwrite")


@contextmanager
def create(path: Path, overwrite: bool) -> Iterator[Path]:
    """Yield a folder to fill, which then gets its manifest and takes the place of `path`."""
    check_destination(path, overwrite)
    with atomic_folder(path) as folder:
        yield folder
        digests = {name: _sha256(folder / name) for name in _files(folder)}
        _write_json(folder / MANIFEST, {"version": VERSION, "sha256": digests})
        check_destination(path, overwrite)  # fitting takes a while


def save(fitted: Fitted, folder: Path) -> None:
    """Write a fitted set into a folder from `create`."""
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
    if fitted.rectifier is not None:
        fitted.rectifier.save(folder / "rectifier")
    settings = {
        "schema": asdict(fitted.schema),
        "models": names,
        "rectifier": fitted.rectifier is not None,
        "seed": fitted.seed,
        "scikit-learn": sklearn.__version__,
    }
    _write_json(folder / "set.json", settings)


def load(folder: Path, jobs: int = 1) -> Fitted:
    """Read a folder, after checking every file that explaining needs."""
    manifest = _manifest(folder)
    if manifest["version"] != VERSION:
        raise ValueError(
            f"{folder} has format version {manifest['version']!r} and this asgm reads {VERSION}; "
            "fit again, or use the asgm that wrote it"
        )
    present, digests = _files(folder), manifest["sha256"]
    for name in sorted({*digests, *_NEEDED[:2]}):
        if name.startswith(_NEEDED):
            if name not in present:
                raise _damaged(folder, f"{name} is missing")
            if _sha256(folder / name) != digests.get(name):
                raise _damaged(folder, f"{name} does not match its checksum")
    settings = json.loads((folder / "set.json").read_bytes())
    used = settings["scikit-learn"]
    if used.split(".")[:2] != sklearn.__version__.split(".")[:2]:
        raise ValueError(
            f"{folder} was fitted with scikit-learn {used}, and {sklearn.__version__} may misread "
            f"its models; fit again, or install scikit-learn=={used}"
        )
    described = settings["schema"]
    described["target"] = Column(**described["target"])
    described["features"] = [Column(**column) for column in described["features"]]
    members = [_load_model(folder, name) for name in settings["models"]]
    references = safetensors.numpy.load((folder / "references.safetensors").read_bytes())["rows"]
    fitted = Fitted(
        Schema(**described), members, references, settings["seed"], jobs, progress=False
    )
    if settings["rectifier"]:
        fitted.rectifier = Rectifier.load(folder / "rectifier", fitted.models)
    return fitted


def needs(folder: Path, path: Path) -> bool:
    """Say whether writing to `path` would damage a fitted folder."""
    folder, path = folder.resolve(), path.resolve()
    inside = path.relative_to(folder).as_posix() if path.is_relative_to(folder) else ""
    return inside.startswith((MANIFEST, *_NEEDED))


def _load_model(folder: Path, name: str) -> Any:
    content = (folder / name).read_bytes()
    try:
        if name.endswith(".ubj"):
            return xgboost.Booster({"nthread": 1}, model_file=bytearray(content))
        return skops.io.loads(content, trusted=_TRUSTED)
    except Exception as error:  # an untrusted type, or whatever the library makes of the bytes
        raise _damaged(folder, f"{name} is not a model that asgm saves ({error})") from error


def _damaged(folder: Path, cause: str) -> ValueError:
    return ValueError(f"{folder} is damaged: {cause}; restore it from a copy, or fit again")


def _manifest(folder: Path) -> dict[str, Any]:
    if not folder.exists():
        raise ValueError(f"{folder} does not exist; give the folder that 'asgm fit --out' wrote")
    if not (folder / MANIFEST).is_file():
        raise ValueError(f"{folder} has no {MANIFEST}; give the folder that 'asgm fit --out' wrote")
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        return {"version": manifest["version"], "sha256": dict(manifest["sha256"])}
    except (ValueError, KeyError, TypeError):
        raise _damaged(folder, f"{MANIFEST} cannot be read") from None


def _files(folder: Path) -> list[str]:
    paths = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return sorted(path.relative_to(folder).as_posix() for path in paths)


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _write_json(path: Path, content: dict[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=1, ensure_ascii=False), encoding="utf-8")
