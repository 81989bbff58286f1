"""The shift and the flip of `BatchAugment`, for the tensors that its kernel doesn't read."""

from typing import NamedTuple

import torch
from torch import Tensor

from adamix_ext.nn import geometry, tv_types
from adamix_ext.nn.schema import Field
from adamix_ext.ops.load_batch import load_batch

_EXACT_IN_FLOAT32 = 2**24


class Moves(NamedTuple):
    """One draw. A sample's move follows from the key, and its place among `stored` images."""

    key: Tensor
    pad: int
    flip: bool
    stored: int
    rows: Tensor | None  # those places, or None for 0, 1, 2, ...

    def apply(self, maps: Tensor, fill: float = 0) -> Tensor:
        """Moves (B, ..., H, W) of any dtype, by moving the numbers of its pixels as an image."""
        height, width = maps.shape[-2:]
        dtype = torch.float32 if height * width < _EXACT_IN_FLOAT32 else torch.float64
        numbers = torch.arange(1, height * width + 1, dtype=dtype, device=self.key.device)
        image = numbers.view(1, height, width, 1).expand(self.stored, -1, -1, -1)
        one = numbers[:1]
        shown = load_batch(image, self.rows, one, one, self.key, self.pad, self.flip)
        shown = shown.to(maps.device, torch.int64).view(-1, *[1] * (maps.dim() - 3), height * width)
        flat = maps.flatten(-2)
        moved = flat.gather(-1, shown.clamp(min=0).expand_as(flat))
        return (moved.masked_fill(shown < 0, fill) if self.pad else moved).view(maps.shape)

    def follow(self, field: Field, value: Tensor, size: torch.Size, ignore_index: int) -> Tensor:
        """Moves `value` if it is a map of images of that size. Padding gets no label, or 0."""
        kind, own_size = tv_types.kind_of(value), value.shape[-2:]
        if value.dim() < 3:
            return value
        if value.dim() > 3 and value.shape[1:3] == size != own_size:
            raise ValueError(
                f"adamix: {field.where} can follow the images only along its last axes. Move the "
                f"last axis of its shape {tuple(value.shape)} to 1"
            )
        if own_size != size:
            is_map = field.role == "classes" or kind is not None
            is_map = is_map or (value.dim() > 3 and geometry.in_proportion(own_size, size))
            if not is_map and not geometry.may_be_scaled_map(own_size, size):
                return value
            if self.pad:
                raise ValueError(
                    f"adamix: {field.where} has shape {tuple(value.shape)}, so it can't follow a "
                    f"shift of images of size {tuple(size)}. Give it their size, or set pad=0"
                )
        maps, fill = tv_types.plain(value), 0
        if field.role == "classes" and not maps.is_floating_point():
            maps, fill = maps.long(), ignore_index
        elif maps.dtype == torch.uint8 and field.role == "dominant":
            fill = ignore_index if 0 <= ignore_index <= 255 else 255
        elif maps.dtype != torch.bool and field.role in ("classes", "dominant"):
            fill = ignore_index
        moved = self.apply(maps, fill)
        return moved.as_subclass(type(value)) if kind else moved
