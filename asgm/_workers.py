"""Run tasks that all need the same models, here or on joblib's workers."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import joblib
import numpy as np
import cloudpickle

from asgm._explainers.base import Array

_resident: dict[str, Any] = {}  # In a worker: the latest set of models that it was sent.


class Workers:
    """Calls ``function(shared, *task)`` for each task."""

    def __init__(self, shared: Any, n_jobs: int | None) -> None:
        self._shared = shared
        self._n_jobs = n_jobs
        self._token = uuid.uuid4().hex

    def count(self) -> int:
        """The number of workers, which `joblib.parallel_config` may change."""
        return joblib.effective_n_jobs(self._n_jobs)

    def map(self, function: Callable[..., Any], tasks: Sequence[tuple[Any, ...]]) -> Iterator[Any]:
        """Yield the results in order."""
        if self.count() == 1 or not tasks:
            yield from (function(self._shared, *task) for task in tasks)
            return
        # As an array, joblib ships this once: by a memory map here, and by scattering on Dask.
        parcel = np.frombuffer(cloudpickle.dumps(self._shared), np.uint8)
        parallel = joblib.Parallel(self._n_jobs, return_as="generator", batch_size=1)
        yield from parallel(joblib.delayed(_call)(self._token, parcel, function, *t) for t in tasks)


def _call(token: str, parcel: Array, function: Callable[..., Any], *task: Any) -> Any:
    if token not in _resident:
        _resident.clear()
        _resident[token] = cloudpickle.loads(parcel.tobytes())
    return function(_resident[token], *task)
