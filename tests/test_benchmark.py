"""The benchmark checks what it times. No test here looks at a time."""

import numpy as np
import pytest

from asgm._explainers.deep import sweep
from asgm.study import benchmark
from asgm.study.benchmark import measure
from asgm.study.benchmark.__main__ import main


def test_the_peers_agree_with_us():
    difference = benchmark.peers(quick=True)["difference"]
    assert difference[:, "shap"].max() < 1e-3 and difference["MLP", "captum"] < 1e-4


def test_a_disagreement_ends_the_run(monkeypatch):
    # Mirroring the values keeps the sum, so only the peers can see it.
    attribute = sweep.DeepExplainer.attribute
    monkeypatch.setattr(sweep.DeepExplainer, "attribute", lambda *job: attribute(*job)[..., ::-1])
    with pytest.raises(SystemExit, match="MLP, shap differs from asgm"):
        main(["peers", "--quick"])


def test_peak_memory_is_that_of_a_known_array():
    _, megabytes = measure.peak(lambda: np.ones(10_000_000))
    assert 50 < megabytes < 150


def test_every_other_default_benchmark_prints_a_table(capsys):
    main(["budget", "scaling", "memory", "road", "--quick"])
    printed = capsys.readouterr().out
    assert all(name in printed for name in ("given", "models, from 1", "beyond it, MB", "levels"))
