import math
from typing import Any

import torch
from torch import Tensor

from adamix_ext import reference
from adamix_ext.layout import accumulation_type, empty_scores
from adamix_ext.ops import routing
from adamix_ext.tracing import needs_grad


@routing.public_op(
    "soft_labels(Tensor labels, Tensor index, Tensor weights, SymInt num_classes, "
    "float smoothing=0.0, int ignore_index=-100, Tensor? boxes=None) -> Tensor"
)
def soft_labels(
    labels: Tensor,
    index: Tensor,
    weights: Tensor,
    num_classes: int,
    smoothing: float = 0.0,
    ignore_index: int = -100,
    boxes: Tensor | None = None,
) -> Tensor:
    """The (B, num_classes, ...) mix of the labels' smoothed one-hot rows, in `weights`' dtype.

    Args:
        labels: (N, ...) class indices. One that equals `ignore_index` carries no mass.
        index: (B, k) source rows.
        weights: (B, k); it gets a gradient.
        boxes: as in `cutmix`, so that a label for each position follows the cut.
    """
    options = num_classes, smoothing, ignore_index
    if routing.needs_reference(weights):
        return reference.soft_labels(labels, index, weights, *options, boxes)
    run = _SoftLabels.apply if needs_grad(weights) else soft_labels_kernel
    return run(labels, index, weights, boxes, *options)


class _SoftLabels(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        labels: Tensor,
        index: Tensor,
        weights: Tensor,
        boxes: Tensor | None,
        *options: Any,
    ) -> Tensor:
        ctx.save_for_backward(labels, index, weights, boxes)
        ctx.options = options
        return soft_labels_kernel(labels, index, weights, boxes, *options)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        labels, index, weights, boxes = ctx.saved_tensors
        classes, smoothing, ignore_index = ctx.options
        if routing.backward_is_differentiated():
            (grad_weights,) = routing.reference_gradients(
                lambda weights: reference.soft_labels(
                    labels, index, weights, classes, smoothing, ignore_index, boxes
                ),
                grad,
                weights,
            )
        else:
            grad_weights = sum_positions(
                _backward(grad, labels, index, weights, boxes, smoothing, ignore_index)
            )
        return None, None, grad_weights, None, None, None, None


def sum_positions(grad_weights: Tensor) -> Tensor:
    """(B, k) from a kernel's (B, positions, k)."""
    return grad_weights.squeeze(1) if grad_weights.size(1) == 1 else grad_weights.sum(1)


def fake_grad_weights(like: Tensor, labels: Tensor, index: Tensor) -> Tensor:
    shape = index.size(0), math.prod(labels.shape[1:]), index.size(1)
    return like.new_empty(shape, dtype=accumulation_type(like.dtype))


def _fake_forward(
    labels: Tensor, index: Tensor, weights: Tensor, boxes: Tensor | None, classes: int, *_: Any
) -> Tensor:
    return empty_scores(weights, (index.size(0), classes, *labels.shape[1:]), classes_last=True)


def _fake_backward(grad: Tensor, labels: Tensor, index: Tensor, *_: Any) -> Tensor:
    return fake_grad_weights(grad, labels, index)


soft_labels_kernel = routing.kernel("_soft_labels", _fake_forward, main="weights")
_backward = routing.kernel("_soft_labels_backward", _fake_backward)
