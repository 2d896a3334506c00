"""Version 2 of the command line's folder: it knows more about each column than version 1."""

import json
from pathlib import Path
from typing import Any

from asgm._saving import folder_1
from asgm._saving.folder_1 import SavedFit
from asgm._saving.keys import fields, written
from asgm._saving.manifest import write_json
from asgm._tables.reading.columns import Column
from asgm._tables.reading.dataset import TableSchema

_SCHEMA = {"task": "task", "shown": "shown", "missing": "missing"}
_COLUMN = {
    "name": "name",
    "kind": "kind",
    "levels": "levels",
    "exact": "exact",
    "unit": "unit",
    "whole": "whole",
    "largest": "largest",
    "low": "low",
    "high": "high",
    "typical": "typical",
    "gaps": "gaps",
}


def write(folder: Path, fitted: SavedFit, *, with_rectifier: bool) -> None:
    """Write all but the rectifier and the manifest."""
    folder_1.write_references(folder, fitted.references)
    settings = {
        "schema": _schema_as_json(fitted.schema),
        "rectifier": with_rectifier,
        "seed": fitted.seed,
    }
    write_json(folder / "set.json", settings | folder_1.write_models(folder, fitted.members))


def read(folder: Path) -> tuple[SavedFit, bool]:
    """Return what `write` was given."""
    settings = json.loads((folder / "set.json").read_bytes())
    schema = _schema_from_json(settings["schema"])
    members, references = folder_1.read_models(folder, settings), folder_1.read_references(folder)
    return SavedFit(schema, members, references, settings["seed"]), settings["rectifier"]


def _schema_as_json(schema: TableSchema) -> dict[str, Any]:
    return written(schema, _SCHEMA) | {
        "target": written(schema.target, _COLUMN),
        "features": [written(column, _COLUMN) for column in schema.features],
    }


def _schema_from_json(described: dict[str, Any]) -> TableSchema:
    return TableSchema(
        **fields(described, _SCHEMA),
        target=Column(**fields(described["target"], _COLUMN)),
        features=[Column(**fields(column, _COLUMN)) for column in described["features"]],
    )
