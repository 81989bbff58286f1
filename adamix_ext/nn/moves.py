"""The shift and the flip of `BatchAugment`, for the tensors that its kernel doesn't read."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from adamix_ext.nn import geometry, tv_types
from adamix_ext.nn.schema import Field
from adamix_ext.nn.windows import id_fill, pair
from adamix_ext.ops.load_batch import load_batch

_EXACT_IN_FLOAT32 = 2**24


class Moves(NamedTuple):
    """One draw. A sample's move follows from the key, and its place among `stored` images."""

    key: Tensor
    pad: int
    flip: bool
    stored: int
    rows: Tensor | None  # those places, or None for 0, 1, 2, ...

    def of(self, samples: Tensor) -> "Moves":
        """The moves of some of its samples."""
        samples = samples.to(self.key.device)
        return self._replace(rows=samples if self.rows is None else self.rows[samples])

    def move_boxes(self, corners: Tensor, samples: Tensor, size: Sequence[int]) -> Tensor:
        """Moves corners (boxes, 2, 2) that lie in those samples, and doesn't clip them."""
        shifts, flipped = (part.to(corners.device)[samples] for part in self._drawn())
        y, x = (corners - shifts[:, None]).unbind(2)
        return torch.stack((y, torch.where(flipped[:, None], size[1] - x.flip(1), x)), 2)

    def kept_boxes(self, size: Sequence[int]) -> Tensor:
        """(B, 4): the part of each sample that stays in its image."""
        shifts = self._drawn()[0]
        ends = pair(size, shifts.device) + shifts.clamp(max=0)
        return torch.cat((shifts.clamp(min=0), ends), 1)

    def _drawn(self) -> tuple[Tensor, Tensor]:
        """Each sample's shift (B, 2) and flip, as the middle of a small numbered image shows."""
        pad, side = self.pad, 2 * self.pad + 2
        numbers = torch.arange(side * side, device=self.key.device).view(1, side, side)
        samples = self.stored if self.rows is None else len(self.rows)
        left, right = self.apply(numbers.expand(samples, -1, -1))[:, pad, pad : pad + 2].unbind(1)
        first = left.minimum(right)
        return torch.stack((first // side, first % side), 1) - pad, left > right

    def apply(self, maps: Tensor, fill: float = 0) -> Tensor:
        """Moves (B, ..., H, W) of any dtype, by moving the numbers of its pixels as an image."""
        height, width = maps.shape[-2:]
        dtype = torch.float32 if height * width < _EXACT_IN_FLOAT32 else torch.float64
        numbers = torch.arange(1, height * width + 1, dtype=dtype, device=self.key.device)
        image = numbers.view(1, height, width, 1).expand(self.stored, -1, -1, -1)
        one = numbers[:1]
        shown = load_batch(image, self.rows, one, one, self.key, self.pad, self.flip)
        shown = shown.to(maps.device, torch.int64).view(
            len(maps), *[1] * (maps.dim() - 3), height * width
        )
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
        elif field.role in ("classes", "dominant"):
            fill = id_fill(maps.dtype, ignore_index)
        moved = self.apply(maps, fill)
        return moved.as_subclass(type(value)) if kind else moved
