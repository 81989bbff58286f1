import torch
import torch.nn.functional as F
from torch import Tensor

from adamix_ext.layout import accumulation_type
from adamix_ext.reference import checks
from adamix_ext.reference.cutmix import terms
from adamix_ext.reference.mix_cross_entropy import expect_labelled_logits
from adamix_ext.reference.soft_cross_entropy import divided
from adamix_ext.reference.soft_labels import class_masses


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
    expect_labelled_logits(
        logits, labels, index, weights, smoothing, ignore_index, reduction, boxes
    )
    classes, dtype = logits.size(1), accumulation_type(logits.dtype)
    if pos_weight is not None:
        checks.expect_one_device({"logits": logits, "pos_weight": pos_weight}.items())
        checks.expect_dtype("pos_weight", pos_weight, checks.FLOATING)
        checks.expect_shape("pos_weight", pos_weight, (classes,))
    weights = weights.to(dtype)
    sources, shares = terms(labels.long(), index, weights, boxes)
    mass = torch.where(sources != ignore_index, shares, 0).sum(1, keepdim=True)
    soft = class_masses(labels, index, weights, boxes, classes, smoothing, ignore_index)
    positive = soft
    if pos_weight is not None:
        positive = soft * pos_weight.to(soft.dtype)[(..., *[None] * (soft.dim() - 2))]
    # What has no mass may have any logits, as padding does; and a class that has none, -inf.
    z = logits.to(soft.dtype)
    z = z.masked_fill(~z.isfinite() & (mass == 0), 0)
    to_positive = F.logsigmoid(z.masked_fill(z.isneginf() & (positive == 0), 0))
    losses = -((mass - soft) * F.logsigmoid(-z) + positive * to_positive)
    if reduction == "none":
        return losses.contiguous()
    return losses.sum() if reduction == "sum" else divided(losses.sum(), mass.expand_as(z).sum())
