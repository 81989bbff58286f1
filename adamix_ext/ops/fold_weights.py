from typing import Any

import torch
from torch import Tensor

from adamix_ext import reference
from adamix_ext.layout import accumulation_type
from adamix_ext.ops import routing
from adamix_ext.tracing import needs_grad


@routing.public_op("fold_weights(Tensor gammas) -> Tensor")
def fold_weights(gammas: Tensor) -> Tensor:
    """The (B, k) weights of k - 1 nested mixes: start at [1], then λ ← [γλ, 1 - γ].

    The result is float32, or float64 for float64 input.

    Args:
        gammas: (B, k - 1); it gets a gradient.
    """
    if routing.needs_reference(gammas):
        return reference.fold_weights(gammas)
    return (_FoldWeights.apply if needs_grad(gammas) else _forward)(gammas)


class _FoldWeights(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gammas: Tensor) -> Tensor:
        ctx.save_for_backward(gammas)
        return _forward(gammas)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        (gammas,) = ctx.saved_tensors
        if routing.backward_is_differentiated():
            return routing.reference_gradients(reference.fold_weights, grad, gammas)[0]
        return _backward(grad, gammas)


def _fake_forward(gammas: Tensor) -> Tensor:
    rows, steps = gammas.shape
    return gammas.new_empty(rows, steps + 1, dtype=accumulation_type(gammas.dtype))


def _fake_backward(grad: Tensor, gammas: Tensor) -> Tensor:
    return gammas.new_empty(gammas.shape, dtype=accumulation_type(gammas.dtype))


_forward = routing.kernel("_fold_weights", _fake_forward)
_backward = routing.kernel("_fold_weights_backward", _fake_backward, main="gammas")
