"""The losses and the accuracy of mixed batches."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from adamix_ext.layout import accumulation_type
from adamix_ext.nn import checks, tv_types
from adamix_ext.nn.plan import Plan, as_ids
from adamix_ext.ops.mix_binary_cross_entropy import mix_binary_cross_entropy
from adamix_ext.ops.mix_cross_entropy import mix_cross_entropy
from adamix_ext.ops.soft_cross_entropy import soft_cross_entropy


class _MixLoss(nn.Module):
    def __init__(self, smoothing: float, ignore_index: int, reduction: str) -> None:
        super().__init__()
        if reduction not in ("mean", "sum", "none"):
            raise ValueError(f"adamix: reduction must be mean, sum or none, got {reduction!r}")
        if not 0 <= smoothing <= 1:
            raise ValueError(f"adamix: smoothing must lie in [0, 1], got {smoothing}")
        self.smoothing, self.ignore_index, self.reduction = smoothing, ignore_index, reduction


class MixCrossEntropyLoss(_MixLoss):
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
        super().__init__(smoothing, ignore_index, reduction)
        self.register_buffer("weight", weight)

    def forward(
        self,
        logits: Tensor,
        target: Tensor,
        plan: Plan | None = None,
        *,
        partner: Tensor | None = None,
    ) -> Tensor:
        """`partner` holds the second batch's targets, for a plan that was drawn with one."""
        options = self.weight, self.smoothing, self.ignore_index, self.reduction
        return cross_entropy(logits, target, plan, *options, partner)


class MixBinaryCrossEntropyLoss(_MixLoss):
    """Binary cross-entropy of logits (B, C, ...) against class indices or tags, mixed by any plan.

    With indices, the soft labels are never built, and smoothing spreads over the classes. Targets
    that are shaped as the logits are independent tags, which are smoothed towards ½.

    Args:
        pos_weight: (C,) the weight of each class's positive part.
    """

    pos_weight: Tensor | None

    def __init__(
        self,
        pos_weight: Tensor | None = None,
        *,
        smoothing: float = 0.0,
        ignore_index: int = -100,
        reduction: str = "mean",
    ) -> None:
        super().__init__(smoothing, ignore_index, reduction)
        self.register_buffer("pos_weight", pos_weight)

    def forward(
        self,
        logits: Tensor,
        target: Tensor,
        plan: Plan | None = None,
        *,
        partner: Tensor | None = None,
    ) -> Tensor:
        """`partner` holds the second batch's targets, for a plan that was drawn with one."""
        scores = logits[:, None] if logits.dim() == 1 else logits
        has_one_logit = scores.dim() > 1 and scores.size(1) == 1
        if has_one_logit and target.shape[1:] == scores.shape[2:] and target.dim() < scores.dim():
            target, partner = target[:, None], None if partner is None else partner[:, None]
        if (labelled := _labelled(scores, target, plan, partner, self.ignore_index)) is None:
            loss = self._of_tags(scores, target, plan, partner)
            return loss[:, 0] if logits.dim() == 1 and self.reduction == "none" else loss
        ids, plan = labelled
        options = self.smoothing, self.ignore_index, self.reduction, self.pos_weight
        return mix_binary_cross_entropy(logits, ids, plan.index, plan.weights, *options, plan.boxes)

    def _of_tags(
        self, logits: Tensor, tags: Tensor, plan: Plan | None, partner: Tensor | None
    ) -> Tensor:
        soft = _mixed(tags, plan, partner, accumulation_type(logits.dtype))
        if soft.shape != logits.shape:
            raise ValueError(
                f"adamix: the tags must have shape {tuple(logits.shape)}, got {tuple(soft.shape)}"
            )
        for given in (tags,) if partner is None else (tags, partner):
            checks.expect_unit_range(given.to(soft.dtype), "tags must lie in [0, 1]")
        if self.smoothing:
            soft = soft * (1 - self.smoothing) + self.smoothing / 2
        weight = self.pos_weight
        if weight is not None:
            weight = weight.to(soft.dtype)[(..., *[None] * (soft.dim() - 2))]
        return F.binary_cross_entropy_with_logits(
            logits.to(soft.dtype), soft, reduction=self.reduction, pos_weight=weight
        )


