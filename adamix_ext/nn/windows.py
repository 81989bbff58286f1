"""What shows of a plan's windows (B, k, 8), and how a map of another size follows them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from adamix_ext.nn import geometry

Shape = tuple[int, ...]

_GREY = 114  # as in YOLO's mosaics


def pair(size: Sequence[int], device: torch.device) -> Tensor:
    """A height and a width as a tensor, with no copy from the host."""
    return torch.linspace(size[0], size[1], 2, dtype=torch.int32, device=device)


def whole_box(size: Sequence[int], device: torch.device) -> Tensor:
    return torch.nn.functional.pad(pair(size, device), (2, 0))


def image_fill(dtype: torch.dtype) -> float:
    return _GREY if dtype == torch.uint8 else 0


def id_fill(dtype: torch.dtype, ignore_index: int) -> int:
    """For a position that has no label."""
    if dtype == torch.uint8:
        return ignore_index if 0 <= ignore_index <= 255 else 255
    return 0 if dtype == torch.bool else ignore_index


def cells_of(windows: Tensor, canvas: Tensor) -> tuple[Tensor, Tensor]:
    """Cuts each row's `canvas`, a box, into n × n cells along the edges of its windows.

    Returns the cells' edges (B, n + 1, 2), and whether each window covers each cell (B, k, n, n).
    """
    has_source = (windows[..., 2:4] > windows[..., :2]).all(2, keepdim=True)
    boxes, canvas = windows[..., 4:] * has_source, canvas.view(-1, 1, 4)
    edges = boxes.unflatten(2, (2, 2)).flatten(1, 2).clamp(canvas[..., :2], canvas[..., 2:])
    edges = edges.sort(1).values
    starts = edges[:, None, :-1]
    holds = (starts >= boxes[:, :, None, :2]) & (starts < boxes[:, :, None, 2:])
    return edges, holds[..., 0, None] & holds[..., None, :, 1]


def uppermost(covers: Tensor) -> Tensor:
    count = covers.cumsum(1)
    return covers & (count == count[:, -1:])


def shares_of(windows: Tensor, out_size: Shape) -> Tensor:
    """(B, k): each source's share of the area that isn't fill."""
    edges, covers = cells_of(windows, whole_box(out_size, windows.device))
    lengths = edges.diff(dim=1).float()
    cells = lengths[..., 0, None] * lengths[..., None, :, 1]
    areas = (uppermost(covers) * cells[:, None]).sum((2, 3))
    return areas / areas.sum(1, keepdim=True).clamp(min=1)


def is_map_of(x: Tensor, size: Shape, rank: int | None, is_map: bool) -> bool:
    """Whether `x` has the positions of an input of that size and rank, at any resolution.

    Args:
        is_map: whether it must have them.
    """
    if x.dim() > 2 and x.shape[-2:] == size:
        return True
    if x.dim() > 3 and x.shape[1:3] == size:
        raise ValueError(
            "adamix: a map can follow windows only along its last axes. Move the last axis of its "
            f"shape {tuple(x.shape)} to 1"
        )
    sides = x.shape[-2:]
    if x.dim() > 2 and max(sides) > 1 and geometry.in_proportion(sides, size):
        if is_map or x.dim() == rank or not x.is_floating_point():
            return True
        if rank is not None and geometry.may_be_scaled_map(sides, size):
            raise geometry.unclear_map(x, rank)
    if is_map:
        raise ValueError(
            f"adamix: a map of shape {tuple(x.shape)} can't follow windows on images of size "
            f"{size}. Give it their sides"
        )
    return False


def rescaled(windows: Tensor, size: Shape, out_size: Shape, new: Shape) -> tuple[Tensor, Shape]:
    """The windows and the output's size, for sources of the size `new`."""
    new_out = tuple(
        max((out * n + o // 2) // o, 1) for out, n, o in zip(out_size, new, size, strict=True)
    )
    news, olds = (
        torch.stack([pair(sides, windows.device) for sides in both])[:, None].long()
        for both in ((new, new_out), (size, out_size))
    )
    return ((windows.unflatten(2, (2, 2, 2)) * news + olds // 2) // olds).flatten(2), new_out
