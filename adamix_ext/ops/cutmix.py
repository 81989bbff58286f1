from typing import Any

import torch
from torch import Tensor

from adamix_ext import reference
from adamix_ext.layout import empty_rows, is_channels_last
from adamix_ext.ops import routing
from adamix_ext.ops.mix import fake_forward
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
    if routing.needs_reference(x) or needs_grad(weights):
        return reference.cutmix(x, index, weights, boxes, out=out)
    if out is not None:
        return routing.write_into(out, cutmix, _forward_into, x, index, weights, boxes)
    return (_CutMix.apply if needs_grad(x) else _forward)(x, index, weights, boxes)


class _CutMix(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, index: Tensor, weights: Tensor, boxes: Tensor) -> Tensor:
        out = _forward(x, index, weights, boxes)
        ctx.save_for_backward(index, weights, boxes)
        ctx.x_layout = x.size(0), is_channels_last(x)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
        plan = ctx.saved_tensors
        if not routing.backward_is_differentiated():
            return _backward(grad, *plan, *ctx.x_layout), None, None, None
        # The op is linear, so its gradient is the same at any x.
        zeros = empty_rows(grad, *ctx.x_layout).zero_()
        (grad_x,) = routing.reference_gradients(lambda x: reference.cutmix(x, *plan), grad, zeros)
        return grad_x, None, None, None


def _fake_backward(
    grad: Tensor, index: Tensor, weights: Tensor, boxes: Tensor, sources: int, channels_last: bool
) -> Tensor:
    return empty_rows(grad, sources, channels_last)


_forward = routing.kernel("_cutmix", fake_forward)
_forward_into = routing.kernel("_cutmix_into", lambda *_: None)
_backward = routing.kernel("_cutmix_backward", _fake_backward)
