"""The book's data sets, each split into training, validation and test parts."""

from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from asgm._digest import digest
from asgm._explainers.base import Array, take
from asgm.study import downloads, proteins

BUNDLED = Path(__file__).resolve().parents[2] / "data"
SAMPLE_SIZES = {"train": 4000, "test": 1000}
CLASSES = {
    "mnist": "0 1 2 3 4 5 6 7 8 9",
    "fashion-mnist": "T-shirt trouser pullover dress coat sandal shirt sneaker bag boot",
    "cifar10": "aeroplane car bird cat deer dog frog horse ship lorry",
    "proteins": "other transcription-factor",
    "credit": "pays defaults",
}


@dataclass(frozen=True)
class Dataset:
    """Models learn on `train` and are kept or dropped on `valid`; only `test` is explained.

    Images are float32 in [0, 1], shaped (n, channels, height, width). Proteins are one-hot,
    shaped (n, 21, length). The credit table is a DataFrame.
    """

    name: str
    classes: tuple[str, ...]
    fingerprint: str = field(repr=False)
    X_train: Any = field(repr=False)
    y_train: Array = field(repr=False)
    X_valid: Any = field(repr=False)
    y_valid: Array = field(repr=False)
    X_test: Any = field(repr=False)
    y_test: Array = field(repr=False)

    def background(self, count: int, seed: int) -> Any:
        """Draw references from the training part."""
        order = np.random.default_rng(seed).permutation(len(self.X_train))
        return take(self.X_train, order[: _at_most(count, len(order))])

    def split(self, n_fit: int, n_held_out: int) -> tuple[Any, Any]:
        """Return the first test inputs, to fit a rectifier on, and the next, to judge it on."""
        end = _at_most(n_fit + n_held_out, len(self.X_test))
        return take(self.X_test, slice(n_fit)), take(self.X_test, slice(n_fit, end))


def _at_most(wanted: int, there: int) -> int:
    if wanted > there:
        raise ValueError(f"{wanted} inputs were asked for, and this part has {there}. Use fewer.")
    return wanted


@lru_cache(maxsize=2)
def load(name: str, *, sample: bool = False) -> Dataset:
    """Load a data set, downloading it if need be.

    With `sample`, MNIST and Fashion-MNIST are the bundled samples and the proteins are synthetic.
    CIFAR-10 may not be redistributed, so its sample is cut from the download.
    """
    if name not in CLASSES:
        raise ValueError(f"Unknown data set {name!r}. Choose from {', '.join(CLASSES)}.")
    if name == "proteins":
        X, y, folds = _proteins(sample)
    elif name == "credit":
        X, y, folds = _credit(sample)
    else:
        X, y, folds = _images(name, sample)
    parts: list[Any] = []
    for chosen in (folds >= 3, folds == 2, folds < 2):
        rows: Any = take(X, np.flatnonzero(chosen))
        if name != "credit":
            rows = np.divide(rows, 1 if name == "proteins" else 255, dtype=np.float32)
        parts += [rows, y[chosen]]
    return Dataset(name, tuple(CLASSES[name].split()), digest(X, y, folds), *parts)


def published_images(name: str, part: str) -> tuple[Array, Array]:
    """Return the publisher's "train" or "test" images, as bytes, and their labels."""
    if name == "cifar10":
        files = [f"data_batch_{i}" for i in range(1, 6)] if part == "train" else ["test_batch"]
        content = b"".join(downloads.read(f"cifar-10-batches-bin/{file}.bin") for file in files)
        records = np.frombuffer(content, np.uint8).reshape(-1, 3073)
        return records[:, 1:].reshape(-1, 3, 32, 32), records[:, 0]
    stem = f"{name}/{'train' if part == 'train' else 't10k'}"
    images = np.frombuffer(downloads.read(f"{stem}-images-idx3-ubyte.gz"), np.uint8, offset=16)
    labels = np.frombuffer(downloads.read(f"{stem}-labels-idx1-ubyte.gz"), np.uint8, offset=8)
    return images.reshape(-1, 1, 28, 28), labels


def draw_sample(name: str) -> dict[str, Array]:
    """Return the first images of each published part: what the bundled samples hold."""
    sample: dict[str, Array] = {}
    for part, size in SAMPLE_SIZES.items():
        images, labels = published_images(name, part)
        sample |= {f"{part}_images": images[:size], f"{part}_labels": labels[:size]}
    return sample


def _images(name: str, sample: bool) -> tuple[Any, Array, Array]:
    if sample:
        stored = draw_sample(name) if name == "cifar10" else np.load(BUNDLED / f"{name}.npz")
        train, test = ((stored[f"{p}_images"], stored[f"{p}_labels"]) for p in ("train", "test"))
    else:
        train, test = (published_images(name, part) for part in ("train", "test"))
    n_valid = len(train[0]) // 10
    folds = np.repeat([3, 2, 0], [len(train[0]) - n_valid, n_valid, len(test[0])])
    return np.concatenate([train[0], test[0]]), np.r_[train[1], test[1]].astype(np.int64), folds


def _proteins(sample: bool) -> tuple[Any, Array, Array]:
    if sample:
        sequences, y, folds = proteins.synthetic(2000, length := 60)
    else:
        fasta = downloads.read("swissprot/Prokaryotic.fasta").decode()
        (sequences, y, folds), length = proteins.parse(fasta), 1000
    order = np.random.default_rng(0).permutation(len(y))  # The file is sorted by label and name.
    return proteins.one_hot([sequences[i] for i in order], length), y[order], folds[order]


def _credit(sample: bool) -> tuple[Any, Array, Array]:
    table = pd.read_csv(BUNDLED / "credit-default.csv.gz", nrows=5000 if sample else None)
    y = (table.pop("default") == "yes").to_numpy(np.int64)
    table = table.astype(dict.fromkeys(table.select_dtypes(exclude="number"), "category"))
    return table, y, np.arange(len(y)) % 10


if __name__ == "__main__":
    for bundled in ("mnist", "fashion-mnist"):
        np.savez_compressed(BUNDLED / f"{bundled}.npz", allow_pickle=False, **draw_sample(bundled))
