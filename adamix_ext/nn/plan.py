import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from adamix_ext import cutmix, mix, soft_labels
from adamix_ext.nn.batch import Leaf
from adamix_ext.nn.checks import expect_rows
from adamix_ext.nn.roles import Role, Where, target_role
from adamix_ext.reference.cutmix import terms


class Plan(NamedTuple):
    """One draw of a mix, which any number of inputs, targets and losses can share."""

    index: Tensor  # type: ignore[assignment]  # (B, k); hides tuple.index
    weights: Tensor  # (B, k)
    boxes: Tensor | None = None  # (B, 2 · cut_axes), for CutMix: the starts, then the ends
    size: tuple[int, ...] | None = None  # of the axes that the boxes lie in

    @classmethod
    def identity(cls, rows: int, device: torch.device) -> "Plan":
        index = torch.arange(rows, device=device).unsqueeze(1)
        return cls(index, torch.ones(rows, 1, device=device, dtype=torch.float32))

    def to(self, device: torch.device) -> "Plan":
        if device == self.index.device:
            return self
        boxes = None if self.boxes is None else self.boxes.to(device)
        return Plan(self.index.to(device), self.weights.to(device), boxes, self.size)

    def apply(self, x: Tensor, inplace: bool = False, *, scale_boxes: bool = False) -> Tensor:
        """Mixes `x`: by the boxes where its last axes have their size, else by the weights.

        Args:
            scale_boxes: cut a map of another resolution too, by the boxes of `scaled_to(x)`.
        """
        expect_rows(x, self.index.size(0))
        out = x if inplace else None
        index, weights, boxes, _ = self.scaled_to(x) if scale_boxes else self._fitted(x)
        if boxes is None:
            return mix(x, index, weights, out=out)
        return cutmix(x, index, weights, boxes, out=out)

    def scaled_to(self, x: Tensor) -> "Plan":
        """This plan for the last axes of `x`. The weights follow the boxes' new, rounded shares."""
        fitted = self._fitted(x)
        if self.boxes is None or self.size is None or fitted.boxes is not None:
            return fitted
        # An axis of length 1 was never really cut, so `x` need not have it.
        boxes, old = self._without_unit_axes()
        if x.dim() <= len(old):
            raise ValueError(
                f"adamix: shape {tuple(x.shape)} has too few axes to follow a cut of {self.size}. "
                "For a label at each frame, cut time alone, with cut_axes=1"
            )
        new = tuple(x.shape[-len(old) :])
        edges = boxes.long().unflatten(1, (2, -1)).unbind(2)
        scaled = torch.stack(
            [(edge * n + o // 2) // o for edge, n, o in zip(edges, new, old, strict=True)], 2
        )
        share = (scaled[:, 1] - scaled[:, 0]).clamp(min=0).prod(1) / math.prod(new)
        cut = (boxes[:, len(old) :] > boxes[:, : len(old)]).all(1, keepdim=True)
        weights = torch.where(cut, torch.stack((1 - share, share), 1), self.weights)
        return Plan(self.index, weights, scaled.flatten(1), new)

    def for_labels(self, labels: Tensor) -> "Plan":
        """This plan for class ids (B, ...): one for a sample, or one at each position."""
        return Plan(self.index, self.weights) if labels.dim() == 1 else self.scaled_to(labels)

    def targets(
        self,
        y: Tensor,
        num_classes: int | None = None,
        smoothing: float = 0.0,
        ignore_index: int = -100,
        *,
        role: Role | None = None,
    ) -> Tensor:
        """Mixes one tensor of targets, as `MixUp` does."""
        from adamix_ext.nn.mixing import mix_leaf  # which is written in terms of this class

        where = Where("y")
        expect_rows(y, self.index.size(0), where)
        decided = role or target_role(y, where, num_classes, None)
        leaf = Leaf(y, where, decided, role is not None, num_classes)
        return mix_leaf(leaf, self, None, smoothing, ignore_index)

    def soft_labels(
        self, labels: Tensor, num_classes: int, smoothing: float = 0.0, ignore_index: int = -100
    ) -> Tensor:
        """(B, num_classes, ...) from integer class ids (B, ...)."""
        expect_rows(labels, self.index.size(0))
        index, weights, boxes, _ = self.for_labels(labels)
        options = num_classes, smoothing, ignore_index
        return soft_labels(as_ids(labels), index, weights, *options, boxes)

    def union(self, x: Tensor) -> Tensor:
        """The maximum over the sources that have weight."""
        sources, shares = self._terms(x)
        return torch.where(shares > 0, sources, _heaviest(sources, shares)).amax(1)

    def dominant(self, x: Tensor) -> Tensor:
        """The value of the heaviest source."""
        return _heaviest(*self._terms(x)).squeeze(1)

    def cuts(self, x: Tensor) -> bool:
        """Whether `apply` cuts `x` by the boxes."""
        return self._fitted(x).boxes is not None

    def _terms(self, x: Tensor) -> tuple[Tensor, Tensor]:
        expect_rows(x, self.index.size(0))
        index, weights, boxes, _ = self._fitted(x)
        return terms(x, index, weights.detach(), boxes)

    def _fitted(self, x: Tensor) -> "Plan":
        """With boxes that fit the last axes of `x`, or with none."""
        if self.boxes is None or self.size is None or _ends_in(x, self.size):
            return self
        if 1 in self.size:
            boxes, size = self._without_unit_axes()
            if _ends_in(x, size):
                return Plan(self.index, self.weights, boxes, size)
        return Plan(self.index, self.weights)

    def _without_unit_axes(self) -> tuple[Tensor, tuple[int, ...]]:
        """Leading ones alone, so that the rest are still the last axes."""
        assert self.boxes is not None
        assert self.size is not None
        first = 0
        while first < len(self.size) - 1 and self.size[first] == 1:
            first += 1
        corners = self.boxes.unflatten(1, (2, -1))
        return corners[..., first:].flatten(1), self.size[first:]


def as_ids(labels: Tensor) -> Tensor:
    """Whole numbers of any dtype, in one that the kernels take."""
    return labels if labels.dtype in (torch.int64, torch.int32) else labels.int()


def _ends_in(x: Tensor, size: Sequence[int]) -> bool:
    return x.dim() > len(size) and tuple(x.shape[-len(size) :]) == tuple(size)


def _heaviest(sources: Tensor, shares: Tensor) -> Tensor:
    return sources.gather(1, shares.argmax(1, keepdim=True).expand_as(sources[:, :1]))
