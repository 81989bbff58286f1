import torch
from torch import Tensor

from adamix_ext.layout import accumulation_type
from adamix_ext.reference import checks

# As in csrc/common/mix_cross_entropy.h.
REDUCTIONS = "none", "mean", "sum", "row_mean"


def soft_cross_entropy(logits: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
    checks.expect_choice("reduction", reduction, REDUCTIONS)
    expect_logits(logits)
    checks.expect_dtype("target", target, checks.FLOATING)
    checks.expect_one_device({"logits": logits, "target": target}.items())
    checks.expect_shape("target", target, logits.shape)
    mass = target.to(accumulation_type(logits.dtype))
    # A row with no mass at all may have any logits, as padding does.
    idle = (mass == 0).all(1, keepdim=True) & ~logits.amax(1, keepdim=True).isfinite()
    log_p = logits.to(mass.dtype).masked_fill(idle, 0).log_softmax(1)
    losses = -(mass * log_p.masked_fill((mass == 0) & ~log_p.isfinite(), 0)).sum(1)
    if reduction == "none":
        return losses
    if reduction == "mean":
        return divided(losses.sum(), mass.sum())
    return losses.sum() / (1 if reduction == "sum" else max(losses.numel(), 1))


def expect_logits(logits: Tensor) -> None:
    checks.expect_dtype("logits", logits, checks.FLOATING)
    if logits.dim() < 2 or logits.size(1) < 1:
        shape = tuple(logits.shape)
        checks.fail(f"logits must have shape (B, C, ...) with at least one class, got {shape}")


def divided(total: Tensor, count: Tensor) -> Tensor:
    """0 where `count` is."""
    return torch.where(count == 0, 0, total / torch.where(count == 0, 1, count))
