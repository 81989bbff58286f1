"""Finds the layers of a user's model that read its inputs and give its outputs."""

import torch.nn.functional as F
from torch import Tensor, nn

from adamix_ext.private_torch import is_compiled

Layer = nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d


def layers_of(model: nn.Module) -> dict[str, Layer]:
    layers = {name: layer for name, layer in model.named_modules() if isinstance(layer, Layer)}
    if not layers:
        raise ValueError("adamix: the model must have a Linear or convolutional layer, got none")
    return layers


def expect_plain(model: nn.Module) -> None:
    if is_compiled(model):
        raise ValueError(
            "adamix: the model is compiled, so its layers can't be reached. Wrap the plain model, "
            "and call torch.compile on the wrapper"
        )


def head_names(model: nn.Module, head: str | None = None) -> list[str]:
    """The names of the output layers, with the main one first.

    They are those in the submodule `head`, or those that a timm model names, or else the last layer
    that isn't auxiliary.
    """
    layers, modules = layers_of(model), dict(model.named_modules(remove_duplicate=False))
    if head is not None:
        named = modules.get(head, ())
    else:
        named = model.get_classifier() if hasattr(model, "get_classifier") else ()  # type: ignore[operator]
    named = named if isinstance(named, tuple | list) else (named,)
    heads = [name for name, layer in layers.items() if layer in named]
    # In a head of several parts, they are the layers that are as wide as its last.
    parts = {part for module in named if isinstance(module, nn.Module) for part in module.modules()}
    inside = [name for name in reversed(layers) if layers[name] in parts and name not in heads]
    heads += [name for name in inside if outputs_of(layers[name]) == outputs_of(layers[inside[0]])]
    if head is not None and not heads:
        raise ValueError(
            f"adamix: head must name a Linear or convolutional layer of the model, such as "
            f"{list(layers)[-1]!r}, got {head!r}"
        )
    main = [name for name in layers if not is_auxiliary(name)] or list(layers)
    return heads or main[-1:]


def is_auxiliary(name: str) -> bool:
    return any(part.startswith("aux") for part in name.lower().split("."))


def inputs_of(layer: Layer) -> int:
    width = layer.in_features if isinstance(layer, nn.Linear) else layer.in_channels
    if width == 0:
        raise ValueError(f"adamix: {layer} has no width yet. Call the model once, then wrap it")
    return width


def outputs_of(layer: Layer) -> int:
    return layer.out_features if isinstance(layer, nn.Linear) else layer.out_channels


def pad_axis(x: Tensor, axis: int, size: int) -> Tensor:
    """With zeros at the end of `axis`, if it is shorter than `size`."""
    missing = size - x.size(axis)
    return F.pad(x, (0, 0) * (x.dim() - 1 - axis % x.dim()) + (0, missing)) if missing > 0 else x


def fit_axis(x: Tensor, axis: int, size: int) -> Tensor:
    """Makes `axis`, counted from 0, `size` long: by padding, and by averaging neighbours."""
    group = -(-x.size(axis) // size)
    x = pad_axis(x, axis, group * size)
    return x if group == 1 else x.unflatten(axis, (size, group)).mean(axis + 1)


def safe_to_stride(x: Tensor) -> Tensor:
    """The same input to a convolution of stride 2 that pads with zeros, but at least 2 wide.

    On a width of 1, PyTorch's bfloat16 CPU convolution returns garbage for its weights' gradient.
    """
    return pad_axis(x, -1, 2)
