from torch import Tensor

from adamix_ext.layout import accumulation_type
from adamix_ext.reference import checks
from adamix_ext.reference.soft_cross_entropy import (
    REDUCTIONS,
    divided,
    expect_logits,
    soft_cross_entropy,
)
from adamix_ext.reference.soft_labels import class_masses, expect_targets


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
    expect_labelled_logits(
        logits, labels, index, weights, smoothing, ignore_index, reduction, boxes
    )
    classes = logits.size(1)
    if class_weight is not None:
        checks.expect_one_device({"logits": logits, "class_weight": class_weight}.items())
        checks.expect_dtype("class_weight", class_weight, checks.FLOATING)
        shape = logits.shape[:2] if class_weight.dim() == 2 else (classes,)
        checks.expect_shape("class_weight", class_weight, shape)
    weights = weights.to(accumulation_type(logits.dtype))

    def mass(smoothing: float) -> Tensor:
        soft = class_masses(labels, index, weights, boxes, classes, smoothing, ignore_index)
        if class_weight is None:
            return soft
        return soft * class_weight.to(soft.dtype)[(..., *[None] * (labels.dim() - 1))]

    if reduction != "mean" or not smoothing:
        return soft_cross_entropy(logits, mass(smoothing), reduction)
    return divided(soft_cross_entropy(logits, mass(smoothing), "sum"), mass(0).sum())


def expect_labelled_logits(
    logits: Tensor,
    labels: Tensor,
    index: Tensor,
    weights: Tensor,
    smoothing: float,
    ignore_index: int,
    reduction: str,
    boxes: Tensor | None,
) -> None:
    checks.expect_choice("reduction", reduction, REDUCTIONS[:3])
    expect_logits(logits)
    checks.expect_one_device({"logits": logits, "labels": labels}.items())
    expect_targets(labels, index, weights, boxes, logits.size(1), smoothing, ignore_index)
    checks.expect_shape("logits", logits, (index.size(0), logits.size(1), *labels.shape[1:]))
