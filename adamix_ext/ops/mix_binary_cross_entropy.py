from typing import Any

import torch
from torch import Tensor

from adamix_ext import reference
from adamix_ext.layout import accumulation_type, empty_scores
from adamix_ext.ops import routing
from adamix_ext.tracing import needs_grad


@routing.public_op(
    "mix_binary_cross_entropy(Tensor logits, Tensor labels, Tensor index, Tensor weights, "
    'float smoothing=0.0, int ignore_index=-100, str reduction="mean", '
    "Tensor? pos_weight=None, Tensor? boxes=None) -> Tensor"
)
def mix_binary_cross_entropy(
    logits: Tensor,
    labels: Tensor,
    index: Tensor,
    weights: Tensor,
    smoothing: float = 0.0,
    ignore_index: int = -100,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
    boxes: Tensor | None = None,
) -> Tensor:
    """Binary cross-entropy against `soft_labels(labels, index, weights, ...)`, never built.

    An ignored label's share of its row doesn't count, in the sum or in the mean. The loss is
    float32, or float64 for float64 logits.

    Args:
        logits: (B, C, ...); it gets a gradient.
        labels: (N, ...) class indices.
        index: (B, k) source rows.
        weights: (B, k); it gets a gradient.
        reduction: "mean", "sum" or "none", which gives (B, C, ...).
        pos_weight: (C,) the weight of each class's positive part.
        boxes: as in `cutmix`, so that a label for each position follows the cut.
    """
    tensors, options = (logits, labels, index, weights), (smoothing, ignore_index)
    is_fused = reduction in ("mean", "sum") and not needs_grad(weights, pos_weight)
    if routing.needs_reference(logits) or not is_fused:
        return reference.mix_binary_cross_entropy(*tensors, *options, reduction, pos_weight, boxes)
    if needs_grad(logits):
        return _MixBinaryCrossEntropy.apply(*tensors, boxes, pos_weight, *options, reduction)
    return _forward(*tensors, boxes, pos_weight, *options, reduction == "mean")[0]


class _MixBinaryCrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        logits: Tensor,
        labels: Tensor,
        index: Tensor,
        weights: Tensor,
        boxes: Tensor | None,
        pos_weight: Tensor | None,
        smoothing: float,
        ignore_index: int,
        reduction: str,
    ) -> Tensor:
        tensors = logits, labels, index, weights, boxes, pos_weight
        loss, divisor = _forward(*tensors, smoothing, ignore_index, reduction == "mean")
        ctx.save_for_backward(divisor, *tensors)
        ctx.options, ctx.reduction = (smoothing, ignore_index), reduction
        return loss

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        divisor, *tensors = ctx.saved_tensors
        if routing.backward_is_differentiated():
            logits, labels, index, weights, boxes, pos_weight = tensors
            options = *ctx.options, ctx.reduction, pos_weight, boxes
            (grad_logits,) = routing.reference_gradients(
                lambda z: reference.mix_binary_cross_entropy(z, labels, index, weights, *options),
                grad,
                logits,
            )
        else:
            grad_logits = _backward(grad, divisor, *tensors, *ctx.options)
        return grad_logits, *[None] * 8


def _fake_forward(logits: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    loss = logits.new_empty((), dtype=accumulation_type(logits.dtype))
    return loss, torch.empty_like(loss)


def _fake_backward(grad: Tensor, divisor: Tensor, logits: Tensor, *_: Any) -> Tensor:
    return empty_scores(logits, logits.shape, classes_last=True)


_forward = routing.kernel("_mix_binary_cross_entropy", _fake_forward)
_backward = routing.kernel("_mix_binary_cross_entropy_backward", _fake_backward, main="logits")
