"""How a tensor of any shape follows the masks (B, k, ...) of a plan."""

from collections.abc import Iterator

import torch
from torch import Tensor

from adamix_ext.nn import geometry

Shape = tuple[int, ...]


def shares_of(masks: Tensor) -> Tensor:
    """(B, k): each source's share of its row."""
    cells = masks.flatten(2)
    if masks.is_floating_point():
        return cells.mean(2, dtype=torch.promote_types(masks.dtype, torch.float32))
    return cells.sum(2, dtype=torch.int32).to(torch.float32) / cells.size(2)


def for_map(masks: Tensor, size: Shape | None, x: Tensor, is_map: bool) -> Tensor | None:
    """The masks on the axes of `x`, or None if that is no map of the input.

    Args:
        size: of a row of the input, if it is known.
        is_map: whether `x` is known to be a map, at any resolution.
    """
    readings = list(_readings(masks, size, x.dim()))
    for aligned, old in readings:
        if _has_own_resolution(aligned, old, x):
            return aligned
    if size is None and x.dim() + 1 == masks.dim():
        return masks  # which `mix` refuses
    for aligned, old in readings:
        if old is None or (x.dim() < 3 and not is_map):
            continue
        new, before = _masked_sides(aligned, x.shape[1:]), _masked_sides(aligned, old)
        if not (any(side > 1 for side in new) and geometry.in_proportion(new, before)):
            continue
        if is_map or x.dim() + 1 == masks.dim() or not x.is_floating_point():
            return _resampled(aligned, x)
        if len(new) > 1 and geometry.may_be_scaled_map(new, before):
            raise geometry.unclear_map(x, masks.dim() - 1)
    if is_map:
        raise ValueError(
            f"adamix: a map of shape {tuple(x.shape)} can't follow masks of shape "
            f"{tuple(masks.shape)}. Give it the sides of the input"
        )
    return None


def in_full(masks: Tensor, x: Tensor) -> Tensor:
    """Masks that broadcast to the sources (B, k, ...) of `x`."""
    for axis, side in enumerate(x.shape[1:], 2):
        if masks.size(axis) not in (1, side):
            masks = masks.repeat_interleave(side // masks.size(axis), axis)
    return masks


def _readings(
    masks: Tensor, size: Shape | None, rank: int
) -> Iterator[tuple[Tensor, Shape | None]]:
    """The masks and the input's sides at that rank. Channels may be missing, first or last."""
    extra = rank + 1 - masks.dim()
    if extra >= 0:
        yield masks[:, :, *[None] * extra], size and (*[1] * extra, *size)
    elif rank > 1:
        if all(cells == 1 for cells in masks.shape[2 : 2 - extra]):
            yield masks.flatten(1, 1 - extra), size and size[-extra:]
        if extra == -1 and masks.size(-1) == 1:
            yield masks[..., 0], size and size[:-1]


def _masked_sides(masks: Tensor, sides: Shape) -> list[int]:
    return [side for side, cells in zip(sides, masks.shape[2:], strict=True) if cells > 1]


def _has_own_resolution(masks: Tensor, size: Shape | None, x: Tensor) -> bool:
    if size is None:
        return all(
            side % cells == 0 for side, cells in zip(x.shape[1:], masks.shape[2:], strict=True)
        )
    return _masked_sides(masks, x.shape[1:]) == _masked_sides(masks, size)


def _resampled(masks: Tensor, x: Tensor) -> Tensor:
    """Where the cells don't divide an axis, each position takes the cell at its centre."""
    for axis, side in enumerate(x.shape[1:], 2):
        if side % (cells := masks.size(axis)):
            centres = (2 * torch.arange(side, device=masks.device) + 1) * cells // (2 * side)
            masks = masks.index_select(axis, centres)
    return masks
