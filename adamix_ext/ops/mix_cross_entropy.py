import math
from typing import Any

import torch
from torch import Tensor

from adamix_ext import reference
from adamix_ext.layout import accumulation_type, empty_scores
from adamix_ext.ops import checks, routing
from adamix_ext.ops.soft_labels import fake_grad_weights, sum_positions

# As in csrc/common/mix_cross_entropy.h.
REDUCTIONS = ("none", "mean", "sum", "row_mean")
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
    if reduction not in REDUCTIONS[:3]:
        raise ValueError(f"adamix: reduction must be one of {REDUCTIONS[:3]}, got {reduction!r}")
    tensors = logits, labels, index, weights
    if routing.needs_reference(logits) or (
        class_weight is not None and routing.needs_grad(class_weight)
    ):
        checks.expect_logits(logits)
        checks.expect_one_device(
            {"logits": logits, "labels": labels, "class_weight": class_weight}.items()
        )
        classes = logits.size(1)
        checks.expect_targets(labels, index, weights, boxes, classes, smoothing, ignore_index)
        checks.expect_shape("logits", logits, (index.size(0), classes, *labels.shape[1:]))
        if class_weight is not None:
            checks.expect_dtype("class_weight", class_weight, checks.FLOATING)
            shape = logits.shape[:2] if class_weight.dim() == 2 else (classes,)
            checks.expect_shape("class_weight", class_weight, shape)
        options = smoothing, ignore_index, reduction
        return reference.mix_cross_entropy(*tensors, *options, class_weight, boxes)
    inputs = *tensors, boxes, class_weight, smoothing, ignore_index, REDUCTIONS.index(reduction)
    if routing.needs_grad(logits, weights):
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
        to_logits, _labels, _index, to_weights, *others = ctx.needs_input_grad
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
                grad, stats, *tensors, *ctx.options, to_logits, to_weights
            )
            grad_weights = sum_positions(grad_weights) if to_weights else grad_weights
        return (
            grad_logits if to_logits else None,
            None,
            None,
            grad_weights if to_weights else None,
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
    *_, to_logits, to_weights = options
    return (
        fake_grad_logits(logits) if to_logits else logits.new_empty(0),
        fake_grad_weights(logits, labels, index) if to_weights else stats.new_empty(0),
    )


_forward = routing.kernel("_mix_cross_entropy", fake_forward)
_backward = routing.kernel("_mix_cross_entropy_backward", _fake_backward, lead="logits")
