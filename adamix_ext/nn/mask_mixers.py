"""PatchMix and FMix: the partner shows where a random field is highest."""

import math
from typing import Any

import torch
from torch import Tensor

from adamix_ext.keys import subkey
from adamix_ext.nn.geometry import CutAxes, axes_to_cut, checked_cut_axes, sides
from adamix_ext.nn.mixer import Mixer
from adamix_ext.nn.plan import Plan
from adamix_ext.nn.randomness import normals
from adamix_ext.nn.schema import Classes
from adamix_ext.ops.sample_plan import sample_plan

_CELLS_ALONG_A_SIDE = 8
_MOST_SORTED = 1024  # values of a row's field, to find its threshold


class _FieldMixer(Mixer):
    def __init__(
        self, num_classes: Classes, alpha: float, cut_axes: CutAxes, options: dict[str, Any]
    ) -> None:
        super().__init__(num_classes, **options)
        if not alpha > 0:
            raise ValueError(f"adamix: alpha must be above 0, got {alpha}")
        self.alpha, self.cut_axes = alpha, checked_cut_axes(cut_axes)

    @property
    def blends(self) -> bool:
        return False

    @property
    def reads_samples(self) -> bool:
        return type(self).draw is not _FieldMixer.draw

    def field(self, rows: int, size: tuple[int, ...], key: Tensor) -> Tensor:
        """(rows, ...): a number for each cell of a grid on axes of that size."""
        raise NotImplementedError

    def draw(self, x: Tensor, y: Any, key: Tensor) -> Plan:
        rows, axes = x.size(0), axes_to_cut(x.shape, self.cut_axes)
        index, weights = sample_plan(rows, 2, self.alpha, key)
        field = self.field(rows, sides(x, axes), subkey(key, 1))
        grid = [field.size(1 + axes.index(a)) if a in axes else 1 for a in range(1, x.dim())]
        shown = _highest(field.flatten(1), weights[:, 1:]).view(rows, *grid)
        return Plan.from_masks(index, torch.stack((~shown, shown), 1))


class PatchMix(_FieldMixer):
    """Takes random cells of a grid from the partner, as GridMix and TokenMix do.

    Args:
        alpha: the share of those cells is Beta(alpha, alpha).
        patch: the side of a cell, which must divide the input's; by default about an eighth of it.
        cut_axes: as in `MixUp`. With cut_axes=1 and patch=1, the cells are a table's features.
        options: those of `Mixer`.
    """

    def __init__(
        self,
        num_classes: Classes = None,
        alpha: float = 1.0,
        patch: int | None = None,
        *,
        cut_axes: CutAxes = None,
        **options: Any,
    ) -> None:
        super().__init__(num_classes, alpha, cut_axes, options)
        if not (patch is None or (isinstance(patch, int) and patch >= 1)):
            raise ValueError(f"adamix: patch must be a whole number of at least 1, got {patch}")
        self.patch = patch

    def field(self, rows: int, size: tuple[int, ...], key: Tensor) -> Tensor:
        if self.patch is None:
            return normals((rows, *[_about_eight_cells(side) for side in size]), key)
        if any(side % self.patch and side > 1 for side in size):
            raise ValueError(f"adamix: patch must divide the sides {size}, got {self.patch}")
        return normals((rows, *[max(side // self.patch, 1) for side in size]), key)


class FMix(_FieldMixer):
    """Takes smooth, random shapes from the partner (Harris et al., 2020).

    Args:
        alpha: their share of the area is about Beta(alpha, alpha). The labels get the true share.
        decay: the noise that draws them falls with this power of its frequency.
        cut_axes: as in `MixUp`.
        options: those of `Mixer`.
    """

    def __init__(
        self,
        num_classes: Classes = None,
        alpha: float = 1.0,
        decay: float = 3.0,
        *,
        cut_axes: CutAxes = None,
        **options: Any,
    ) -> None:
        super().__init__(num_classes, alpha, cut_axes, options)
        if not 0 <= decay < math.inf:
            raise ValueError(f"adamix: decay must be finite and at least 0, got {decay}")
        self.decay = decay

    def field(self, rows: int, size: tuple[int, ...], key: Tensor) -> Tensor:
        along = [torch.fft.fftfreq(side, dtype=torch.float32, device=key.device) for side in size]
        along[-1] = along[-1][: size[-1] // 2 + 1]
        squares = torch.stack(torch.meshgrid(along, indexing="ij")).square().sum(0)
        amplitudes = (squares * max(size) ** 2).clamp(min=1) ** (-self.decay / 2)
        spectrum = normals((rows, *squares.shape, 2), key) * amplitudes[..., None]
        return torch.fft.irfftn(torch.view_as_complex(spectrum), size)


def _about_eight_cells(side: int) -> int:
    counts = [count for count in range(2, side + 1) if side % count == 0] or [1]
    misses = [max(count / _CELLS_ALONG_A_SIDE, _CELLS_ALONG_A_SIDE / count) for count in counts]
    return counts[misses.index(min(misses))]


def _highest(field: Tensor, share: Tensor) -> Tensor:
    """Marks about that `share` (B, 1) of each row, from the top."""
    cells, some = field.size(1), field
    if cells > _MOST_SORTED:
        # Steps of the golden ratio cover a grid of any width evenly.
        step = round(cells * (math.sqrt(5) - 1) / 2)
        while math.gcd(step, cells) > 1:
            step += 1
        some = field[:, torch.arange(_MOST_SORTED, device=field.device) * step % cells]
    count = (share * some.size(1)).round().long()
    ordered = some.sort(1, descending=True).values
    threshold = ordered.gather(1, (count - 1).clamp(min=0)).masked_fill(count == 0, math.inf)
    return field >= threshold
