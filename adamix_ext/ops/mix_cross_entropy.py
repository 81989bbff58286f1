import math
from typing import Any

import torch
from torch import Tensor

from adamix_ext import reference
from adamix_ext.layout import accumulation_type, empty_scores
from adamix_ext.ops import routing
from adamix_ext.ops.soft_labels import fake_grad_weights, sum_positions
from adamix_ext.reference.checks import expect_choice
from adamix_ext.reference.soft_cross_entropy import REDUCTIONS
from adamix_ext.tracing import needs_grad

# As in csrc/common/mix_cross_entropy.h.
_STATS_FIELDS = 6


@routing.public_op(
    "mix_cross_entropy(Tensor logits, Tensor labels, Tensor index, Tensor weights, "
    'float smoothing=0.0, int ignore_index=-100, str reduction="mean", '
    "Tensor? class_weight=None, Tensor? boxes=None) -> Tensor"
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
    boxes: Tensor | None = None,
) -> Tensor:
    """Cross-entropy against `soft_labels(labels, index, weights, ...)`, without building them.

    "mean" divides the sum by Σ weights[b, j] · class_weight[label] over the labels that are not
    ignored, and is 0 where that is 0. The loss is float32, or float64 for float64 logits.

    Args:
        logits: (B, C, ...); it gets a gradient.
        labels: (N, ...) class indices: one for a sample, or for each pixel, frame or token.
        index: (B, k) source rows.
        weights: (B, k); it gets a gradient.
        reduction: "mean", "sum" or "none", which gives (B, ...).
        class_weight: (C,), or (B, C) for a row of its own for each mix.
        boxes: as in `cutmix`, so that a label for each position follows the cut.
    """
    tensors = logits, labels, index, weights
    if routing.needs_reference(logits) or (class_weight is not None and needs_grad(class_weight)):
        options = smoothing, ignore_index, reduction
        return reference.mix_cross_entropy(*tensors, *options, class_weight, boxes)
    expect_choice("reduction", reduction, REDUCTIONS[:3])
    inputs = *tensors, boxes, class_weight, smoothing, ignore_index, REDUCTIONS.index(reduction)
    if needs_grad(logits, weights):
        return _MixCrossEntropy.apply(*inputs)
    return _forward(*inputs)[0]


class _MixCrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        loss, stats = _forward(*inputs)
        *tensors, smoothing, ignore_index, reduction = inputs
        ctx.save_for_backward(stats, *tensors)
        ctx.options = smoothing, ignore_index, reduction
        return loss

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        stats, *tensors = ctx.saved_tensors
        needs_grad_logits, _labels, _index, needs_grad_weights, *others = ctx.needs_input_grad
        if routing.backward_is_differentiated():
            logits, labels, index, weights, boxes, class_weight = tensors
            smoothing, ignore_index, reduction = ctx.options
            options = smoothing, ignore_index, REDUCTIONS[reduction], class_weight, boxes
            grad_logits, grad_weights = routing.reference_gradients(
                lambda z, w: reference.mix_cross_entropy(z, labels, index, w, *options),
                grad,
                logits,
                weights,
            )
        else:
            grad_logits, grad_weights = _backward(
                grad, stats, *tensors, *ctx.options, needs_grad_logits, needs_grad_weights
            )
            grad_weights = sum_positions(grad_weights) if needs_grad_weights else grad_weights
        return (
            grad_logits if needs_grad_logits else None,
            None,
            None,
            grad_weights if needs_grad_weights else None,
            *(None for _ in others),
        )


def fake_forward(logits: Tensor, *inputs: Any) -> tuple[Tensor, Tensor]:
    *_, reduction = inputs
    places = logits.size(0), *logits.shape[2:]
    dtype = accumulation_type(logits.dtype)
    loss = logits.new_empty(places if REDUCTIONS[reduction] == "none" else (), dtype=dtype)
    return loss, loss.new_empty(_STATS_FIELDS, math.prod(places) + 1)


def fake_grad_logits(logits: Tensor) -> Tensor:
    return empty_scores(logits, logits.shape, classes_last=logits.stride(1) == 1)


def _fake_backward(
    grad: Tensor, stats: Tensor, logits: Tensor, labels: Tensor, index: Tensor, *options: Any
) -> tuple[Tensor, Tensor]:
    *_, needs_grad_logits, needs_grad_weights = options
    return (
        fake_grad_logits(logits) if needs_grad_logits else logits.new_empty(0),
        fake_grad_weights(logits, labels, index) if needs_grad_weights else stats.new_empty(0),
    )


_forward = routing.kernel("_mix_cross_entropy", fake_forward)
_backward = routing.kernel("_mix_cross_entropy_backward", _fake_backward, main="logits")
