from typing import Any

import numpy as np
import torch
from torch import Tensor

from adamix_ext.layout import in_layout_of
from adamix_ext.reference import checks
from adamix_ext.reference.mix import (
    blend,
    expect_mix,
    gather,
    is_each_row,
    is_in_place,
    sources,
    weighted_sum,
    written_into,
)
from adamix_ext.tracing import can_read_values, is_transformed


def cutmix(
    x: Tensor, index: Tensor, weights: Tensor, boxes: Tensor, *, out: Tensor | None = None
) -> Tensor:
    expect_mix(x, index, weights)
    expect_boxes("x", x, index, boxes)
    if is_transformed(x, weights, out):
        inside, boxed = _inside(boxes, x.shape)
        own, partner = sources(x, index).unbind(1)
        outside = torch.where(boxed, own, weighted_sum(x, index, weights))
        return written_into(out, in_layout_of(torch.where(inside, partner, outside), x))
    cut = _cut_by_slices if can_read_values(boxes) else _cut_by_mask
    return written_into(out, cut(x, index, weights, boxes, is_in_place(x, index, out)))


def expect_boxes(name: str, x: Tensor, index: Tensor, boxes: Tensor) -> None:
    rows, fold = index.shape
    checks.expect_dtype("boxes", boxes, checks.INTEGER)
    checks.expect_one_device({name: x, "boxes": boxes}.items())
    if boxes.dim() != 2 or boxes.size(0) != rows or boxes.size(1) not in (2, 4, 6):
        checks.fail(
            f"boxes must have shape ({rows}, 4), or 2 or 6 columns to cut one or three axes, "
            f"got {tuple(boxes.shape)}"
        )
    axes = ("T",), ("H", "W"), ("D", "H", "W")
    checks.expect_axes(name, x, "N", "...", *axes[int(boxes.size(1)) // 2 - 1])
    if fold != 2:
        checks.fail(f"index must have 2 columns for CutMix, got {fold}")


def terms(
    x: Tensor, index: Tensor, weights: Tensor, boxes: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The sources of each mix, (B, k, ...), and their weights at each position, to broadcast."""
    shares = weights.reshape(*index.shape, *[1] * (x.dim() - 1))
    if boxes is not None:
        inside, boxed = _inside(boxes, x.shape)
        shares = torch.where(boxed[:, None], torch.stack((~inside, inside), 1), shares)
    return sources(x, index), shares


def _inside(boxes: Tensor, shape: torch.Size) -> tuple[Tensor, Tensor]:
    """What lies in its row's box, and which rows have one. Both broadcast to `shape`."""
    axes = boxes.size(1) // 2
    corners = boxes.T.reshape(2, axes, boxes.size(0), *[1] * (len(shape) - 1))
    inside = boxed = corners.new_ones((), dtype=torch.bool)
    for axis, (start, end) in enumerate(corners.unbind(1), -axes):
        along = torch.arange(shape[axis], device=boxes.device).view(-1, *[1] * (-1 - axis))
        covered = (along >= start) & (along < end)
        inside, boxed = inside & covered, boxed & covered.any(axis, keepdim=True)
    return inside, boxed


def _own_where(boxed: Tensor, weights: Tensor) -> Tensor:
    return torch.where(boxed.view(-1, 1), torch.arange(2, device=boxed.device) == 0, weights)


def _cut_by_mask(x: Tensor, index: Tensor, weights: Tensor, boxes: Tensor, inplace: bool) -> Tensor:
    inside, boxed = _inside(boxes, x.shape)
    partner = gather(x, index[:, 1])
    result = blend(x, index, _own_where(boxed, weights), inplace)
    return torch.where(inside, partner, result, out=result)


def _cut_by_slices(
    x: Tensor, index: Tensor, weights: Tensor, boxes: Tensor, inplace: bool
) -> Tensor:
    """It touches only the boxes. NumPy slices in a fifth of PyTorch's time."""
    axes = boxes.size(1) // 2
    corners = boxes.numpy().reshape(-1, 2, axes).clip(0, x.shape[-axes:])
    boxed, partners = (corners[:, 1] > corners[:, 0]).all(1), index.numpy()[:, 1]
    groups: list[tuple[Any, Any]]  # rows, and their box
    if boxed.any() and (corners == corners[0]).all():
        groups = [(slice(None), corners[0].tolist())]
    else:
        groups = list(zip(np.flatnonzero(boxed).tolist(), corners[boxed].tolist(), strict=True))
    places: list[tuple[Any, Any]] = [(rows, (..., *map(slice, *box))) for rows, box in groups]
    values = _as_array(x)
    patches = [np.array(values[(partners[rows], *box)]) for rows, box in places]
    if not boxed.all():
        result = blend(x, index, _own_where(torch.from_numpy(boxed), weights), inplace)
    elif inplace and is_each_row(x, index[:, 0]):
        result = x
        torch.autograd.graph.increment_version(x)
    else:
        result = gather(x, index[:, 0])
    values = _as_array(result)
    for (rows, box), patch in zip(places, patches, strict=True):
        values[(rows, *box)] = patch
    return result


def _as_array(x: Tensor) -> np.ndarray:
    return (x.view(torch.int16) if x.dtype == torch.bfloat16 else x).detach().numpy()
