"""The light policy region generators: a pair of samples in, the logits of (α, Δ, rest) out.

A policy is made before any input is seen, so it reshapes and pools what comes to fit its weights.
"""

from typing import Any

import torch
from torch import Tensor, nn

from adamix_ext.nn.layers import Layer, fit_axis, inputs_of, pad_axis, safe_to_stride

_CONVOLUTIONS = nn.Conv1d, nn.Conv2d, nn.Conv3d
_PATCH = 4
# A longer vector is taken for a signal, and a sequence of narrower ones for its channels.
_LONGEST_VECTOR, _MOST_SIGNAL_CHANNELS = 4096, 8


class PairOfVectors(nn.Module):
    """(B, 2 · width) from a joined pair. A sequence of vectors is averaged over its positions."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width

    def forward(self, pair: Tensor) -> Tensor:
        samples = pair.unflatten(1, (2, -1))
        if samples[0, 0].numel() % self.width:
            samples = fit_axis(samples, samples.dim() - 1, self.width)
        return samples.flatten(2).unflatten(2, (-1, self.width)).mean(2).flatten(1)


class MeanOfHalves(nn.Module):
    """Adaptive average pooling to 2 along each axis. PyTorch's has no deterministic backward."""

    def forward(self, x: Tensor) -> Tensor:
        axes, shape = x.dim() - 2, x.shape
        for axis in range(2, 2 + axes):
            x = x.unfold(axis, (shape[axis] + 1) // 2, max(shape[axis] // 2, 1))
        return x.mean(list(range(-axes, 0))).expand(*shape[:2], *[2] * axes)


class ConvolutionalPolicy(nn.Sequential):
    def forward(self, pair: Tensor) -> Tensor:
        first, activation, strided, *rest = self
        x = strided(safe_to_stride(activation(first(self._fit(pair)))))
        for layer in rest:
            x = layer(x)
        return x

    def _fit(self, pair: Tensor) -> Tensor:
        first = self[0]
        assert isinstance(first, nn.Conv1d | nn.Conv2d | nn.Conv3d)
        channels, axes = first.in_channels // 2, len(first.kernel_size)
        if pair.dim() != axes + 2 or pair.size(1) != 2 * channels:
            samples = pair.unflatten(1, (2, -1))
            if samples.dim() == axes + 3 and samples.size(-1) == channels:
                samples = samples.movedim(-1, 2)
            while samples.dim() < axes + 3:
                samples = samples.unsqueeze(2)
            pair = fit_axis(samples.flatten(2, -axes - 1), 2, channels).flatten(1, 2)
        for axis in range(-axes, 0):
            pair = pad_axis(pair, axis, _PATCH)
        return pair


def policy_for_layer(reader: Layer) -> nn.Module:
    """A generator for pairs of what the layer `reader` reads, joined along axis 1."""
    return _policy(
        inputs_of(reader), 0 if isinstance(reader, nn.Linear) else len(reader.kernel_size)
    )


def policy_for_batch(shape: torch.Size) -> nn.Module:
    if len(shape) <= 2:
        length = shape[1:].numel()
        return _policy(length, 0) if length <= _LONGEST_VECTOR else _policy(1, 1)
    if len(shape) == 3 and shape[1] > _MOST_SIGNAL_CHANNELS and shape[2] <= _LONGEST_VECTOR:
        return _policy(shape[2], 0)
    return _policy(shape[1], min(len(shape) - 2, 3))


def _policy(width: int, axes: int) -> nn.Module:
    if axes == 0:
        return nn.Sequential(
            PairOfVectors(width), nn.Linear(2 * width, 128), nn.ReLU(), nn.Linear(128, 3)
        )
    convolution = _CONVOLUTIONS[axes - 1]
    return ConvolutionalPolicy(
        convolution(2 * width, 32, _PATCH, stride=_PATCH),
        nn.ReLU(),
        convolution(32, 64, 3, stride=2, padding=1),
        nn.ReLU(),
        MeanOfHalves(),
        nn.Flatten(),
        nn.Linear(64 * 2**axes, 512),
        nn.ReLU(),
        nn.Linear(512, 3),
    )


def start_near_zero(layer: Any) -> None:
    """So that γ starts as U(1/3, 2/3)."""
    nn.init.normal_(layer.weight, std=0.001)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
