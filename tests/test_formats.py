"""Folders saved in each released format still open, and give what they gave.

`python tests/test_formats.py` writes the rectifiers of the current format, if they are not there
yet. The command line's folders were fitted on a generated table, with
``--models 5 --tolerance 1 --missing unknown``, and hold one model of each family.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import torch

import asgm
from asgm._cli import main
from asgm._saving import folder_1
from asgm._saving.rectifier import FORMAT

SAVED = Path(__file__).parent / "saved"
CASES = {
    "image": ((2, 3, 4), {}),
    "table": (None, {}),
    "conv-deconv": ((2, 8), {"network": "conv-deconv", "sampling": "models"}),
    "pca": ((5,), {"network": "pca", "sampling": "models", "budget": 2}),
}


def numbers(start, *shape):
    """Exact in float32, and the same on every machine."""
    return ((np.arange(start, start + np.prod(shape)) ** 3 % 257 - 128) / 64).reshape(shape)


def job(shape):
    if shape is None:
        X = pd.DataFrame(numbers(0, 120, 2), columns=["a", "b"]).assign(c=["x", "y", None] * 40)
        X.loc[::7, "a"] = np.nan
        models = [lambda t, w=w: w * t.a.fillna(1) * t.b + (t.c == "x") / w for w in (1, 2, 3)]
    else:
        X = numbers(0, 120, *shape)
        layers = [torch.nn.Linear(X[0].size, 3, bias=False) for _ in range(3)]
        for i, layer in enumerate(layers):
            layer.weight.data[:] = torch.tensor(numbers(9, 3, X[0].size) + numbers(i, 3, X[0].size))
        models = [torch.nn.Sequential(torch.nn.Flatten(), layer) for layer in layers]
    return asgm.ModelSet(models, X[:4]), X


def results(rectifier, X):
    result = rectifier.explain(X[:5])
    return np.stack([result.values, result.variance, *result.interval(0.8)])


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
@pytest.mark.parametrize("case", CASES)
def test_a_released_folder_gives_its_results(case, version):
    models, X = job(CASES[case][0])
    folder = SAVED / f"format-{version}"
    rectifier = asgm.Rectifier.load(folder / case, models)
    assert rectifier.report_.helps  # Or the network would not be used.
    np.testing.assert_allclose(
        results(rectifier, X), np.load(folder / f"{case}.npy"), rtol=1e-3, atol=1e-4
    )


@pytest.mark.parametrize("case", CASES)
def test_a_rectifier_is_written_as_its_format_was_released(case, tmp_path):
    def contents(folder):
        arrays = safetensors.numpy.load_file(folder / "arrays.safetensors")
        document = json.loads((folder / "rectifier.json").read_text(encoding="utf-8"))
        return document["content"], {name: array.shape for name, array in arrays.items()}

    released = SAVED / f"format-{FORMAT}" / case
    asgm.Rectifier.load(released, job(CASES[case][0])[0]).save(tmp_path / "again")
    assert contents(tmp_path / "again") == contents(released)


def test_a_fit_is_written_as_its_format_was_released(tmp_path):
    released = SAVED / "command-line-1" / "classifier"
    folder_1.write(tmp_path, folder_1.read(released)[0], with_rectifier=True)
    old, new = (json.loads((folder / "set.json").read_bytes()) for folder in (released, tmp_path))
    assert new | {"scikit-learn": old["scikit-learn"]} == old


@pytest.mark.parametrize("case", ["classifier", "regression"])
def test_a_released_command_line_folder_explains_its_rows(case, tmp_path):
    saved, out = SAVED / "command-line-1", tmp_path / "out.csv"
    flags = ["--keep", "id", "--variance", "--intervals", "--out", out]
    assert main([str(word) for word in ["explain", saved / case, saved / "rows.csv", *flags]]) == 0
    expected = pd.read_csv(saved / f"{case}.csv")
    rounding = 1e-6 * expected.prediction.abs().max()
    pd.testing.assert_frame_equal(pd.read_csv(out), expected, rtol=1e-3, atol=rounding)


if __name__ == "__main__":
    (folder := SAVED / f"format-{FORMAT}").mkdir(parents=True)
    for case, (shape, options) in CASES.items():
        models, X = job(shape)
        rectifier = asgm.Rectifier(models, steps=200, **options).fit(X)
        rectifier.save(folder / case)
        np.save(folder / f"{case}.npy", results(rectifier, X))
