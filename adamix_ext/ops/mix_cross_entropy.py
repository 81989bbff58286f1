from typing import Any

import torch
from torch import Tensor

from adamix_ext import reference
from adamix_ext.layout import accumulation_type
from adamix_ext.ops import routing

# As in csrc/common/mix_cross_entropy.h.
_REDUCTIONS = ("none", "mean", "sum")
_STATS_WIDTH = 6


@routing.public_op(
    "mix_cross_entropy(Tensor logits, Tensor labels, Tensor index, Tensor weights, "
    'float smoothing=0.0, int ignore_index=-100, str reduction="mean", '
    "Tensor? class_weight=None) -> Tensor"
)
def mix_cross_entropy(
    logits: Tensor,
    labels: Tensor,
    index: Tensor,
    weights: Tensor,
    smoothing: float = 0.0,
    ignore_index: int = -100,
    reduction: str = "mean",
    class_weight: Tensor | None = None,
) -> Tensor:
    """Cross-entropy against `soft_labels(labels, index, weights, ...)`, without building them.

    "mean" divides the sum by Σ weights[b, j] · class_weight[label] over the labels that are not
    ignored, and is 0 where that is 0. The loss is float32, or float64 for float64 logits.

    Args:
        logits: (B, C); it gets a gradient.
        labels: (N,) class indices.
        index: (B, k) source rows.
        weights: (B, k); it gets a gradient.
        reduction: "mean", "sum" or "none".
        class_weight: (C,), or (B, C) for a row of its own for each mix.
    """
    if reduction not in _REDUCTIONS:
        raise ValueError(f"adamix: reduction must be one of {_REDUCTIONS}, got {reduction!r}")
    inputs = logits, labels, index, weights, smoothing, ignore_index
    if routing.transformed() or (class_weight is not None and routing.needs_grad(class_weight)):
        return reference.mix_cross_entropy(*inputs, reduction, class_weight)
    if routing.needs_grad(logits, weights):
        return _MixCrossEntropy.apply(*inputs, _REDUCTIONS.index(reduction), class_weight)
    return _forward(*inputs, _REDUCTIONS.index(reduction), class_weight)[0]


class _MixCrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        loss, stats = _forward(*inputs)
        ctx.save_for_backward(stats, *inputs[:4], inputs[7])
        ctx.options = inputs[4:7]
        return loss

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        stats, logits, labels, index, weights, class_weight = ctx.saved_tensors
        to_logits, to_weights = ctx.needs_input_grad[0], ctx.needs_input_grad[3]
        if routing.backward_is_differentiated():
            smoothing, ignore_index, reduction = ctx.options
            options = smoothing, ignore_index, _REDUCTIONS[reduction], class_weight
            grads = routing.reference_gradients(
                lambda z, w: reference.mix_cross_entropy(z, labels, index, w, *options),
                grad,
                logits,
                weights,
            )
        else:
            inputs = logits, labels, index, weights, *ctx.options, class_weight
            grads = _backward(grad, stats, *inputs, to_logits, to_weights)
        grad_logits, grad_weights = (
            grads[0] if to_logits else None,
            grads[1] if to_weights else None,
        )
        return grad_logits, None, None, grad_weights, None, None, None, None


def _fake_forward(logits: Tensor, *inputs: Any) -> tuple[Tensor, Tensor]:
    *_, reduction, _class_weight = inputs
    rows, dtype = logits.size(0), accumulation_type(logits.dtype)
    loss = logits.new_empty((rows,) if _REDUCTIONS[reduction] == "none" else (), dtype=dtype)
    return loss, loss.new_empty(rows + 1, _STATS_WIDTH)


def _fake_backward(
    grad: Tensor, stats: Tensor, logits: Tensor, labels: Tensor, index: Tensor, *options: Any
) -> tuple[Tensor, Tensor]:
    *_, to_logits, to_weights = options
    return (
        logits.new_empty(logits.shape if to_logits else (0,)),
        logits.new_empty(
            index.shape if to_weights else (0,), dtype=accumulation_type(logits.dtype)
        ),
    )


_forward = routing.kernel("_mix_cross_entropy", _fake_forward)
_backward = routing.kernel("_mix_cross_entropy_backward", _fake_backward, lead="logits")
