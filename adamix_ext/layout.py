"""The dtypes and memory formats of results. csrc/host/tensor.cpp must agree."""

import torch
from torch import Tensor


def accumulation_type(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype == torch.float64 else torch.float32


def is_channels_last(x: Tensor) -> bool:
    """Whether the channels lie closer together than the elements of any spatial axis."""
    if x.dim() not in (4, 5) or x.size(1) <= 1 or x.stride(1) == 0:
        return False
    spatial = [x.stride(d) for d in range(2, x.dim()) if x.size(d) > 1]
    return bool(spatial) and all(stride > x.stride(1) for stride in spatial)


def empty_rows(like: Tensor, rows: int, channels_last: bool) -> Tensor:
    """An uninitialised tensor of `rows` rows, each shaped as those of `like`."""
    if not channels_last:
        return like.new_empty((rows, *like.shape[1:]))
    return like.new_empty((rows, *like.shape[2:], like.size(1))).movedim(-1, 1).detach()


def in_layout_of(result: Tensor, x: Tensor) -> Tensor:
    if is_channels_last(x):
        return result.movedim(1, -1).contiguous().movedim(-1, 1)
    return result.contiguous()
