"""`mix` with weights at each position."""

from typing import Any

import torch
from torch import Tensor

from adamix_ext import reference
from adamix_ext.layout import accumulation_type, is_channels_last
from adamix_ext.ops import routing
from adamix_ext.reference.checks import expect_no_uint8_gradient
from adamix_ext.reference.mix import expect_masks
from adamix_ext.tracing import needs_grad

_MOST_AXES = 6  # of x, for the kernels


def mask_mix(x: Tensor, index: Tensor, weights: Tensor) -> Tensor:
    if x.dim() > _MOST_AXES:
        return reference.mix(x, index, weights)
    if is_channels_last(x):  # the kernels see only the order in memory
        expect_masks(x, index, weights)
        return _of_contiguous(x.movedim(1, -1), index, weights.movedim(2, -1)).movedim(-1, 1)
    return _of_contiguous(x, index, weights)


def _of_contiguous(x: Tensor, index: Tensor, weights: Tensor) -> Tensor:
    if not needs_grad(x, weights):
        return _forward(x, index, weights)
    expect_no_uint8_gradient(x, "weights", weights)
    return _MaskMix.apply(x, index, weights)


class _MaskMix(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, index: Tensor, weights: Tensor) -> Tensor:
        ctx.save_for_backward(x if ctx.needs_input_grad[2] else None, index, weights)
        ctx.sources = x.size(0)
        return _forward(x, index, weights)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, None, Tensor | None]:
        x, index, weights = ctx.saved_tensors
        needs_grad_x, _, needs_grad_weights = ctx.needs_input_grad
        if routing.backward_is_differentiated():
            grad_x, grad_weights = routing.reference_gradients(
                lambda x, weights: reference.mix(x, index, weights),
                grad,
                grad.new_zeros(ctx.sources, *grad.shape[1:]) if x is None else x,
                weights.to(accumulation_type(grad.dtype)),
            )
        else:
            grad_x, grad_weights = _backward(grad, x, index, weights, ctx.sources, needs_grad_x)
        return grad_x if needs_grad_x else None, None, grad_weights if needs_grad_weights else None


def _fake_backward(
    grad: Tensor, x: Tensor | None, index: Tensor, weights: Tensor, sources: int, to_x: bool
) -> tuple[Tensor, Tensor]:
    return (
        grad.new_empty((sources, *grad.shape[1:]) if to_x else (0,)),
        grad.new_empty((0,) if x is None else weights.shape, dtype=accumulation_type(grad.dtype)),
    )


_forward = routing.kernel("_mask_mix", lambda x, index, _: x.new_empty(index.size(0), *x.shape[1:]))
_backward = routing.kernel("_mask_mix_backward", _fake_backward)
