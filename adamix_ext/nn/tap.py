"""Opens what release 0.1 stored of AdaMixUp, which put a Tap around the model's last layer.

A pickle names this module and its class, so neither can move.
"""

from torch import nn


class Tap(nn.Module):
    layer: nn.Module


def without_taps(model: nn.Module) -> nn.Module:
    if isinstance(model, Tap):
        return model.layer
    for name, child in model.named_children():
        setattr(model, name, without_taps(child))
    return model


def untapped_key(key: str, known: set[str]) -> str:
    """`key`, unless it is fc.layer.weight and only fc.weight is `known`, or the like."""
    before, tap, after = key.rpartition(".layer.")
    plain = f"{before}.{after}"
    return plain if tap and key not in known and plain in known else key
