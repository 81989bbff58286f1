import torch
from torch import Tensor

from adamix_ext.layout import accumulation_type, to_channels_last
from adamix_ext.reference import checks
from adamix_ext.reference.cutmix import expect_boxes, terms
from adamix_ext.reference.mix import expect_plan


def soft_labels(
    labels: Tensor,
    index: Tensor,
    weights: Tensor,
    num_classes: int,
    smoothing: float = 0.0,
    ignore_index: int = -100,
    boxes: Tensor | None = None,
) -> Tensor:
    expect_targets(labels, index, weights, boxes, num_classes, smoothing, ignore_index)
    return class_masses(labels, index, weights, boxes, num_classes, smoothing, ignore_index)


def expect_targets(
    labels: Tensor,
    index: Tensor,
    weights: Tensor,
    boxes: Tensor | None,
    classes: int,
    smoothing: float,
    ignore_index: int,
) -> None:
    checks.expect_dtype("labels", labels, checks.INTEGER)
    checks.expect_axes("labels", labels, "N", "...")
    if classes < 1:
        checks.fail(f"num_classes must be at least 1, got {classes}")
    checks.expect_between("num_classes", classes, 1, 2**31 - 1, "[1, 2^31)")
    checks.expect_between("smoothing", smoothing, 0, 1)
    expect_plan("labels", labels, index, weights)
    if boxes is not None:
        expect_boxes("labels", labels, index, boxes)
    if checks.known_to_lie_below(labels, classes):
        return
    used = labels.index_select(0, index.flatten()).long()
    checks.expect_values(
        used,
        (used >= 0) & (used < classes) | (used == ignore_index),
        f"labels must lie in [0, {classes}) for {classes} classes, or be ignore_index "
        f"({ignore_index})",
    )


def class_masses(
    labels: Tensor,
    index: Tensor,
    weights: Tensor,
    boxes: Tensor | None,
    classes: int,
    smoothing: float,
    ignore_index: int,
) -> Tensor:
    exact = weights.to(accumulation_type(weights.dtype))
    sources, shares = terms(labels.long(), index, exact, boxes)
    kept = sources != ignore_index
    ids, shares = sources * kept, torch.where(kept, shares, 0)
    floor = shares.sum(1, keepdim=True) * (smoothing / classes)
    floor = floor.expand(-1, classes, *labels.shape[1:])
    return to_channels_last(floor.scatter_add(1, ids, (1 - smoothing) * shares).to(weights.dtype))
