"""Imports point one way, and the public names are the intended ones."""

import ast
from pathlib import Path

import asgm

LAYERS = [
    "_digest _files _torch",
    "_explanation",
    "metrics",
    "_explainers",
    "methods _balance",
    "_sampling _store _moments _workers _targets",
    "_runner",
    "_modelset",
    "_rectify",
    "__init__",
    "plots",
    "_tables",
    "_cli study",
    "__main__",
]
HEIGHT = {part: height for height, layer in enumerate(LAYERS) for part in layer.split()}


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for package, part, *_ in (f"{prefix}{alias.name}.".split(".") for alias in node.names):
                if package == "asgm":
                    yield part if part in HEIGHT else "__init__"


def test_imports_point_down():
    root = Path(asgm.__file__).parent
    upward = []
    for path in root.rglob("*.py"):
        own = path.relative_to(root).parts[0].removesuffix(".py")
        upward += [
            (path.name, p) for p in imported_parts(path) if p != own and HEIGHT[p] >= HEIGHT[own]
        ]
    assert not upward


def test_the_public_names():
    assert asgm.__all__ == ["Explanation", "ModelSet", "Rectifier", "metrics"]
    assert asgm.plots.bars and asgm.methods.lime and not hasattr(asgm, "plot")
