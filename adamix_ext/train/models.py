"""The models: a factory for each, with the recipe that trains it."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from adamix_ext.errors import UserError
from adamix_ext.nn.layers import safe_to_stride
from adamix_ext.train import pretrained


@dataclass(frozen=True)
class Architecture:
    name: str
    shape: tuple[int, ...]  # of an input: (H, W, C) or (F,)
    outputs: int
    width: float

    def build(self) -> nn.Module:
        """With random weights."""
        if self.name in _OF_NOISY:
            return _OF_NOISY[self.name](self.shape[0])
        return factory_of(self.name).build(self.shape, self.outputs, self.width)


@dataclass(frozen=True)
class Factory:
    build: Callable[[tuple[int, ...], int, float], nn.Module]  # from shape, outputs and width
    recipe: Mapping[str, Any]
    least_side: int = 4  # of an image; 0 where vectors will do
    augmented: bool = False  # whether its recipe shifts the images


def _with_head(trunk: list[nn.Module], outputs: int, width: float) -> nn.Module:
    return nn.Sequential(nn.Sequential(*trunk), nn.Linear(_scaled(512, width), outputs))


def _scaled(units: int, width: float) -> int:
    return max(round(units * width), 1)


def _small_cnn(shape: tuple[int, ...], outputs: int, width: float) -> nn.Module:
    filters, channels = _scaled(32, width), shape[2]
    layers: list[nn.Module] = []
    for pooled in True, False, True, False:
        layers.append(nn.Conv2d(channels, filters, 3, padding=1))
        # Pooling commutes with ReLU, and leaves it a quarter of the work.
        layers += [nn.MaxPool2d(2)] * pooled + [nn.ReLU(inplace=True)]
        channels = filters
    dense = nn.Linear(filters * (shape[0] // 4) * (shape[1] // 4), _scaled(512, width))
    return _with_head([*layers, nn.Flatten(), dense, nn.ReLU(), nn.Dropout(0.5)], outputs, width)


class PreActivationBlock(nn.Module):
    def __init__(self, channels: int, filters: int, stride: int) -> None:
        super().__init__()
        self.norm1 = nn.BatchNorm2d(channels)
        self.conv1 = nn.Conv2d(channels, filters, 3, stride, 1, bias=False)
        self.norm2 = nn.BatchNorm2d(filters)
        self.conv2 = nn.Conv2d(filters, filters, 3, 1, 1, bias=False)
        # On few channels, PyTorch's strided 1×1 convolution corrupts the heap of a CPU with AVX2.
        self.skip, stride_left = (stride, 1) if channels < 16 else (1, stride)
        self.shortcut = (
            nn.Conv2d(channels, filters, 1, stride_left, bias=False) if stride > 1 else None
        )

    def forward(self, x: Tensor) -> Tensor:
        activated = F.relu(self.norm1(x), inplace=True)
        padded = activated if self.shortcut is None else safe_to_stride(activated)
        residual = self.conv2(F.relu(self.norm2(self.conv1(padded)), inplace=True))
        if self.shortcut is None:
            return residual + x
        return residual + self.shortcut(activated[..., :: self.skip, :: self.skip])


def _resnet18(shape: tuple[int, ...], outputs: int, width: float) -> nn.Module:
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
    layers += [nn.BatchNorm2d(channels), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return _with_head(layers, outputs, width)


def _mlp(shape: tuple[int, ...], outputs: int, width: float) -> nn.Module:
    units = _scaled(512, width)
    first, second = nn.Linear(math.prod(shape), units), nn.Linear(units, units)
    return _with_head([nn.Flatten(), first, nn.ReLU(), second, nn.ReLU()], outputs, width)


MODELS = {
    "cnn": Factory(_small_cnn, {"optimizer": "adam", "epochs": 30}),
    "resnet18": Factory(
        _resnet18, {"optimizer": "sgd", "epochs": 100, "intrusion_weight": 1.0}, augmented=True
    ),
    "mlp": Factory(_mlp, {"optimizer": "adam", "epochs": 100}, least_side=0),
}
TANH_UNITS = 32
# Those that `adamix noisy` fits, by their number of features.
_OF_NOISY: dict[str, Callable[[int], nn.Module]] = {
    "linear": lambda m: nn.Linear(m, 1),
    "tanh": lambda m: nn.Sequential(nn.Linear(m, TANH_UNITS), nn.Tanh(), nn.Linear(TANH_UNITS, 1)),
}


def factory_of(name: str) -> Factory:
    if pretrained.is_timm(name):
        return Factory(functools.partial(pretrained.build, name), pretrained.RECIPE, augmented=True)
    if name not in MODELS:
        raise UserError(f"model must be one of {', '.join(MODELS)} or timm/NAME, got {name!r}")
    return MODELS[name]
