"""Scopes that change PyTorch's global state and put it back."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def seeded(seed: int, device: str | torch.device = "cpu") -> Iterator[None]:
    """Seed the generators that initialisation and dropout draw from, for this block only."""
    device = torch.device(device)
    on_gpu = device.type == "cuda"
    with torch.random.fork_rng(devices=[device] if on_gpu else []):
        torch.default_generator.manual_seed(seed)
        if on_gpu:
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        yield


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Switch off autocast, and on CUDA also TF32, whose 10-bit mantissa breaks additivity."""
    backends = torch.backends
    cuda = [backends.cuda.matmul, backends.cudnn.conv] if device.type == "cuda" else []  # type: ignore[attr-defined]
    before = [backend.fp32_precision for backend in cuda]
    try:
        for backend in cuda:
            backend.fp32_precision = "ieee"
        with torch.autocast(device.type, enabled=False):
            yield
    finally:
        for backend, precision in zip(cuda, before, strict=True):
            backend.fp32_precision = precision
