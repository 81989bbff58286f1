import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import torch
from torch import Tensor

from adamix_ext.nn import geometry, tv_types
from adamix_ext.nn import masks as mask_geometry
from adamix_ext.nn.geometry import Axes, last_axes, sides
from adamix_ext.ops.cutmix import cutmix
from adamix_ext.ops.mix import mix
from adamix_ext.ops.soft_labels import soft_labels
from adamix_ext.reference.cutmix import terms
from adamix_ext.reference.mix import expect_masks


@dataclass(frozen=True, eq=False)
class Plan:
    """One draw of a mix, which any number of inputs, targets and losses can share."""

    index: Tensor  # (B, k): the sources of each row
    weights: Tensor  # (B, k): each source's share of its row
    boxes: Tensor | None = None  # (B, 2 · cut axes), for CutMix: the starts, then the ends
    size: tuple[int, ...] | None = None  # of the axes that the boxes lie in; for masks, of a row
    axes: Axes | None = None  # those axes, in the input; None for the last
    rank: int | None = None  # of that input
    has_partner: bool = False  # whether the sources from B on are those of a second batch
    masks: Tensor | None = None  # (B, k, ...): weights at each position, as `mix` takes them

    def __init__(
        self,
        index: Tensor,
        weights: Tensor,
        boxes: Tensor | None = None,
        size: tuple[int, ...] | None = None,
        axes: Axes | None = None,
        rank: int | None = None,
        has_partner: bool = False,
        masks: Tensor | None = None,
    ) -> None:
        # The generated method takes twice as long, as it also sets the defaults.
        object.__setattr__(self, "index", index)
        object.__setattr__(self, "weights", weights)
        if boxes is not None:
            object.__setattr__(self, "boxes", boxes)
            object.__setattr__(self, "size", size)
            object.__setattr__(self, "axes", axes)
            object.__setattr__(self, "rank", rank)
        elif masks is not None:
            object.__setattr__(self, "masks", masks)
            object.__setattr__(self, "size", size)
        if has_partner:
            object.__setattr__(self, "has_partner", True)

    @classmethod
    def identity(cls, rows: int, device: torch.device) -> "Plan":
        index = torch.arange(rows, device=device).unsqueeze(1)
        return cls(index, torch.ones(rows, 1, device=device, dtype=torch.float32))

    @classmethod
    def from_masks(cls, index: Tensor, masks: Tensor) -> "Plan":
        """With weights at each position, whose means become the shares of the labels.

        Args:
            masks: (B, k, ...), with a length for each further axis of the input that divides it.
                Floats, or booleans of which one is true at each position.
        """
        if masks.dim() < 3 or masks.shape[:2] != index.shape:
            raise ValueError(
                f"adamix: masks must have shape (B, k, ...) for an index (B, k), got "
                f"{tuple(masks.shape)} and {tuple(index.shape)}"
            )
        if not (masks.is_floating_point() or masks.dtype == torch.bool):
            raise ValueError(f"adamix: masks must be floating or boolean, got {masks.dtype}")
        return cls(index, mask_geometry.shares_of(masks), masks=masks)

    @property
    def is_blend(self) -> bool:
        """Whether every position of a row has the same weights."""
        return self.boxes is None and self.masks is None

    def drawn_for(self, x: Tensor) -> "Plan":
        """Knowing its input, a plan of masks can tell that input's maps from other tensors."""
        if self.masks is None or self.size is not None:
            return self
        expect_masks(x, self.index, self.masks)
        return self.replace(size=tuple(x.shape[1:]))

    def replace(self, **changes: Any) -> "Plan":
        return Plan(**{name: changes.get(name, getattr(self, name)) for name in _FIELDS})

    def to(self, device: torch.device | str, non_blocking: bool = False) -> "Plan":
        if device == self.index.device:
            return self
        return self._map(lambda tensor: tensor.to(device, non_blocking=non_blocking))

    def pin_memory(self) -> "Plan":
        return self._map(Tensor.pin_memory)

    def detach(self) -> "Plan":
        return self._map(Tensor.detach)

    def blend(self) -> "Plan":
        """With the same shares, and no boxes or masks."""
        if self.is_blend:
            return self
        return Plan(self.index, self.weights, has_partner=self.has_partner)

    def only_where(self, mixed: Tensor) -> "Plan":
        """The rows where `mixed` is false stay as they are. It is (B,), or one for all."""
        mixed = mixed.view(-1, 1)
        own_alone = torch.arange(self.index.size(1), device=mixed.device) == 0
        boxes = None if self.boxes is None else self.boxes * mixed
        masks = self.masks
        if masks is not None:
            axes = ..., *[None] * (masks.dim() - 2)
            masks = torch.where(mixed[axes], masks, own_alone[axes])
        weights = torch.where(mixed, self.weights, own_alone)
        return self.replace(weights=weights, boxes=boxes, masks=masks)

    def apply(
        self,
        x: Tensor,
        inplace: bool = False,
        *,
        scale_boxes: bool = False,
        partner: Tensor | None = None,
    ) -> Tensor:
        """Mixes `x`: by the boxes or masks where it is a map of the input, and else by the weights.

        Args:
            scale_boxes: cut `x` whatever its sides are, by the boxes of `scaled_to(x)`.
            partner: the same tensor of the second batch, for a plan that was drawn with one.
        """
        if type(x) is not Tensor and (kind := tv_types.kind_of(x)):
            if kind not in ("Image", "Video"):
                raise ValueError(
                    f"adamix: the numbers of {kind} must not be averaged. For a Mask, call "
                    "plan.dominant or plan.soft_labels"
                )
            options: Any = {"scale_boxes": scale_boxes, "partner": partner}
            mixed = self.apply(tv_types.plain(x), inplace, **options)
            return x if inplace else mixed.as_subclass(type(x))
        sources, out = self.sources(x, partner), x if inplace else None
        plan = self
        if not self.is_blend:
            plan = self.scaled_to(x) if scale_boxes else self.fitted_to(x)
        if plan.masks is not None:
            return mix(sources, plan.index, plan.masks, out=out)
        weights = plan.weights_for(x)
        if plan.boxes is None:
            return mix(sources, plan.index, weights, out=out)
        if plan.axes is None:
            return cutmix(sources, plan.index, weights, plan.boxes, out=out)
        sources = _as_channels_last(sources, plan.axes)
        out = None if out is None else _as_channels_last(out, plan.axes)
        mixed = cutmix(sources, plan.index, weights, plan.boxes, out=out)
        mixed = mixed.squeeze(2) if x.dim() == 3 else mixed
        return x if inplace else geometry.with_axes_back(mixed, plan.axes)

    def soft_labels(
        self,
        labels: Tensor,
        num_classes: int,
        smoothing: float = 0.0,
        ignore_index: int = -100,
        *,
        partner: Tensor | None = None,
    ) -> Tensor:
        """(B, num_classes, ...) from integer class ids (B, ...)."""
        plan, ids = self.for_labels(labels), as_ids(self.sources(labels, partner))
        if plan.masks is not None:
            options = num_classes, smoothing, ignore_index
            if plan.masks.dtype == torch.bool:
                ids = plan.shown_ids(ids)
                return Plan.identity(ids.size(0), ids.device).soft_labels(ids, *options)
            each = Plan.identity(ids.size(0), ids.device).soft_labels(ids, *options)
            return mix(each, plan.index, plan.masks.unsqueeze(2))
        return soft_labels(
            ids, plan.index, plan.weights, num_classes, smoothing, ignore_index, plan.boxes
        )

    def union(self, x: Tensor, *, partner: Tensor | None = None) -> Tensor:
        """The maximum over the sources that have weight."""
        return self._pick(x, partner, _union)

    def dominant(self, x: Tensor, *, partner: Tensor | None = None) -> Tensor:
        """The value of the heaviest source."""
        return self._pick(x, partner, lambda *pair: _heaviest(*pair).squeeze(1))

    def sources(self, x: Tensor, partner: Tensor | None = None) -> Tensor:
        """The rows that `index` counts: those of `x`, and then any of `partner`."""
        rows = self.index.shape[0]
        if x.shape[:1] != (rows,):
            raise ValueError(
                f"adamix: every tensor must have the batch's {rows} rows, got shape "
                f"{tuple(x.shape)}"
            )
        if partner is None:
            if self.has_partner:
                raise ValueError("adamix: this plan was drawn with a partner, so pass partner=")
            return x
        if (partner.shape, partner.dtype, partner.device) != (x.shape, x.dtype, x.device):
            raise ValueError(
                f"adamix: the partner must be {x.dtype} of shape {tuple(x.shape)} on {x.device}, "
                f"as the first batch is, got {partner.dtype} of shape {tuple(partner.shape)} on "
                f"{partner.device}"
            )
        return torch.cat((x, tv_types.plain(partner)))

    def terms(self, sources: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's sources, (B, k, ...), and their weights at each position, to broadcast."""
        gathered, shares = terms(sources, self.index, self.weights.detach(), self.boxes)
        if self.masks is not None:
            shares = mask_geometry.in_full(self.masks.detach(), sources)
        return gathered, shares

    def shown_ids(self, sources: Tensor) -> Tensor:
        """`dominant`, for the rows that `index` counts, and a plan that is fitted to them."""
        return _heaviest(*self.terms(sources)).squeeze(1)

    def weights_for(self, x: Tensor) -> Tensor:
        """Shares that add up to 1 only to float32's rounding would move equal rows of float64."""
        weights = self.weights
        if x.dtype != torch.float64 or weights.dtype == torch.float64:
            return weights
        total = weights.detach().double().sum(1, keepdim=True)
        rounding = weights.size(1) * torch.finfo(weights.dtype).eps
        return weights / torch.where((total - 1).abs() <= rounding, total, 1)

    def fitted_to(self, x: Tensor) -> "Plan":
        """With boxes or masks for `x` where it is a map of the input, and else with none."""
        if self.masks is not None:
            return self._with_masks_for(x, is_map=False)
        if self.boxes is None or self.size is None:
            return self
        if (plan := self._at_own_resolution(x)) is not None:
            return plan
        size = self._without_unit_axes()[1]
        if x.dim() < 3 or x.dim() <= len(size):
            return self.blend()
        if self.axes is None and x.shape[1:-1] == size:
            raise ValueError(
                "adamix: a map can follow this cut only along its last axes. Move the last axis "
                f"of its shape {tuple(x.shape)} to 1"
            )
        new = sides(x, self._axes_in(x, len(size)))
        if not any(side > 1 for side in new) or not geometry.in_proportion(new, size):
            return self.blend()
        if x.dim() == self.rank or not x.is_floating_point():
            return self.scaled_to(x)
        if self.rank is not None and len(new) > 1 and geometry.may_be_scaled_map(new, size):
            raise geometry.unclear_map(x, self.rank)
        return self.blend()

    def scaled_to(self, x: Tensor, axes: Axes | None = None) -> "Plan":
        """With boxes for the sides of `x`. The weights follow their new, rounded shares.

        Args:
            axes: those of `x` to cut. By default they are the input's, or at another rank the last.
        """
        if self.masks is not None:
            return self._with_masks_for(x, is_map=True)
        if self.boxes is None or self.size is None:
            return self
        if axes is None and (plan := self._at_own_resolution(x)) is not None:
            return plan
        # An axis of length 1 was never really cut, so `x` need not have it.
        boxes, old = (self.boxes, self.size) if axes else self._without_unit_axes()
        if x.dim() <= len(old):
            raise ValueError(
                f"adamix: shape {tuple(x.shape)} has too few axes to follow a cut of {self.size}. "
                "For a label at each frame, cut time alone, with cut_axes=1"
            )
        axes = axes or self._axes_in(x, len(old))
        new = sides(x, axes)
        edges = boxes.long().unflatten(1, (2, -1)).unbind(2)
        scaled = torch.stack(
            [(edge * n + o // 2) // o for edge, n, o in zip(edges, new, old, strict=True)], 2
        )
        share = (scaled[:, 1] - scaled[:, 0]).clamp(min=0).prod(1) / math.prod(new)
        cut = (boxes[:, len(old) :] > boxes[:, : len(old)]).all(1, keepdim=True)
        weights = torch.where(cut, torch.stack((1 - share, share), 1), self.weights)
        axes = None if axes == last_axes(x.dim(), len(new)) else axes
        geometry_of_x = new, axes, x.dim()
        return Plan(self.index, weights, scaled.flatten(1), *geometry_of_x, self.has_partner)

    def for_labels(self, labels: Tensor) -> "Plan":
        """For class ids (B, ...), one for a sample or one at each position, and for soft labels."""
        if self.is_blend or labels.dim() == 1:
            return self.blend()
        if (plan := self.scaled_to(labels)).axes is not None:
            raise ValueError(
                f"adamix: labels of shape {tuple(labels.shape)} must end in the axes that are cut"
            )
        return plan

    def _map(self, change: Callable[[Tensor], Tensor]) -> "Plan":
        tensors = {name: getattr(self, name) for name in ("index", "weights", "boxes", "masks")}
        return self.replace(**{name: change(t) for name, t in tensors.items() if t is not None})

    def _with_masks_for(self, x: Tensor, is_map: bool) -> "Plan":
        assert self.masks is not None
        if (masks := mask_geometry.for_map(self.masks, self.size, x, is_map)) is None:
            return self.blend()
        is_resampled = masks.numel() != self.masks.numel()
        weights = mask_geometry.shares_of(masks) if is_resampled else self.weights
        return self.replace(masks=masks, weights=weights, size=tuple(x.shape[1:]))

    def _pick(
        self, x: Tensor, partner: Tensor | None, pick: Callable[[Tensor, Tensor], Tensor]
    ) -> Tensor:
        """pick(sources, shares) gives the result; see `terms`."""
        kind, values = tv_types.kind_of(x), tv_types.plain(x)
        plan = self.scaled_to(values) if kind == "Mask" else self.fitted_to(values)
        sources = self.sources(values, partner)
        if plan.axes is not None:
            sources = geometry.with_axes_last(sources, plan.axes)
        picked = pick(*plan.terms(sources))
        if plan.axes is not None:
            picked = geometry.with_axes_back(picked, plan.axes)
        return picked.as_subclass(type(x)) if kind else picked

    def _axes_in(self, x: Tensor, count: int) -> Axes:
        if self.axes is not None and x.dim() == self.rank:
            return self.axes[-count:]
        return last_axes(x.dim(), count)

    def _at_own_resolution(self, x: Tensor) -> "Plan | None":
        assert self.size is not None
        if self.axes is not None and x.dim() == self.rank and sides(x, self.axes) == self.size:
            return self
        if _ends_in(x, self.size):
            return self if self.axes is None else self.replace(axes=None, rank=x.dim())
        boxes, size = self._without_unit_axes()
        if _ends_in(x, size):
            return self.replace(boxes=boxes, size=size, axes=None, rank=x.dim())
        return None

    def _without_unit_axes(self) -> tuple[Tensor, tuple[int, ...]]:
        """Leading ones alone, so that the rest are still the last axes."""
        assert self.boxes is not None
        assert self.size is not None
        first = 0
        while first < len(self.size) - 1 and self.size[first] == 1:
            first += 1
        if first == 0:
            return self.boxes, self.size
        return self.boxes.unflatten(1, (2, -1))[..., first:].flatten(1), self.size[first:]


_FIELDS = tuple(field.name for field in fields(Plan))


def as_ids(labels: Tensor) -> Tensor:
    """Whole numbers of any dtype, in one that the kernels take."""
    return labels if labels.dtype in (torch.int64, torch.int32) else labels.int()


def _as_channels_last(x: Tensor, axes: Axes) -> Tensor:
    """A view with `axes` last. The kernels read one as it lies from four axes on."""
    moved = geometry.with_axes_last(x, axes)
    return moved.unsqueeze(2) if x.dim() == 3 else moved


def _ends_in(x: Tensor, size: tuple[int, ...]) -> bool:
    return x.dim() > len(size) and x.shape[-len(size) :] == size


def _heaviest(sources: Tensor, shares: Tensor) -> Tensor:
    if shares.dtype == torch.bool:
        picked = sources[:, 0]
        for j in range(1, sources.size(1)):
            picked = torch.where(shares[:, j], sources[:, j], picked)
        return picked[:, None]
    return sources.gather(1, shares.argmax(1, keepdim=True).expand_as(sources[:, :1]))


def _union(sources: Tensor, shares: Tensor) -> Tensor:
    return torch.where(shares > 0, sources, _heaviest(sources, shares)).amax(1)
