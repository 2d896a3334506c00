"""The README's example runs, and does what it says."""

import re
from pathlib import Path

import numpy as np


def test_the_example():
    readme = (Path(__file__).parents[1] / "README.md").read_text(encoding="utf-8")
    (example,) = re.findall(r"```python\n(.*?)```", readme, re.DOTALL)
    names = {}
    exec(example, names)
    result, predicted = names["result"], names["models"].predict(names["X"][1000:])
    assert (names["high"] - names["low"]).mean() > 0
    np.testing.assert_allclose(
        result.values.sum(1) + result.base_values, predicted[:, 1], atol=1e-5
    )
