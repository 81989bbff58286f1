from typing import Any

import torch
from torch import Tensor

from adamix_ext import reference
from adamix_ext.layout import empty_rows, is_channels_last
from adamix_ext.ops import routing
from adamix_ext.ops.mix import fake_forward, mix_backward_kernel
from adamix_ext.reference.checks import expect_no_uint8_gradient
from adamix_ext.tracing import needs_grad

_ARGUMENTS = "Tensor x, Tensor index, Tensor weights, Tensor boxes"


@routing.public_op(
    f"cutmix({_ARGUMENTS}) -> Tensor",
    f"cutmix.out({_ARGUMENTS}, *, Tensor(a!) out) -> Tensor(a!)",
)
def cutmix(
    x: Tensor, index: Tensor, weights: Tensor, boxes: Tensor, *, out: Tensor | None = None
) -> Tensor:
    """Row b is x[index[b, 0]], with box b taken from x[index[b, 1]].

    A row whose box is empty is blended by its weights, as in `mix`. So one call serves a batch
    that switches between CutMix and MixUp, and the same plan mixes its labels.

    Args:
        x: (N, ...) floating or uint8.
        index: (B, 2) source rows.
        weights: (B, 2).
        boxes: (B, 2), (B, 4) or (B, 6), to cut the last one, two or three axes: the starts, then
            the exclusive ends. For images, that is top, left, bottom and right.
        out: (B, ...) to write into; it may be `x` itself.
    """
    if routing.needs_reference(x):
        return reference.cutmix(x, index, weights, boxes, out=out)
    if out is not None:
        return routing.write_into(out, cutmix, cutmix_into_kernel, x, index, weights, boxes)
    if needs_grad(x, weights):
        expect_no_uint8_gradient(x, "weights", weights)
        return _CutMix.apply(x, index, weights, boxes)
    return cutmix_kernel(x, index, weights, boxes)


class _CutMix(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, index: Tensor, weights: Tensor, boxes: Tensor) -> Tensor:
        out = cutmix_kernel(x, index, weights, boxes)
        _, _, needs_grad_weights, _ = ctx.needs_input_grad
        ctx.save_for_backward(x if needs_grad_weights else None, index, weights, boxes)
        ctx.x_layout = x.size(0), is_channels_last(x)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, None, Tensor | None, None]:
        x, index, weights, boxes = ctx.saved_tensors
        needs_grad_x, _, needs_grad_weights, _ = ctx.needs_input_grad
        grad_x = grad_weights = None
        if routing.backward_is_differentiated():
            # The op is linear in x, so the gradient to it is the same at any.
            x = x if needs_grad_weights else empty_rows(grad, *ctx.x_layout).zero_()
            grad_x, grad_weights = routing.reference_gradients(
                lambda x, weights: reference.cutmix(x, index, weights, boxes), grad, x, weights
            )
            return grad_x, None, grad_weights, None
        if needs_grad_x:
            grad_x = _backward(grad, index, weights, boxes, *ctx.x_layout)
        if needs_grad_weights:
            _, as_blends = mix_backward_kernel(grad, x, index, weights, *ctx.x_layout, False)
            grad_weights = as_blends.masked_fill(_has_box(boxes, grad.shape)[:, None], 0)
        return grad_x, None, grad_weights, None


def _has_box(boxes: Tensor, shape: torch.Size) -> Tensor:
    axes = boxes.size(1) // 2
    starts, ends = boxes[:, :axes].clamp(min=0), boxes[:, axes:]
    inside = [starts[:, i] < ends[:, i].clamp(max=side) for i, side in enumerate(shape[-axes:])]
    return torch.stack(inside).all(0)


def _fake_backward(
    grad: Tensor, index: Tensor, weights: Tensor, boxes: Tensor, sources: int, channels_last: bool
) -> Tensor:
    return empty_rows(grad, sources, channels_last)


cutmix_kernel = routing.kernel("_cutmix", fake_forward)
cutmix_into_kernel = routing.kernel("_cutmix_into", lambda *_: None)
_backward = routing.kernel("_cutmix_backward", _fake_backward)
