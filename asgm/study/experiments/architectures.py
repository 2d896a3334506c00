"""The book's networks. Each takes an input shape, a number of classes, a width and a dropout."""

import math

import torch
from torch import Tensor, nn

Shape = tuple[int, ...]


def mlp(shape: Shape, classes: int, width: int = 256, dropout: float = 0.0) -> nn.Module:
    """Three dense layers: 784-256-128-10 on MNIST."""
    return nn.Sequential(
        nn.Flatten(),
        *_dense(math.prod(shape), width, dropout),
        *_dense(width, width // 2, dropout),
        nn.Linear(width // 2, classes),
    )


def cnn(shape: Shape, classes: int, width: int = 6, dropout: float = 0.0) -> nn.Module:
    """Two convolutions and three dense layers; at width 6, those of PyTorch's CIFAR tutorial."""
    rows, columns = (((side - 4) // 2 - 4) // 2 for side in shape[1:])
    return nn.Sequential(
        *(nn.Conv2d(shape[0], width, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(width, 16, 5), nn.ReLU(), nn.MaxPool2d(2)),
        nn.Flatten(),
        *_dense(16 * rows * columns, 120, dropout),
        *_dense(120, 84, dropout),
        nn.Linear(84, classes),
    )


def _dense(inputs: int, outputs: int, dropout: float) -> list[nn.Module]:
    return [nn.Linear(inputs, outputs), nn.ReLU(), nn.Dropout(dropout)]


class ViT(nn.Module):
    """A vision transformer of two pre-norm blocks on a 4 x 4 grid of patches, mean-pooled."""

    def __init__(self, shape: Shape, classes: int, width: int = 48, dropout: float = 0.0) -> None:
        super().__init__()
        self.patches = nn.Conv2d(shape[0], width, shape[1] // 4, stride=shape[1] // 4)
        self.positions = nn.Parameter(0.2 * torch.randn(16, width))
        self.blocks = nn.Sequential(
            *(
                nn.TransformerEncoderLayer(
                    width, 3, 2 * width, 0.0, "gelu", batch_first=True, norm_first=True
                )
                for _ in range(2)
            ),
            nn.LayerNorm(width),
        )
        self.head = nn.Sequential(nn.Dropout(dropout), nn.Linear(width, classes))

    def forward(self, images: Tensor) -> Tensor:
        tokens = self.patches(4 * images - 2).flatten(2).transpose(1, 2) + self.positions
        return self.head(self.blocks(tokens).mean(dim=1))


class DeepTFactor(nn.Module):
    """Kim et al.'s transcription-factor classifier, giving one logit.

    Theirs has width 128 and drops single activations; ours drops whole channels, which is cheaper.
    """

    def __init__(self, shape: Shape, classes: int, width: int = 128, dropout: float = 0.1) -> None:
        super().__init__()

        def block(inputs: int, outputs: int, kernel: int) -> list[nn.Module]:
            convolution = nn.Conv2d(inputs, outputs, (1, kernel))
            return [convolution, nn.BatchNorm2d(outputs), nn.ReLU(), nn.Dropout2d(dropout)]

        self.branches = nn.ModuleList(
            nn.Sequential(
                *block(shape[0], width, a), *block(width, width, b), *block(width, width, c)
            )
            for a, b, c in [(4, 4, 16), (12, 8, 4), (16, 4, 4)]
        )
        self.merge = nn.Sequential(*block(3 * width, 3 * width, 1)[:3], nn.AdaptiveMaxPool2d(1))
        self.head = nn.Sequential(
            nn.Flatten(),
            *_dense(3 * width, 4 * width, dropout),
            nn.Linear(4 * width, 1 if classes == 2 else classes),
        )

    def forward(self, sequences: Tensor) -> Tensor:
        # As an image one row high, channels last: the layout in which CPUs convolve fastest.
        row = sequences.transpose(1, 2).contiguous()[:, None].permute(0, 3, 1, 2)
        return self.head(self.merge(torch.cat([branch(row) for branch in self.branches], 1)))


NETWORKS = {"mlp": mlp, "cnn": cnn, "vit": ViT, "deeptfactor": DeepTFactor}
