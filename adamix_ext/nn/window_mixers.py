"""Mosaic and ResizeMix: whole images, scaled and placed."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from adamix_ext.keys import subkey
from adamix_ext.nn import geometry
from adamix_ext.nn.mixer import Mixer
from adamix_ext.nn.plan import Plan
from adamix_ext.nn.randomness import uniforms
from adamix_ext.nn.schema import Classes
from adamix_ext.nn.windows import pair, whole_box
from adamix_ext.ops.sample_plan import sample_plan


class _WindowMixer(Mixer):
    def __init__(
        self, num_classes: Classes, scale: Sequence[float], options: dict[str, Any]
    ) -> None:
        super().__init__(num_classes, **options)
        is_pair = isinstance(scale, Sequence) and len(scale) == 2
        if not (is_pair and 0 < scale[0] <= scale[1] < math.inf):
            raise ValueError(f"adamix: scale must be (least, most), both above 0, got {scale}")
        self.scale = tuple(scale)

    @property
    def blends(self) -> bool:
        return False

    @property
    def reads_samples(self) -> bool:
        return type(self).draw not in (Mosaic.draw, ResizeMix.draw)

    def _sides(self, x: Tensor, chance: Tensor, factor: float = 1.0) -> Tensor:
        """(..., 2): those of the scaled images, for uniform numbers (..., 1)."""
        if x.dim() < 3 or geometry.has_colours_last(x.shape):
            raise ValueError(
                f"adamix: {type(self).__name__} needs images of shape (B, C, H, W), got "
                f"{tuple(x.shape)}. For colours that come last, pass images.permute(0, 3, 1, 2)"
            )
        least, most = (factor * bound for bound in self.scale)
        sides = (least + (most - least) * chance) * pair(x.shape[-2:], x.device)
        return sides.round().clamp(min=1).int()


class Mosaic(_WindowMixer):
    """Four samples that meet at a random centre, as in YOLOv4 (Bochkovskiy et al., 2020).

    The centre lies in the middle half of each side. A row's shares are of the area that isn't fill.

    Args:
        size: of the result, as (height, width) or one side; by default the input's.
        scale: the range of each sample's own scale, where at 1 it just fits in the result.
        fill: of images, where no sample shows; by default 114 in uint8, and 0 in floats.
        options: those of `Mixer`.
    """

    least_rows = 1

    def __init__(
        self,
        num_classes: Classes = None,
        *,
        size: int | Sequence[int] | None = None,
        scale: Sequence[float] = (0.5, 1.5),
        fill: float | None = None,
        **options: Any,
    ) -> None:
        super().__init__(num_classes, scale, options)
        size = (size, size) if isinstance(size, int) else size
        if size is not None and not (len(size) == 2 and min(size) >= 1):
            raise ValueError(f"adamix: size must be (height, width), both at least 1, got {size}")
        self.size, self.fill = size and tuple(size), fill

    def draw(self, x: Tensor, y: Any, key: Tensor) -> Plan:
        rows, size, device = x.size(0), self.size or x.shape[-2:], x.device
        index, _ = sample_plan(rows, 4, 1.0, key)
        chance = uniforms((rows, 6), subkey(key, 1))
        fit = min(new / max(old, 1) for new, old in zip(size, x.shape[-2:], strict=False))
        sides = self._sides(x, chance[:, 2:, None], fit)
        centre = ((0.25 + 0.5 * chance[:, None, :2]) * pair(size, device)).round().int()
        # The quadrants, in reading order, lie before or after the centre along each axis.
        is_before = (torch.arange(4, device=device)[:, None] & pair((2, 1), device)) == 0
        starts = centre - sides * is_before
        sources = whole_box(x.shape[-2:], device).expand(rows, 4, 4)
        windows = torch.cat((sources, starts, starts + sides), 2)
        return Plan.from_windows(index, windows, size, self.fill)


class ResizeMix(_WindowMixer):
    """Shrinks the whole partner into a random box (Qin et al., 2020).

    Args:
        scale: the range of the box's sides, as shares of the image's.
        options: those of `Mixer`.
    """

    def __init__(
        self, num_classes: Classes = None, scale: Sequence[float] = (0.1, 0.8), **options: Any
    ) -> None:
        super().__init__(num_classes, scale, options)
        if self.scale[1] > 1:
            raise ValueError(f"adamix: scale must be at most 1, got {scale}")

    def draw(self, x: Tensor, y: Any, key: Tensor) -> Plan:
        rows, size = x.size(0), x.shape[-2:]
        index, _ = sample_plan(rows, 2, 1.0, key)
        chance = uniforms((rows, 3), subkey(key, 1))
        sides = self._sides(x, chance[:, 2:])
        whole = whole_box(size, x.device).expand(rows, 4)
        room = whole[:, 2:] - sides
        starts = (chance[:, :2] * (room + 1)).int().minimum(room)
        windows = torch.cat((whole, whole, whole, starts, starts + sides), 1)
        return Plan.from_windows(index, windows.view(rows, 2, 8), size)
