"""The default network, for images, sequences and tables."""

import json
import math
import os

import torch
from torch import Tensor, nn
from torch.nn import functional

from asgm._rectify.base import Batch, Network, Sizes

H = dict(
    width=256, ch=32, uch=16, blocks=2, dense=1, conv=1, gain=0.25, drop=0.0, table=4.0, ain=1.0
)
H.update(json.loads(os.environ.get("HP", "{}")))
_DENSE_LIMIT = 8192  # Above this many features, a dense branch has too much to learn.


class Default(Network):
    """Corrects a cheap explanation a by p * a + q * (x - mean reference) + r, from a zero start.

    An attribution is close to a slope times the input's distance from the references, so slopes
    are easier to learn than attributions. For each feature, p, q and r are the sum of a table
    by class, a dense branch that sees the whole input, and a convolutional one.
    """

    residual = True

    def __init__(self, sizes: Sizes, unsigned: bool, dropout: float) -> None:
        super().__init__(sizes, unsigned, dropout)
        features, grid = sizes.layout.size, sizes.layout.kind != "table"
        self.by_class = nn.Parameter(torch.zeros(sizes.labels, 3 * self.outputs, features))
        self.dense = self.local = None
        if (features <= _DENSE_LIMIT or not grid) and H["dense"]:
            self.dense = _Dense(sizes, 2, H["width"] // self.outputs, dropout or H["drop"])
        if grid and H["conv"]:
            self.local = _Local(sizes, 3 * self.outputs, H["uch"] if unsigned else H["ch"], dropout)
        self.table_rate = H["table"] if features <= _DENSE_LIMIT else 0.25

    def forward(self, batch: Batch) -> Tensor:
        a, x = batch.sampled.mean(1), batch.x
        terms = self.by_class.index_select(0, batch.label) * self.table_rate
        if self.local is not None:
            slope = a * x / (x * x + 0.25)
            maps = torch.stack([x, a, slope, batch.spread], 1)
            terms = terms + self.from_image(self.local(self.to_image(maps), batch.label))
        p, q, r = terms.unflatten(1, (3, self.outputs)).unbind(1)
        if self.unsigned:
            a, x = batch.spread, x.abs()
        result = torch.addcmul(r, p, a[:, None]).addcmul(q, x[:, None])
        if self.dense is not None:
            q, r = self.dense(batch).unbind(1)
            first = torch.addcmul(r, q, x)[:, None]
            result = result + (functional.pad(first, (0, 0, 0, 1)) if self.unsigned else first)
        return result


class _Dense(nn.Module):
    def __init__(self, sizes: Sizes, maps: int, width: int, dropout: float) -> None:
        super().__init__()
        self.maps, features = maps, sizes.layout.size
        self.first = nn.Linear(2 * features, width)
        self.context = nn.Linear(sizes.context, width)
        self.label = nn.Embedding(sizes.labels, width)
        self.block = nn.Sequential(
            nn.GELU(), nn.Linear(width, width), nn.GELU(), nn.Linear(width, width)
        )
        self.drop = nn.Dropout(dropout)
        self.last = _zeroed(nn.Linear(width, maps * features))
        self.code = nn.Linear(sizes.code, width) if sizes.code else None
        self.direct = (
            _zeroed(nn.Linear(sizes.code + features, maps * features)) if sizes.code else None
        )
        self.damp = min(1.0, 8 / math.sqrt(features))

    def forward(self, batch: Batch) -> Tensor:
        a = batch.sampled.mean(1)
        hidden = self.first(torch.cat([batch.x, a * H["ain"]], 1)) * self.damp
        hidden = hidden + self.context(batch.context) + 0.5 * self.label(batch.label)
        if self.code is not None:
            hidden = hidden + self.code(batch.code)
        result = self.last(self.drop(functional.gelu(hidden + self.block(hidden)))) * H["gain"]
        if self.direct is not None:
            result = result + self.direct(torch.cat([batch.code, a], 1)) * H["gain"]
        return result.unflatten(1, (self.maps, -1))


class _Local(nn.Module):
    """Residual convolutions, on an image at half its resolution, with a position map by class."""

    def __init__(self, sizes: Sizes, maps: int, width: int, dropout: float) -> None:
        super().__init__()
        channels, rows, columns = sizes.layout.shape
        kernel = (3, 3) if rows > 1 else (1, 7)
        cells = channels * (4 if rows > 1 else 1)
        self.first = nn.Conv2d(4 * cells, width, kernel if rows > 1 else 1, padding="same")
        size = (-(-rows // 2), -(-columns // 2)) if 1 < rows <= 64 else (1, 1)
        self.position = nn.Parameter(torch.zeros(sizes.labels, *size, width))
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.SiLU(), nn.Dropout(dropout), nn.Conv2d(width, width, kernel, padding="same")
            )
            for _ in range(H["blocks"])
        )
        self.last = _zeroed(nn.Conv2d(width, maps * cells, 1))

    def forward(self, image: Tensor, label: Tensor) -> Tensor:
        rows, columns = image.shape[2:]
        if rows > 1:
            image = functional.pad(image, (0, columns % 2, 0, rows % 2))
            image = functional.pixel_unshuffle(image, 2)
        hidden = self.first(image).contiguous(memory_format=torch.channels_last)
        hidden = hidden + 8 * self.position.index_select(0, label).permute(0, 3, 1, 2)
        for block in self.blocks:
            hidden = hidden + block(hidden)
        result = self.last(functional.silu(hidden).contiguous())
        return functional.pixel_shuffle(result, 2) if rows > 1 else result


def _zeroed(layer: nn.Linear | nn.Conv2d) -> nn.Module:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer
