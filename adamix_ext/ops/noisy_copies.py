import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from adamix_ext import reference
from adamix_ext.keys import new_key
from adamix_ext.layout import accumulation_type, empty_rows, in_layout_of, is_channels_last
from adamix_ext.ops import routing
from adamix_ext.reference.checks import expect_no_uint8_gradient
from adamix_ext.reference.noisy_copies import expect_clip
from adamix_ext.tracing import needs_grad

_OPTIONS = (
    "Tensor? key=None, bool original=True, SymInt first_copy=0, Tensor? row_ids=None, "
    "*, float mean=0.0, float[]? clip=None"
)
_UNCLIPPED = (-math.inf, math.inf)


# The tensor overload comes first, or torch.ops would read a one-element tensor as a number.
@routing.public_op(
    f"noisy_copies.Tensor(Tensor x, SymInt copies, Tensor std, {_OPTIONS}) -> Tensor",
    f"noisy_copies(Tensor x, SymInt copies, float std, {_OPTIONS}) -> Tensor",
)
def noisy_copies(
    x: Tensor,
    copies: int,
    std: float | Tensor,
    key: Tensor | None = None,
    original: bool = True,
    first_copy: int = 0,
    row_ids: Tensor | None = None,
    *,
    mean: float = 0.0,
    clip: tuple[float, float] | None = None,
) -> Tensor:
    """`x`, then `copies` copies of it with N(mean, std²) added, joined along the first axis.

    The noise of an element depends on the key, its copy, its row id and its place in the row's
    memory, so contiguous and channels-last inputs get different noise.

    Args:
        x: (N, ...) floating or uint8; it gets a gradient.
        std: in the units of `x`: a number, or a tensor that gets a gradient. It broadcasts over a
            row or, with the rank of `x`, as in (N, 1, ...), has values for each sample.
        key: one int64 on the device of `x`; drawn from the default generator if None.
        original: whether the result starts with `x`.
        first_copy: the number of the first copy, counted from 0.
        row_ids: (N,) the rows' ids, which are 0, 1, 2, ... if None.
        clip: (low, high) bounds on the copies.
    """
    if routing.needs_reference(x):
        return reference.noisy_copies(
            x, copies, std, key, original, first_copy, row_ids, mean=mean, clip=clip
        )
    if clip is not None:
        expect_clip(clip)
    part = _Part(copies, new_key(x.device) if key is None else key, original, first_copy, row_ids)
    if not needs_grad(x, std):
        return _draw(x, std, part, mean, clip or _UNCLIPPED)
    expect_no_uint8_gradient(x, "std", std)
    out = _NoisyCopies.apply(x, std, part, mean)
    if clip is None:
        return out
    is_copy = torch.arange(out.size(0), device=x.device) >= x.size(0) * int(original)
    return in_layout_of(out.clamp(*clip).where(is_copy.view(-1, *[1] * (x.dim() - 1)), out), x)


class _Part(NamedTuple):
    """The part of a key's noise that a call covers."""

    copies: int
    key: Tensor
    original: bool
    first_copy: int
    row_ids: Tensor | None


def _draw(
    x: Tensor, std: float | Tensor, part: _Part, mean: float, clip: tuple[float, float]
) -> Tensor:
    copies, *rest = part
    scale = (std, 0.0) if isinstance(std, Tensor) else (None, std)
    return _forward(x, copies, *scale, *rest, mean, *clip)


class _NoisyCopies(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, std: float | Tensor, part: _Part, mean: float) -> Tensor:
        out = _draw(x, std, part, mean, _UNCLIPPED)
        ctx.save_for_backward(part.key, part.row_ids)
        ctx.part = part._replace(key=None, row_ids=None)  # type: ignore[arg-type]
        ctx.std_shape = std.shape if isinstance(std, Tensor) else ()
        ctx.x_layout = x.size(0), is_channels_last(x)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None, None, None]:
        key, row_ids = ctx.saved_tensors
        copies, _, original, first_copy, _ = ctx.part
        part = key, original, first_copy, row_ids
        (rows, channels_last), (needs_grad_x, needs_grad_std, *_) = (
            ctx.x_layout,
            ctx.needs_input_grad,
        )
        if routing.backward_is_differentiated():
            # The op is linear, so its gradients are the same at any x and std.
            grad_x, grad_std = routing.reference_gradients(
                lambda x, std: reference.noisy_copies(x, copies, std, *part),
                grad,
                empty_rows(grad, rows, channels_last).zero_(),
                grad.new_zeros(ctx.std_shape, dtype=accumulation_type(grad.dtype)),
            )
        else:
            by_row = len(ctx.std_shape) == grad.dim() and bool(ctx.std_shape[0] != 1)
            wanted = needs_grad_x, needs_grad_std, by_row
            grad_x, grad_std = _backward(grad, rows, copies, *part, channels_last, *wanted)
        summed = grad_std.sum_to_size(ctx.std_shape) if needs_grad_std else None
        return grad_x if needs_grad_x else None, summed, None, None


def _fake_forward(
    x: Tensor,
    copies: int,
    std_tensor: Tensor | None,
    std: float,
    key: Tensor,
    original: bool,
    *_: Any,
) -> Tensor:
    return empty_rows(x, (copies + int(original)) * x.size(0), is_channels_last(x))


def _fake_backward(grad: Tensor, rows: int, *options: Any) -> tuple[Tensor, Tensor]:
    *_, channels_last, needs_grad_x, needs_grad_std, std_by_row = options
    sums = grad.to(accumulation_type(grad.dtype))
    return (
        empty_rows(grad, rows, channels_last) if needs_grad_x else grad.new_empty(0),
        empty_rows(sums, rows if std_by_row else 1, channels_last)
        if needs_grad_std
        else sums.new_empty(0),
    )


_forward = routing.kernel("_noisy_copies", _fake_forward)
_backward = routing.kernel("_noisy_copies_backward", _fake_backward)
