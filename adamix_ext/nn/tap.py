"""Reads the features that enter a model's last layer, and leaves the model as it is."""

import copy

from torch import Tensor, nn

Layer = nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d


class Tap(nn.Module):
    """Unlike a hook, this compiles into one graph, and stays out of the deployed model."""

    def __init__(self, layer: Layer) -> None:
        super().__init__()
        self.layer = layer
        self.seen: Tensor | None = None

    def forward(self, features: Tensor) -> Tensor:
        self.seen = features
        return self.layer(features)

    def take(self) -> Tensor:
        """The last call's features, averaged over any positions to (B, F)."""
        features, self.seen = self.seen, None
        if features is None:
            raise RuntimeError(
                "adamix: the model didn't call its last layer; pass a trunk and a head"
            )
        if features.dim() == 2:
            return features
        by_position = features.movedim(-1, 1) if isinstance(self.layer, nn.Linear) else features
        return by_position.flatten(2).mean(2)


def find_layers(model: nn.Module) -> tuple[Layer, str, Layer]:
    """The first layer, and the name of the classifying one with that layer itself."""
    layers = [(name, layer) for name, layer in model.named_modules() if isinstance(layer, Layer)]
    if not layers:
        raise ValueError("adamix: the model must have a Linear or convolutional layer, got none")
    # timm's models name their classifier, which need not be the last layer defined.
    named = model.get_classifier() if hasattr(model, "get_classifier") else None  # type: ignore[operator]
    return layers[0][1], *next((item for item in layers if item[1] is named), layers[-1])


def width_of(layer: Layer) -> int:
    return layer.in_features if isinstance(layer, nn.Linear) else layer.in_channels


def with_submodule(model: nn.Module, name: str, replacement: nn.Module) -> nn.Module:
    """A view of `model` with one submodule replaced. All else is shared, not copied."""
    if not name:
        return replacement
    child, _, rest = name.partition(".")
    view = copy.copy(model)
    view._modules = {
        **model._modules,
        child: with_submodule(model.get_submodule(child), rest, replacement),
    }
    return view
