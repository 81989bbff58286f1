import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any

import torch
from torch import Tensor

from adamix_ext.nn import geometry, tv_types
from adamix_ext.nn import masks as mask_geometry
from adamix_ext.nn import windows as window_geometry
from adamix_ext.nn.geometry import Axes, last_axes, sides
from adamix_ext.ops.cutmix import cutmix
from adamix_ext.ops.mix import mix
from adamix_ext.ops.paste import paste
from adamix_ext.ops.soft_labels import soft_labels
from adamix_ext.reference.cutmix import terms
from adamix_ext.reference.mix import expect_masks, written_into


@dataclass(frozen=True, eq=False)
class Plan:
    """One draw of a mix, which any number of inputs, targets and losses can share."""

    index: Tensor  # (B, k): the sources of each row
    weights: Tensor  # (B, k): each source's share of its row
    boxes: Tensor | None = None  # (B, 2 · cut axes), for CutMix: the starts, then the ends
    size: tuple[int, ...] | None = (
        None  # of the axes that boxes or windows lie in; for masks, a row
    )
    axes: Axes | None = None  # those axes, in the input; None for the last
    rank: int | None = None  # of that input
    has_partner: bool = False  # whether the sources from B on are those of a second batch
    masks: Tensor | None = None  # (B, k, ...): weights at each position, as `mix` takes them
    windows: Tensor | None = None  # (B, k, 8): as `paste` takes them
    out_size: tuple[int, ...] | None = None  # of the result of windows
    fill: float | None = None  # of images, where no window shows; None for that of their dtype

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
        windows: Tensor | None = None,
        out_size: tuple[int, ...] | None = None,
        fill: float | None = None,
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
        elif windows is not None:
            object.__setattr__(self, "windows", windows)
            object.__setattr__(self, "size", size)
            object.__setattr__(self, "rank", rank)
            object.__setattr__(self, "out_size", out_size)
            object.__setattr__(self, "fill", fill)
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

    @classmethod
    def from_windows(
        cls, index: Tensor, windows: Tensor, size: Sequence[int], fill: float | None = None
    ) -> "Plan":
        """With the arguments of `paste`. The shares are of the area that isn't fill."""
        if windows.shape != (*index.shape, 8) or windows.is_floating_point() or len(size) != 2:
            raise ValueError(
                f"adamix: windows must be integers of shape {(*index.shape, 8)}, and size (height, "
                f"width), got {windows.dtype} of shape {tuple(windows.shape)}, and {tuple(size)}"
            )
        shares = window_geometry.shares_of(windows, tuple(size))
        return cls(index, shares, windows=windows, out_size=tuple(size), fill=fill)

    @property
    def is_blend(self) -> bool:
        """Whether every position of a row has the same weights."""
        return self.boxes is None and self.masks is None and self.windows is None

    @property
    def shows_one_source(self) -> bool:
        """Whether it has boolean masks or windows, which label maps follow as ids."""
        return self.windows is not None or (
            self.masks is not None and self.masks.dtype == torch.bool
        )

    def drawn_for(self, x: Tensor) -> "Plan":
        """Knowing its input, a plan can tell that input's maps from other tensors."""
        if self.windows is not None and self.size is None:
            return self.replace(size=tuple(x.shape[-2:]), rank=x.dim())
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
        """With the same shares, and no boxes, masks or windows."""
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
        windows = self.windows
        if windows is not None:
            if self.size is None or self.out_size is None:
                raise ValueError("adamix: only_where needs the input's size: call drawn_for first")
            whole = [
                window_geometry.whole_box(size, mixed.device) for size in (self.size, self.out_size)
            ]
            windows = torch.where(mixed[..., None], windows, torch.cat(whole) * own_alone[:, None])
        weights = torch.where(mixed, self.weights, own_alone)
        return self.replace(weights=weights, boxes=boxes, masks=masks, windows=windows)

    def apply(
        self,
        x: Tensor,
        inplace: bool = False,
        *,
        scale_boxes: bool = False,
        partner: Tensor | None = None,
    ) -> Tensor:
        """Mixes `x`: at each position where it is a map of the input, and else by the weights.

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
        return self.apply_to_sources(self.sources(x, partner), x if inplace else None, scale_boxes)

    def apply_to_sources(
        self, sources: Tensor, out: Tensor | None = None, scale_boxes: bool = False
    ) -> Tensor:
        """`apply`, for all the rows that `index` counts."""
        plan = self
        if not self.is_blend:
            plan = self.scaled_to(sources) if scale_boxes else self.fitted_to(sources)
        if plan.masks is not None:
            return mix(sources, plan.index, plan.masks, out=out)
        if plan.windows is not None:
            fill = window_geometry.image_fill(sources.dtype) if plan.fill is None else plan.fill
            pasted = plan._pasted(sources, fill, nearest=False)
            return pasted if out is None else written_into(out, pasted)
        weights = plan.weights_for(sources)
        if plan.boxes is None:
            return mix(sources, plan.index, weights, out=out)
        if plan.axes is None:
            return cutmix(sources, plan.index, weights, plan.boxes, out=out)
        moved_out = None if out is None else _as_channels_last(out, plan.axes)
        moved = _as_channels_last(sources, plan.axes)
        mixed = cutmix(moved, plan.index, weights, plan.boxes, out=moved_out)
        mixed = mixed.squeeze(2) if sources.dim() == 3 else mixed
        return geometry.with_axes_back(mixed, plan.axes) if out is None else out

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
        options = num_classes, smoothing, ignore_index
        if plan.shows_one_source:
            ids = plan.shown_ids(ids, ignore_index)
            return Plan.identity(ids.size(0), ids.device).soft_labels(ids, *options)
        if plan.masks is not None:
            each = Plan.identity(ids.size(0), ids.device).soft_labels(ids, *options)
            return mix(each, plan.index, plan.masks.unsqueeze(2))
        return soft_labels(
            ids, plan.index, plan.weights, num_classes, smoothing, ignore_index, plan.boxes
        )

    def union(self, x: Tensor, *, partner: Tensor | None = None) -> Tensor:
        """The maximum over the sources that have weight."""
        return self._pick(x, partner, _union, 0)

    def dominant(
        self, x: Tensor, *, partner: Tensor | None = None, ignore_index: int = -100
    ) -> Tensor:
        """The heaviest source's value. Where no window shows, `ignore_index`, or in uint8 255."""
        fill = window_geometry.id_fill(x.dtype, ignore_index)
        return self._pick(x, partner, lambda *pair: _heaviest(*pair).squeeze(1), fill)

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

    def shown_ids(self, sources: Tensor, ignore_index: int) -> Tensor:
        """`dominant`, for the rows that `index` counts, and a plan that is fitted to them."""
        if self.windows is not None:
            return self._pasted(sources, ignore_index, nearest=True)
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
        """With boxes, masks or windows for `x` if it is a map of the input, and else with none."""
        if self.windows is not None:
            return self._with_windows_for(x, is_map=False)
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
        if self.windows is not None:
            return self._with_windows_for(x, is_map=True)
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

    def for_targets(self) -> "Plan":
        """For numbers that are no image, and so are 0 where no window shows."""
        return self if self.windows is None else self.replace(fill=0)

    def _map(self, change: Callable[[Tensor], Tensor]) -> "Plan":
        names = "index", "weights", "boxes", "masks", "windows"
        tensors = {name: getattr(self, name) for name in names}
        return self.replace(**{name: change(t) for name, t in tensors.items() if t is not None})

    def _with_masks_for(self, x: Tensor, is_map: bool) -> "Plan":
        assert self.masks is not None
        if (masks := mask_geometry.for_map(self.masks, self.size, x, is_map)) is None:
            return self.blend()
        is_resampled = masks.numel() != self.masks.numel()
        weights = mask_geometry.shares_of(masks) if is_resampled else self.weights
        return self.replace(masks=masks, weights=weights, size=tuple(x.shape[1:]))

    def _with_windows_for(self, x: Tensor, is_map: bool) -> "Plan":
        assert self.windows is not None
        assert self.out_size is not None
        if self.size is None:
            return self if x.dim() > 2 or is_map else self.blend()
        if not window_geometry.is_map_of(x, self.size, self.rank, is_map):
            return self.blend()
        if (size := tuple(x.shape[-2:])) == self.size:
            return self
        windows, out_size = window_geometry.rescaled(self.windows, self.size, self.out_size, size)
        return self.replace(windows=windows, size=size, out_size=out_size)

    def _pasted(self, sources: Tensor, fill: float, nearest: bool) -> Tensor:
        assert self.windows is not None
        assert self.out_size is not None
        return paste(sources, self.index, self.windows, self.out_size, fill, nearest)

    def _pick(
        self, x: Tensor, partner: Tensor | None, pick: Callable[[Tensor, Tensor], Tensor], fill: int
    ) -> Tensor:
        """pick(sources, shares) gives the result; see `terms`."""
        kind, values = tv_types.kind_of(x), tv_types.plain(x)
        plan = self.scaled_to(values) if kind == "Mask" else self.fitted_to(values)
        sources = self.sources(values, partner)
        if plan.axes is not None:
            sources = geometry.with_axes_last(sources, plan.axes)
        if plan.windows is None:
            picked = pick(*plan.terms(sources))
        else:
            picked = plan._pasted(sources, fill, nearest=True)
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
