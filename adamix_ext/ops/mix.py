from typing import Any

import torch
from torch import Tensor

from adamix_ext import reference
from adamix_ext.layout import accumulation_type, empty_rows, is_channels_last
from adamix_ext.ops import routing
from adamix_ext.ops.mask_mix import mask_mix
from adamix_ext.reference.checks import expect_no_uint8_gradient
from adamix_ext.reference.mix import written_into
from adamix_ext.tracing import in_function_transform, needs_grad


@routing.public_op(
    "mix(Tensor x, Tensor index, Tensor weights) -> Tensor",
    "mix.out(Tensor x, Tensor index, Tensor weights, *, Tensor(a!) out) -> Tensor(a!)",
)
def mix(x: Tensor, index: Tensor, weights: Tensor, *, out: Tensor | None = None) -> Tensor:
    """out[b] = Σ_j weights[b, j] · x[index[b, j]], with gradients to `x` and `weights`.

    Args:
        x: (N, ...) floating or uint8. The result keeps its dtype and memory format.
        index: (B, k) source rows.
        weights: (B, k). Or masks (B, k, ...), floating or boolean, with a length for each further
            axis of `x` that divides it: a grid of equal cells.
        out: (B, ...) to write into; it may be `x` itself.
    """
    if routing.needs_reference(x):
        return reference.mix(x, index, weights, out=out)
    if weights.dim() > 2:
        return written_into(out, mask_mix(x, index, weights))
    if out is not None:
        return routing.write_into(out, mix, mix_into_kernel, x, index, weights)
    if needs_grad(x, weights):
        expect_no_uint8_gradient(x, "weights", weights)
        return _Mix.apply(x, index, weights)
    return mix_kernel(x, index, weights)


class _Mix(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, index: Tensor, weights: Tensor) -> Tensor:
        out = mix_kernel(x, index, weights)
        _, _, needs_grad_weights = ctx.needs_input_grad
        ctx.save_for_backward(x if needs_grad_weights else None, index, weights)
        ctx.x_layout = x.size(0), is_channels_last(x)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, None, Tensor | None]:
        x, index, weights = ctx.saved_tensors
        needs_grad_x, _, needs_grad_weights = ctx.needs_input_grad
        if in_function_transform():
            x = x if needs_grad_weights else empty_rows(grad, *ctx.x_layout).zero_()
            grad_x, grad_weights = routing.reference_gradients(
                lambda x, weights: reference.mix(x, index, weights), grad, x, weights
            )
        else:
            backward = _MixBackward.apply if torch.is_grad_enabled() else mix_backward_kernel
            grad_x, grad_weights = backward(grad, x, index, weights, *ctx.x_layout, needs_grad_x)
        return grad_x if needs_grad_x else None, None, grad_weights if needs_grad_weights else None


class _MixBackward(torch.autograd.Function):
    """mix is bilinear, so the derivatives of its backward pass are the same two kernels."""

    @staticmethod
    def forward(
        ctx: Any,
        grad: Tensor,
        x: Tensor | None,
        index: Tensor,
        weights: Tensor,
        sources: int,
        channels_last: bool,
        needs_grad_x: bool,
    ) -> Any:
        ctx.save_for_backward(grad, x, index, weights)
        ctx.x_layout, ctx.needs_grad_x = (sources, channels_last), needs_grad_x
        return mix_backward_kernel(grad, x, index, weights, sources, channels_last, needs_grad_x)

    @staticmethod
    def backward(ctx: Any, along_x: Tensor, along_weights: Tensor) -> tuple[Tensor | None, ...]:
        grad, x, index, weights = ctx.saved_tensors
        grad_grad = torch.zeros_like(grad)
        grad_x = grad_weights = None
        if ctx.needs_grad_x:
            grad_grad = grad_grad + mix(along_x, index, weights)
            _, grad_weights = _MixBackward.apply(
                grad, along_x, index, weights, *ctx.x_layout, False
            )
        if x is not None:
            grad_grad = grad_grad + mix(x, index, along_weights)
            grad_x, _ = _MixBackward.apply(grad, None, index, along_weights, *ctx.x_layout, True)
        return grad_grad, grad_x, None, grad_weights, None, None, None


def fake_forward(x: Tensor, index: Tensor, *_: Tensor) -> Tensor:
    return empty_rows(x, index.size(0), is_channels_last(x))


def _fake_backward(
    grad: Tensor,
    x: Tensor | None,
    index: Tensor,
    weights: Tensor,
    sources: int,
    channels_last: bool,
    needs_grad_x: bool,
) -> tuple[Tensor, Tensor]:
    return (
        empty_rows(grad, sources, channels_last) if needs_grad_x else grad.new_empty(0),
        grad.new_empty((0,) if x is None else index.shape, dtype=accumulation_type(grad.dtype)),
    )


mix_kernel = routing.kernel("_mix", fake_forward)
mix_into_kernel = routing.kernel("_mix_into", lambda *_: None)
mix_backward_kernel = routing.kernel("_mix_backward", _fake_backward)
