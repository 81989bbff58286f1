"""Which axes CutMix cuts: of a batch, and of the maps and features that follow it."""

from collections.abc import Sequence

import torch
from torch import Tensor

CutAxes = int | tuple[int, ...] | None  # how many of the last axes, or which; None for images
Axes = tuple[int, ...]  # counted from 0, in rising order

_LEAST_MAP_SIDE = 5


def checked_cut_axes(cut_axes: int | Sequence[int] | None) -> CutAxes:
    if cut_axes is None or (isinstance(cut_axes, int) and 1 <= cut_axes <= 3):
        return cut_axes
    if isinstance(cut_axes, tuple | list) and 1 <= len(cut_axes) <= 3:
        return tuple(cut_axes)
    raise ValueError(
        f"adamix: cut_axes must be 1, 2 or 3, or a tuple that names as many axes, got {cut_axes}"
    )


def last_axes(rank: int, count: int) -> Axes:
    return tuple(range(rank - count, rank))


def axes_to_cut(shape: torch.Size, cut_axes: CutAxes) -> Axes:
    rank = len(shape)
    if isinstance(cut_axes, tuple):
        axes = tuple(sorted({axis + rank if axis < 0 else axis for axis in cut_axes}))
        if len(axes) < len(cut_axes) or axes[0] < 1 or axes[-1] >= rank:
            raise ValueError(
                f"adamix: cut_axes must name different axes of x, and not the batch's, got "
                f"{cut_axes} for shape {tuple(shape)}"
            )
        return axes
    if cut_axes is None and has_colours_last(shape):
        raise ValueError(
            f"adamix: x has shape {tuple(shape)}, whose last axis looks like colours. Name the "
            f"axes to cut: cut_axes={(rank - 3, rank - 2)}, or cut_axes=2 for the last two"
        )
    count = cut_axes or 2
    if rank <= count or all(side == 1 for side in shape[-count:]):
        raise ValueError(
            f"adamix: CutMix needs x of shape (B, ...) with {count} more axes to cut, "
            f"got {tuple(shape)}. For signals (B, T), set cut_axes=1"
        )
    return last_axes(rank, count)


def has_colours_last(shape: Sequence[int]) -> bool:
    if len(shape) < 4:
        return False
    return 3 <= shape[-1] <= 4 and shape[-1] < shape[-2] and shape[-1] < shape[-3]


def sides(x: Tensor, axes: Axes) -> tuple[int, ...]:
    shape = x.shape
    return tuple([shape[axis] for axis in axes])


def in_proportion(new: Sequence[int], old: Sequence[int]) -> bool:
    """Whether one factor gives each new side from the old, to less than one position."""
    pairs = list(zip(new, old, strict=True))
    return all((n - 1) * p < (m + 1) * o for n, o in pairs for m, p in pairs)


def may_be_scaled_map(new: Sequence[int], old: Sequence[int]) -> bool:
    """For a tensor with no channel axis. A small matrix, such as a camera's, is no map."""
    return all(side >= _LEAST_MAP_SIDE for side in new) and in_proportion(new, old)


def _order(rank: int, axes: Axes) -> list[int]:
    """With `axes` last. Colours that came after them go to axis 1, which is channels-last."""
    after = [axis for axis in range(axes[0], rank) if axis not in axes]
    return [0, *after, *range(1, axes[0]), *axes]


def with_axes_last(x: Tensor, axes: Axes) -> Tensor:
    return x.permute(_order(x.dim(), axes))


def with_axes_back(x: Tensor, axes: Axes) -> Tensor:
    order = _order(x.dim(), axes)
    return x.permute([order.index(axis) for axis in range(x.dim())])


def feature_axes(features: Tensor, size: Sequence[int], channels_first: bool) -> Axes | None:
    """The positions in a hidden map, whose channels come first or last; None if that is unclear.

    Args:
        size: of the input's positions.
        channels_first: whether the model is known to keep its channels first.
    """
    first = last_axes(features.dim(), len(size))
    last = tuple(axis - 1 for axis in first)
    if channels_first or last[0] < 1:
        return first
    same = [axes for axes in (first, last) if sides(features, axes) == tuple(size)]
    found = same or [axes for axes in (first, last) if in_proportion(sides(features, axes), size)]
    return found[0] if len(found) == 1 else None


def unclear_map(x: Tensor, rank: int) -> ValueError:
    return ValueError(
        f"adamix: a tensor of shape {tuple(x.shape)} may be a map of the input at another "
        f"resolution. To have it cut, give it the input's {rank} axes; to have it blended, flatten "
        "its rows"
    )
