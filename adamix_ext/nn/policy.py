"""The light policy region generators: a pair of samples in, the logits of (α, Δ, rest) out."""

from torch import Tensor, nn

from adamix_ext.nn.tap import Layer, width_of

_CONVOLUTIONS = {
    1: (nn.Conv1d, nn.AdaptiveAvgPool1d),
    2: (nn.Conv2d, nn.AdaptiveAvgPool2d),
    3: (nn.Conv3d, nn.AdaptiveAvgPool3d),
}


class PairOfVectors(nn.Module):
    """(B, 2 · width) from a joined pair. A sequence of vectors is averaged over its positions."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width

    def forward(self, pair: Tensor) -> Tensor:
        return pair.flatten(1).unflatten(1, (2, -1, self.width)).mean(2).flatten(1)


def light_policy(reader: Layer) -> nn.Module:
    """A generator for pairs of what the layer `reader` reads, joined along axis 1."""
    width = 2 * width_of(reader)
    if isinstance(reader, nn.Linear):
        return nn.Sequential(
            PairOfVectors(width // 2), nn.Linear(width, 128), nn.ReLU(), nn.Linear(128, 3)
        )
    axes = len(reader.kernel_size)
    convolution, pool = _CONVOLUTIONS[axes]
    return nn.Sequential(
        convolution(width, 32, 4, stride=4),
        nn.ReLU(),
        convolution(32, 64, 3, stride=2, padding=1),
        nn.ReLU(),
        pool(2),
        nn.Flatten(),
        nn.Linear(64 * 2**axes, 512),
        nn.ReLU(),
        nn.Linear(512, 3),
    )


def start_near_zero(layer: Layer) -> None:
    """So that γ starts as U(1/3, 2/3)."""
    nn.init.normal_(layer.weight, std=0.001)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