def cross_entropy(
    logits: Tensor,
    target: Tensor,
    plan: Plan | None,
    weight: Tensor | None,
    smoothing: float,
    ignore_index: int,
    reduction: str = "mean",
    partner: Tensor | None = None,
) -> Tensor:
    if logits.dim() > 1 and logits.size(1) == 1:
        raise ValueError(
            "adamix: the cross-entropy of one logit is always 0. For a binary label, use "
            "MixBinaryCrossEntropyLoss"
        )
    if (labelled := _labelled(logits, target, plan, partner, ignore_index)) is not None:
        ids, plan = labelled
        options = smoothing, ignore_index, reduction, weight
        return mix_cross_entropy(logits, ids, plan.index, plan.weights, *options, plan.boxes)
    soft = _mixed(target, plan, partner, accumulation_type(logits.dtype))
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


def _labelled(
    logits: Tensor, target: Tensor, plan: Plan | None, partner: Tensor | None, ignore_index: int
) -> tuple[Tensor, Plan] | None:
    """The class indices of all sources, and the plan for them; or None for soft labels."""
    if partner is not None and plan is None:
        raise ValueError("adamix: partner needs the plan that was drawn with it")
    # Windows may give a label map another size.
    sides = target.shape[1:]
    if plan is not None and plan.windows is not None and min(target.dim(), logits.dim() - 1) > 2:
        sides = torch.Size((*sides[:-2], *(plan.scaled_to(target).out_size or ())))
    if logits.dim() > 1 and sides == logits.shape[1:]:
        return None
    if logits.dim() > 1 and target.dim() > 0 and not target.is_floating_point():
        ids = tv_types.plain(target)
        if plan is not None and (plan.has_partner or partner is not None):
            ids = plan.sources(ids, partner)
        ids = as_ids(ids.squeeze(1) if ids.dim() == logits.dim() else ids)
        if sides[target.dim() - ids.dim() :] == logits.shape[2:]:
            return _with_plan(ids, plan, ignore_index)
    raise ValueError(
        "adamix: logits must be (B, C, ...), and target integer indices (B, ...) or soft labels "
        f"(B, C, ...), got {tuple(logits.shape)}, and {target.dtype} of shape {tuple(target.shape)}"
    )


def _with_plan(ids: Tensor, plan: Plan | None, ignore_index: int) -> tuple[Tensor, Plan]:
    """For the kernels, which know no masks or windows: label maps follow those as ids."""
    if plan is not None:
        plan = plan.for_labels(ids)
        if plan.shows_one_source:
            ids = plan.shown_ids(ids, ignore_index)
        elif plan.masks is None:
            return ids, plan
        else:
            raise ValueError(
                "adamix: under floating masks, a position has several labels. Pass "
                "plan.soft_labels(y, num_classes) with no plan, or make the masks boolean"
            )
    return ids, Plan.identity(ids.size(0), ids.device)


def _mixed(soft: Tensor, plan: Plan | None, partner: Tensor | None, dtype: torch.dtype) -> Tensor:
    """Soft labels follow a cut as class indices do, so their classes' axis is never cut."""
    soft = tv_types.plain(soft).to(dtype)
    if plan is None:
        return soft
    partner = None if partner is None else partner.to(dtype)
    return plan.for_labels(soft[:, 0]).for_targets().apply(soft, partner=partner)


@torch.no_grad()
def mixed_accuracy(
    logits: Tensor,
    target: Tensor,
    plan: Plan | None = None,
    ignore_index: int = -100,
    *,
    partner: Tensor | None = None,
) -> Tensor:
    """The share of the targets' mass that lies on the predicted classes, for logits (B, C, ...)."""
    labelled = _labelled(logits, target, plan, partner, ignore_index)
    if logits.size(1) == 1:
        raise ValueError("adamix: one logit always predicts class 0; compare it with 0 instead")
    predicted = logits.argmax(1, keepdim=True)
    if labelled is None:
        mass = _mixed(target, plan, partner, torch.float32)
        right = mass.gather(1, predicted)
    else:
        ids, plan = labelled
        labels, shares = plan.terms(ids)
        mass = shares * (labels != ignore_index)
        right = mass * (labels == predicted)
    return right.sum() / mass.sum().clamp(min=torch.finfo(mass.dtype).tiny)
