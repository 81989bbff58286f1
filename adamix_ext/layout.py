"""The dtypes and memory formats of results. csrc/host/tensor.cpp must agree."""

from collections.abc import Sequence

import torch
from torch import Tensor


def accumulation_type(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype == torch.float64 else torch.float32


def rounded(values: Tensor, dtype: torch.dtype) -> Tensor:
    """To nearest; uint8 saturates."""
    return (values.round().clamp(0, 255) if dtype == torch.uint8 else values).to(dtype)


def is_channels_last(x: Tensor) -> bool:
    """Whether the channels lie closer together than the elements of any spatial axis."""
    if x.dim() not in (4, 5) or x.size(1) <= 1 or x.stride(1) == 0:
        return False
    spatial = [x.stride(d) for d in range(2, x.dim()) if x.size(d) > 1]
    return bool(spatial) and all(stride > x.stride(1) for stride in spatial)


def empty_scores(like: Tensor, shape: Sequence[int], classes_last: bool) -> Tensor:
    """An uninitialised (B, C, ...) of the dtype and on the device of `like`."""
    if not classes_last:
        return like.new_empty(shape)
    return like.new_empty((shape[0], *shape[2:], shape[1])).movedim(-1, 1).detach()


def empty_rows(like: Tensor, rows: int, channels_last: bool) -> Tensor:
    """An uninitialised tensor of `rows` rows, each shaped as those of `like`."""
    return empty_scores(like, (rows, *like.shape[1:]), channels_last)


def in_layout_of(result: Tensor, x: Tensor) -> Tensor:
    return to_channels_last(result) if is_channels_last(x) else result.contiguous()


def to_channels_last(x: Tensor) -> Tensor:
    """(B, C, ...) with the channels or classes of a position side by side in memory."""
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


def may_overlap_itself(x: Tensor) -> bool:
    """It doesn't if each axis steps over all that the finer axes cover."""
    covered = 0
    for stride, size in sorted(zip(x.stride(), x.shape, strict=True)):
        if size > 1 and stride <= covered:
            return x.numel() > 0
        covered += (size - 1) * stride
    return False
