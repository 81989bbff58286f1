"""timm's Mixup, mixup_target and SoftTargetCrossEntropy, on the kernels.

The draws from NumPy's global generator come in timm's order, so one seed gives timm's batches.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from adamix_ext import soft_cross_entropy
from adamix_ext.compat.errors import FailedAssertion
from adamix_ext.compat.host_plan import mix_by_one_draw, mixed_labels, suits_plain_ops, two_row_plan
from adamix_ext.nn import Plan
from adamix_ext.nn.loss import MixCrossEntropyLoss


class Mixup:
    """MixUp and CutMix of a batch with its flipped self, in place, as timm.data.Mixup."""

    _MODES: tuple[str, ...] = ("batch", "pair", "elem")

    def __init__(
        self,
        mixup_alpha: float = 1.0,
        cutmix_alpha: float = 0.0,
        cutmix_minmax: Sequence[float] | None = None,
        prob: float = 1.0,
        switch_prob: float = 0.5,
        mode: str = "batch",
        correct_lam: bool = True,
        label_smoothing: float = 0.1,
        num_classes: int = 1000,
        multi_label: bool = False,
    ) -> None:
        if cutmix_minmax is not None and len(cutmix_minmax) != 2:
            raise FailedAssertion(f"adamix: cutmix_minmax must be (min, max), got {cutmix_minmax}")
        if mode not in self._MODES:
            raise ValueError(f"adamix: mode must be one of {', '.join(self._MODES)}, got {mode!r}")
        self.mixup_alpha, self.cutmix_minmax = mixup_alpha, cutmix_minmax
        self.cutmix_alpha = cutmix_alpha if cutmix_minmax is None else 1.0
        self.mix_prob, self.switch_prob, self.mode = prob, switch_prob, mode
        self.correct_lam, self.label_smoothing = correct_lam, label_smoothing
        self.num_classes, self.multi_label = num_classes, multi_label
        self.mixup_enabled = True

    def __call__(self, x: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        rows = x.shape[0]
        partners = np.arange(rows - 1, -1, -1)
        own, blend, boxes = (
            self._draw_batch(x.shape) if self.mode == "batch" else self._draw_rows(x.shape)
        )
        # The targets go first: if they are refused, x is still whole.
        plan = two_row_plan(partners, own, target.device)
        target = _mix_target(plan, target, self.num_classes, self.label_smoothing, self.multi_label)
        if rows <= 1 or (isinstance(own, float) and own == 1):
            return x, target
        if isinstance(own, float) and suits_plain_ops(x):
            return mix_by_one_draw(x, partners, own, boxes, inplace=True), target
        if boxes is not None or x.device != target.device:
            plan = two_row_plan(partners, blend, x.device, boxes, x.shape)
        return plan.apply(x, inplace=True), target

    def _alphas(self) -> list[float]:
        """CutMix's, and then MixUp's, as far as they are in use."""
        if alphas := [alpha for alpha in (self.cutmix_alpha, self.mixup_alpha) if alpha > 0]:
            return alphas
        raise FailedAssertion(
            "adamix: One of mixup_alpha > 0., cutmix_alpha > 0., cutmix_minmax not None "
            "should be true"
        )

    def _draw_batch(self, shape: Sequence[int]) -> tuple[Any, Any, Any]:
        """λ, the λ to blend the images by, and any box.

        An uncorrected λ is below 1 even where the box is empty, and must not blend there.
        """
        if not self.mixup_enabled or np.random.rand() >= self.mix_prob:
            return 1.0, 1.0, None
        alphas = self._alphas()
        cut = np.random.rand() < self.switch_prob if len(alphas) == 2 else self.cutmix_alpha > 0
        alpha = alphas[0 if cut else -1]
        own = float(np.random.beta(alpha, alpha))
        if not cut or own == 1:
            return own, own, None
        box, own = self._draw_box(shape, own)
        return float(own), 1.0, box

    def _draw_rows(self, shape: Sequence[int]) -> tuple[Any, Any, Any]:
        """The same, for each row."""
        if not self.mixup_enabled:
            return 1.0, 1.0, None
        rows, alphas = shape[0], self._alphas()
        count = rows if self.mode == "elem" else rows // 2
        if len(alphas) == 2:
            cut = np.random.rand(count) < self.switch_prob
        else:
            cut = np.full(count, self.cutmix_alpha > 0)
        drawn = [np.random.beta(alpha, alpha, count) for alpha in alphas]
        own = np.where(cut, drawn[0], drawn[-1]).astype(np.float32)
        own[np.random.rand(count) >= self.mix_prob] = 1
        blend, boxes, cut_rows = own.copy(), None, np.flatnonzero(cut & (own != 1))
        if len(cut_rows):
            boxes, blend[cut_rows] = np.zeros((count, 4), np.int32), 1
        for i in cut_rows:
            boxes[i], own[i] = self._draw_box(shape, own[i])  # type: ignore[index]
        if self.mode == "elem":
            return own, blend, boxes
        boxes = None if boxes is None else _mirror(boxes, rows, 0)
        return _mirror(own, rows, 1), _mirror(blend, rows, 1), boxes

    def _draw_box(self, shape: Sequence[int], own: Any) -> tuple[tuple[int, ...], float]:
        """A box for the share 1 - `own`, and the λ that goes with it."""
        if len(shape) < 3:
            raise ValueError(f"adamix: CutMix needs x of shape (B, ..., H, W), got {tuple(shape)}")
        sizes, draw = shape[-2:], np.random.randint
        if self.cutmix_minmax is None:
            side = np.sqrt(1 - own)
            spans = [int(size * side) for size in sizes]
            starts = [draw(size) - span // 2 for size, span in zip(sizes, spans, strict=True)]
        else:
            least, most = self.cutmix_minmax
            spans = [draw(int(size * least), int(size * most)) for size in sizes]
            starts = [draw(size - span + 1) for size, span in zip(sizes, spans, strict=True)]
        top, left = max(starts[0], 0), max(starts[1], 0)
        bottom, right = min(starts[0] + spans[0], sizes[0]), min(starts[1] + spans[1], sizes[1])
        if self.correct_lam or self.cutmix_minmax is not None:
            own = 1 - (bottom - top) * (right - left) / math.prod(sizes)
        return (top, left, bottom, right), own


def _mirror(half: np.ndarray, rows: int, middle: int) -> np.ndarray:
    """Gives both rows of a pair one draw. The middle row of an odd batch stays as it is."""
    return np.concatenate(
        (half, np.full((rows % 2, *half.shape[1:]), middle, half.dtype), half[::-1])
    )


def _mix_target(
    plan: Plan, target: Tensor, classes: int, smoothing: float, multi_label: bool
) -> Tensor:
    if multi_label:
        if target.dim() != 2 or target.size(1) != classes:
            raise ValueError(
                "adamix: Multi-label mixup expects dense targets shaped (batch, num_classes), "
                f"here (B, {classes}), got {tuple(target.shape)}"
            )
        return plan.apply(target.float()).mul_(1 - smoothing).add_(smoothing / 2)
    if target.is_floating_point() and target.shape[1:] in ((), (1,)):
        if not torch.equal(target, target.trunc()):
            raise ValueError(
                "adamix: target must hold class indices, got fractions. "
                "adamix_ext.nn.MixUp mixes real-valued targets"
            )
        target = target.long()
    return mixed_labels(plan, target, classes, smoothing).float()


def mixup_target(
    target: Tensor,
    num_classes: int,
    lam: float | Tensor = 1.0,
    smoothing: float = 0.0,
    multi_label: bool = False,
) -> Tensor:
    """The soft labels of `target` mixed with its flipped self; `lam` is a number or (B, 1)."""
    plan = two_row_plan(
        np.arange(len(target) - 1, -1, -1), 1.0 if isinstance(lam, Tensor) else lam, target.device
    )
    if isinstance(lam, Tensor):
        own = lam.float().to(target.device).reshape(-1, 1).expand(len(target), 1)
        plan = plan.replace(weights=torch.cat((own, 1 - own), 1))
    return _mix_target(plan, target, num_classes, smoothing, multi_label)


class SoftTargetCrossEntropy(nn.Module):
    """The mean cross-entropy of logits (..., C) against soft labels, or against class indices."""

    def forward(self, x: Tensor, target: Tensor) -> Tensor:
        logits = x.reshape(-1, x.size(-1))
        if target.shape == x.shape[:-1] and not target.is_floating_point():
            return MixCrossEntropyLoss()(logits, target.flatten())
        if target.dim() < min(x.dim(), 2):
            raise ValueError(
                f"adamix: target must have shape {tuple(x.shape)}, got {tuple(target.shape)}"
            )
        mass = target if target.is_floating_point() else target.float()
        return soft_cross_entropy(logits, mass.expand_as(x).reshape_as(logits), "row_mean")
