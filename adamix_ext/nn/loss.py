"""The loss and the accuracy of mixed batches."""

import torch
from torch import Tensor, nn

from adamix_ext import mix_cross_entropy
from adamix_ext.layout import accumulation_type
from adamix_ext.nn.plan import Plan


class MixCrossEntropyLoss(nn.Module):
    """Cross-entropy of logits (B, C) against class indices or soft labels, mixed by any plan.

    With indices and a plan, the soft labels are never built. "mean" divides by the weighted mass
    of the targets, so ignored labels don't count.
    """

    weight: Tensor | None

    def __init__(
        self,
        weight: Tensor | None = None,
        *,
        smoothing: float = 0.0,
        ignore_index: int = -100,
        reduction: str = "mean",
    ) -> None:
        super().__init__()
        if reduction not in ("mean", "sum", "none"):
            raise ValueError(f"adamix: reduction must be mean, sum or none, got {reduction!r}")
        self.register_buffer("weight", weight)
        self.smoothing, self.ignore_index, self.reduction = smoothing, ignore_index, reduction

    def forward(self, logits: Tensor, target: Tensor, plan: Plan | None = None) -> Tensor:
        if holds_indices(logits, target):
            index, weights, *_ = plan or Plan.identity(target.size(0), target.device)
            options = self.smoothing, self.ignore_index, self.reduction, self.weight
            return mix_cross_entropy(logits, target, index, weights, *options)
        soft = target.to(accumulation_type(logits.dtype))
        soft = soft if plan is None else plan.apply(soft)
        mass = soft if self.weight is None else soft * self.weight
        count = mass.sum()
        if self.smoothing:
            floor = soft.mean(1, keepdim=True) * self.smoothing
            mass = mass * (1 - self.smoothing) + (
                floor if self.weight is None else floor * self.weight
            )
        if self.reduction != "mean":
            return soft_cross_entropy(logits, mass, self.reduction)
        return soft_cross_entropy(logits, mass, "sum", count.masked_fill(count == 0, 1))


def soft_cross_entropy(
    logits: Tensor, mass: Tensor, reduction: str, divisor: float | Tensor = 1.0
) -> Tensor:
    """-Σ mass · log p / divisor for each row, in the fused kernel.

    A fully smoothed label of weight C is 1 on every class, which `mass` then weights.
    """
    rows, classes = logits.shape
    zeros = torch.zeros(rows, 1, dtype=torch.int32, device=logits.device)
    weights = logits.new_full((rows, 1), classes, dtype=accumulation_type(logits.dtype)).div_(
        divisor
    )
    return mix_cross_entropy(logits, zeros[:, 0], zeros, weights, 1.0, -100, reduction, mass)


def holds_indices(logits: Tensor, target: Tensor) -> bool:
    if logits.dim() == 2 and target.dim() == 1 and not target.is_floating_point():
        return True
    if logits.dim() != 2 or target.shape != logits.shape:
        raise ValueError(
            "adamix: logits must be (B, C), and target integer indices (B,) or soft labels (B, C), "
            f"got {tuple(logits.shape)}, and {target.dtype} of shape {tuple(target.shape)}"
        )
    return False


@torch.no_grad()
def mixed_accuracy(
    logits: Tensor, target: Tensor, plan: Plan | None = None, ignore_index: int = -100
) -> Tensor:
    """The share of the targets' mass that lies on the predicted classes."""
    indices = holds_indices(logits, target)
    predicted = logits.argmax(1, keepdim=True)
    if indices:
        index, weights, *_ = plan or Plan.identity(target.size(0), target.device)
        labels = target[index]
        mass = weights * (labels != ignore_index)
        right = mass * (labels == predicted)
    else:
        mass = target.float() if plan is None else plan.apply(target.float())
        right = mass.gather(1, predicted)
    return right.sum() / mass.sum().clamp(min=torch.finfo(mass.dtype).tiny)
