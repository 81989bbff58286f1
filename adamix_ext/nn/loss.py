"""The loss and the accuracy of mixed batches."""

import torch
from torch import Tensor, nn

from adamix_ext import mix_cross_entropy, soft_cross_entropy
from adamix_ext.layout import accumulation_type
from adamix_ext.nn.plan import Plan, as_ids
from adamix_ext.reference.cutmix import terms


class MixCrossEntropyLoss(nn.Module):
    """Cross-entropy of logits (B, C, ...) against class indices or soft labels, mixed by any plan.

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
        options = self.weight, self.smoothing, self.ignore_index, self.reduction
        return cross_entropy(logits, target, plan, *options)


def cross_entropy(
    logits: Tensor,
    target: Tensor,
    plan: Plan | None,
    weight: Tensor | None,
    smoothing: float,
    ignore_index: int,
    reduction: str = "mean",
) -> Tensor:
    if logits.dim() > 1 and logits.size(1) == 1:
        raise ValueError(
            "adamix: the cross-entropy of one logit is always 0. For a binary label, use "
            "F.binary_cross_entropy_with_logits"
        )
    if (ids := _as_indices(logits, target)) is not None:
        index, weights, boxes, _ = _plan_for(ids, plan)
        options = smoothing, ignore_index, reduction, weight
        return mix_cross_entropy(logits, ids, index, weights, *options, boxes)
    soft = _mixed(target.to(accumulation_type(logits.dtype)), plan)
    smoothed = soft
    if smoothing:
        smoothed = torch.lerp(soft, soft.mean(1, keepdim=True), smoothing)
    if weight is None:
        return soft_cross_entropy(logits, smoothed, reduction)
    weight = weight[(..., *[None] * (logits.dim() - 2))]
    if reduction != "mean" or not smoothing:
        return soft_cross_entropy(logits, smoothed * weight, reduction)
    count = (soft * weight).sum()
    return soft_cross_entropy(logits, smoothed * weight, "sum") / count.masked_fill(count == 0, 1)


def _as_indices(logits: Tensor, target: Tensor) -> Tensor | None:
    """`target` as class indices (B, ...), or None if it holds soft labels."""
    if logits.dim() > 1 and target.shape[1:] == logits.shape[1:]:
        return None
    if logits.dim() > 1 and target.dim() > 0 and not target.is_floating_point():
        ids = target.squeeze(1) if target.dim() == logits.dim() else target
        if ids.shape[1:] == logits.shape[2:]:
            return as_ids(ids)
    raise ValueError(
        "adamix: logits must be (B, C, ...), and target integer indices (B, ...) or soft labels "
        f"(B, C, ...), got {tuple(logits.shape)}, and {target.dtype} of shape {tuple(target.shape)}"
    )


def _plan_for(ids: Tensor, plan: Plan | None) -> Plan:
    return Plan.identity(ids.size(0), ids.device) if plan is None else plan.for_labels(ids)


def _mixed(soft: Tensor, plan: Plan | None) -> Tensor:
    """Soft labels follow a cut as class indices do, so their classes' axis is never cut."""
    return soft if plan is None else plan.for_labels(soft[:, 0]).apply(soft)


@torch.no_grad()
def mixed_accuracy(
    logits: Tensor, target: Tensor, plan: Plan | None = None, ignore_index: int = -100
) -> Tensor:
    """The share of the targets' mass that lies on the predicted classes, for logits (B, C, ...)."""
    ids = _as_indices(logits, target)
    if logits.size(1) == 1:
        raise ValueError("adamix: one logit always predicts class 0; compare it with 0 instead")
    predicted = logits.argmax(1, keepdim=True)
    if ids is None:
        mass = _mixed(target.float(), plan)
        right = mass.gather(1, predicted)
    else:
        index, weights, boxes, _ = _plan_for(ids, plan)
        labels, shares = terms(ids, index, weights, boxes)
        mass = shares * (labels != ignore_index)
        right = mass * (labels == predicted)
    return right.sum() / mass.sum().clamp(min=torch.finfo(mass.dtype).tiny)
