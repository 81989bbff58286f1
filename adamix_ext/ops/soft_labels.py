from typing import Any

import torch
from torch import Tensor

from adamix_ext import reference
from adamix_ext.layout import accumulation_type
from adamix_ext.ops import routing


@routing.public_op(
    "soft_labels(Tensor labels, Tensor index, Tensor weights, SymInt num_classes, "
    "float smoothing=0.0, int ignore_index=-100) -> Tensor"
)
def soft_labels(
    labels: Tensor,
    index: Tensor,
    weights: Tensor,
    num_classes: int,
    smoothing: float = 0.0,
    ignore_index: int = -100,
) -> Tensor:
    """The (B, num_classes) mix of the labels' smoothed one-hot rows, in the dtype of `weights`.

    Args:
        labels: (N,) class indices. One that equals `ignore_index` carries no mass.
        index: (B, k) source rows.
        weights: (B, k); it gets a gradient.
    """
    run: Any = _forward
    if routing.transformed():
        run = reference.soft_labels
    elif routing.needs_grad(weights):
        run = _SoftLabels.apply
    return run(labels, index, weights, num_classes, smoothing, ignore_index)


class _SoftLabels(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, labels: Tensor, index: Tensor, weights: Tensor, *options: Any) -> Tensor:
        ctx.save_for_backward(labels, index, weights)
        ctx.options = options
        return _forward(labels, index, weights, *options)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        labels, index, weights = ctx.saved_tensors
        if routing.backward_is_differentiated():
            (grad_weights,) = routing.reference_gradients(
                lambda weights: reference.soft_labels(labels, index, weights, *ctx.options),
                grad,
                weights,
            )
        else:
            grad_weights = _backward(grad, labels, index, weights, *ctx.options[1:])
        return None, None, grad_weights, None, None, None


def _fake_forward(labels: Tensor, index: Tensor, weights: Tensor, classes: int, *_: Any) -> Tensor:
    return weights.new_empty(index.size(0), classes)


def _fake_backward(grad: Tensor, labels: Tensor, index: Tensor, *_: Any) -> Tensor:
    return grad.new_empty(index.shape, dtype=accumulation_type(grad.dtype))


_forward = routing.kernel("_soft_labels", _fake_forward, lead="weights")
_backward = routing.kernel("_soft_labels_backward", _fake_backward)
