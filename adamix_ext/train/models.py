"""The paper's classifiers. Each is a trunk and a Linear head, in a Sequential."""

import math

import torch.nn.functional as F
from torch import Tensor, nn

from adamix_ext.nn.layers import safe_to_stride


def build_model(
    name: str, sample_shape: tuple[int, ...], outputs: int, width: float
) -> nn.Sequential:
    """`sample_shape` is (H, W, C) or (F,)."""
    trunk = {"cnn": _small_cnn, "resnet18": _resnet18, "mlp": _mlp}[name](sample_shape, width)
    return nn.Sequential(nn.Sequential(*trunk), nn.Linear(_scaled(512, width), outputs))


def _scaled(units: int, width: float) -> int:
    return max(round(units * width), 1)


def _small_cnn(shape: tuple[int, ...], width: float) -> list[nn.Module]:
    filters, channels = _scaled(32, width), shape[2]
    layers: list[nn.Module] = []
    for pooled in True, False, True, False:
        layers.append(nn.Conv2d(channels, filters, 3, padding=1))
        # Pooling commutes with ReLU, and leaves it a quarter of the work.
        layers += [nn.MaxPool2d(2)] * pooled + [nn.ReLU(inplace=True)]
        channels = filters
    dense = nn.Linear(filters * (shape[0] // 4) * (shape[1] // 4), _scaled(512, width))
    return [*layers, nn.Flatten(), dense, nn.ReLU(), nn.Dropout(0.5)]


class PreActivationBlock(nn.Module):
    def __init__(self, channels: int, filters: int, stride: int) -> None:
        super().__init__()
        self.norm1 = nn.BatchNorm2d(channels)
        self.conv1 = nn.Conv2d(channels, filters, 3, stride, 1, bias=False)
        self.norm2 = nn.BatchNorm2d(filters)
        self.conv2 = nn.Conv2d(filters, filters, 3, 1, 1, bias=False)
        self.shortcut = nn.Conv2d(channels, filters, 1, stride, bias=False) if stride > 1 else None

    def forward(self, x: Tensor) -> Tensor:
        activated = F.relu(self.norm1(x), inplace=True)
        padded = activated if self.shortcut is None else safe_to_stride(activated)
        residual = self.conv2(F.relu(self.norm2(self.conv1(padded)), inplace=True))
        return residual + (x if self.shortcut is None else self.shortcut(activated))


def _resnet18(shape: tuple[int, ...], width: float) -> list[nn.Module]:
    # The CIFAR kind; its stem strides over larger images, so that they cost about the same.
    stride, channels = max(min(shape[:2]) // 48, 1), _scaled(64, width)
    layers: list[nn.Module] = [
        nn.Conv2d(shape[2], channels, 2 * stride + 1, stride, stride, bias=False)
    ]
    for stage in range(4):
        filters = _scaled(64 << stage, width)
        layers += [
            PreActivationBlock(channels, filters, 2 if stage else 1),
            PreActivationBlock(filters, filters, 1),
        ]
        channels = filters
    return [*layers, nn.BatchNorm2d(channels), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]


def _mlp(shape: tuple[int, ...], width: float) -> list[nn.Module]:
    units = _scaled(512, width)
    return [
        nn.Flatten(),
        nn.Linear(math.prod(shape), units),
        nn.ReLU(),
        nn.Linear(units, units),
        nn.ReLU(),
    ]
