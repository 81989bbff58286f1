from typing import Any

import torch
from torch import Tensor

from adamix_ext import reference
from adamix_ext.ops import routing
from adamix_ext.ops.mix_cross_entropy import fake_forward, fake_grad_logits
from adamix_ext.reference.checks import expect_choice
from adamix_ext.reference.soft_cross_entropy import REDUCTIONS
from adamix_ext.tracing import needs_grad


@routing.public_op(
    'soft_cross_entropy(Tensor logits, Tensor target, str reduction="mean") -> Tensor'
)
def soft_cross_entropy(logits: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
    """-Σ target · log softmax(logits) over axis 1. A class with no mass may have a logit of -inf.

    The loss is float32, or float64 for float64 logits.

    Args:
        logits: (B, C, ...); it gets a gradient.
        target: floating soft labels of the same shape; it gets a gradient.
        reduction: "mean" divides the sum by the targets' mass, so positions without any don't
            count. "row_mean" divides it by their number, as F.cross_entropy does. Or "sum", or
            "none", which gives (B, ...).
    """
    if routing.needs_reference(logits) or needs_grad(target):
        return reference.soft_cross_entropy(logits, target, reduction)
    expect_choice("reduction", reduction, REDUCTIONS)
    if needs_grad(logits):
        return _SoftCrossEntropy.apply(logits, target, REDUCTIONS.index(reduction))
    return _forward(logits, target, REDUCTIONS.index(reduction))[0]


class _SoftCrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, target: Tensor, reduction: int) -> Tensor:
        loss, stats = _forward(logits, target, reduction)
        ctx.save_for_backward(stats, logits, target)
        ctx.reduction = reduction
        return loss

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        stats, logits, target = ctx.saved_tensors
        if not routing.backward_is_differentiated():
            return _backward(grad, stats, logits, target, ctx.reduction), None, None
        (grad_logits,) = routing.reference_gradients(
            lambda z: reference.soft_cross_entropy(z, target, REDUCTIONS[ctx.reduction]),
            grad,
            logits,
        )
        return grad_logits, None, None


def _fake_backward(grad: Tensor, stats: Tensor, logits: Tensor, *_: Any) -> Tensor:
    return fake_grad_logits(logits)


_forward = routing.kernel("_soft_cross_entropy", fake_forward)
_backward = routing.kernel("_soft_cross_entropy_backward", _fake_backward, main="logits")
