"""How arrays, as the user stores them, become samples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from adamix_ext.errors import UserError

_CHUNK_VALUES = 1 << 22
# Beyond this ratio of a feature's size to its spread, float32 starts to lose its differences.
WIDE_OFFSET = 1000


@dataclass(frozen=True)
class ArrayForm:
    shape: Sequence[int]  # of a sample: (H, W, C) or (F,)
    channels: str = "last"  # where the user has them: first, last, or none
    scale: float = 1.0  # from the user's values to the samples'
    grey_levels: bool = False  # whether the samples are whole numbers up to 255
    # Of the samples: the least and the greatest value, and the faintest sample's greatest.
    extent: Sequence[float] | None = None
    origin: Sequence[float] | None = None  # of each feature of vectors, where one needs it

    @classmethod
    def of(
        cls, splits: Mapping[str, np.ndarray], channels: str, scale: float | None
    ) -> "ArrayForm":
        """Images are grey levels where that loses nothing."""
        train = splits["train"]
        if train.ndim == 4 and channels == "auto":
            channels = _channel_axis(train.shape)
        channels = channels if train.ndim == 4 else "none"
        shapes = {name: _moved(x, channels).shape[1:] for name, x in splits.items()}
        for name, shape in shapes.items():
            if shape != shapes["train"]:
                raise UserError(
                    f"the {name} samples have shape {shape}, but the training samples "
                    f"{shapes['train']}"
                )
        form = cls(shapes["train"], channels)
        for factor in ([scale] if scale else [1.0, 255.0]) if train.ndim > 2 else []:
            if all(_are_grey_levels(x, factor) for x in splits.values()):
                form = replace(form, scale=factor, grey_levels=True)
                break
        lows, peaks = (
            np.concatenate([extreme(x.reshape(len(x), -1), 1) for x in splits.values()])
            for extreme in (np.min, np.max)
        )
        faintest = peaks[peaks > 0].min() if peaks.max() > 0 else 0
        extent = lows.min(), peaks.max(), faintest
        return replace(form, extent=[float(value) * form.scale for value in extent])

    def with_origin(self, x: np.ndarray) -> "ArrayForm":
        """Measures vectors from the median of `x`, if float32 would lose a feature's digits."""
        if len(self.shape) > 1:
            return self
        some = x.reshape(-1, *self.shape).astype(np.float64)
        origin, spread = np.median(some, 0), some.std(0)
        is_wide = ((np.abs(origin) > WIDE_OFFSET * spread) & (spread > 0)).any()
        return replace(self, extent=None, origin=origin.tolist()) if is_wide else self

    @property
    def stored_shape(self) -> tuple[int, ...]:
        if len(self.shape) == 1 or self.channels == "last":
            return tuple(self.shape)
        height, width, channels = self.shape
        return (channels, height, width) if self.channels == "first" else (height, width)

    def samples(self, x: Tensor) -> Tensor:
        """(N, *shape), uint8 or float32, from `x` with its channels first, last or absent."""
        shape = tuple(self.shape)
        moved = [_moved(x, where) for where in (self.channels, "last", "first")]
        fitting = [y for y in moved if y.shape[1:] == shape]
        if not fitting:
            raise UserError(
                f"the samples must each have shape {self.stored_shape}, got {tuple(x.shape[1:])}"
            )
        if self.origin:
            origin = torch.tensor(self.origin, dtype=torch.float64, device=x.device)
            return (fitting[0] - origin).float()
        # Bytes are grey levels already, where floats run from 0 to 1.
        if x.dtype == torch.uint8 and len(shape) == 3 and self.scale in (1, 255):
            return fitting[0]
        return fitting[0].float() * self.scale

    def encode(self, x: np.ndarray, where: str, whole: bool = False) -> Tensor:
        """`samples`, checked, and in little more memory than the result. `whole` rounds them."""
        exact = bool(self.origin)
        kind = torch.uint8 if whole else self.samples(_as_tensor(x[:1])).dtype
        result = torch.empty(len(x), *self.shape, dtype=kind)
        for rows in _chunks(x):
            part = self.samples(_as_tensor(x[rows], exact))
            if part.is_floating_point() and not (finite := part.isfinite().flatten(1).all(1)).all():
                row = rows.start + int(finite.byte().argmin())
                raise UserError(f"{where} hold NaN or infinity, first in row {row}")
            result[rows] = part.round() if whole else part
        return result

    def check_value_range(self, samples: Tensor) -> None:
        """Refuses samples that are on another scale than the training data."""
        if self.extent is None or not len(samples):
            return
        low, high, faintest = self.extent
        lows, peaks = (part.double() for part in samples.flatten(1).aminmax(dim=1))
        least, most = low - 10 * (high - low), high + 10 * (high - low)
        if self.grey_levels:  # with room for what a resampling filter overshoots
            least, most = -32, min(most, 255 + 32)
        beyond = ((lows < least) | (peaks > most)).double().mean() > 0.5
        small = self.scale * (5 if self.grey_levels else 1)  # standardised images reach about 3
        faint = samples.is_floating_point() and 0 < peaks.max() <= small < faintest / 2
        if beyond or faint:
            span = (float(value) / self.scale for value in (lows.min(), peaks.max(), low, high))
            raise UserError(
                "the samples run from {:.4g} to {:.4g}, but the model's data ran from {:.4g} to "
                "{:.4g}. Give them on that scale".format(*span)
            )

    def describe(self) -> str:
        axes = {"first": "channel, height and width", "last": "height, width and channel"}
        values = "grey levels" if self.grey_levels else "floats"
        scaled = "" if self.scale == 1 else f", from {self.scale:g} × the values"
        return (
            f"the array's axes as {axes.get(self.channels, 'height and width')}; {values}{scaled}"
        )


def numbers(x: np.ndarray) -> np.ndarray:
    if x.dtype.kind not in "buif" or not 1 <= x.ndim <= 4:
        raise UserError(
            "samples must be numbers of shape (N, F), (N, H, W) or with channels; "
            f"got {x.dtype} of shape {x.shape}"
        )
    return x


def _as_tensor(x: np.ndarray, exact: bool = False) -> Tensor:
    floats = np.float64 if exact else np.float32
    with np.errstate(over="ignore"):  # what overflows is then refused as infinite
        return torch.from_numpy(np.array(x, np.uint8 if x.dtype == np.uint8 else floats))


def _moved(x: Any, channels: str) -> Any:
    """An array or tensor as (N, H, W, C) or (N, F)."""
    if x.ndim != 4:
        return x if x.ndim == 2 else x[..., None]
    return x.swapaxes(1, 2).swapaxes(2, 3) if channels == "first" else x


def _channel_axis(shape: tuple[int, ...]) -> str:
    _, first, middle, last = shape
    if (first <= 4) != (last <= 4):
        return "first" if first <= 4 else "last"
    if (first == middle) != (middle == last):
        return "last" if first == middle else "first"
    raise UserError(f"the channel axis of shape {shape} is unclear; give --channels first or last")


def _chunks(x: np.ndarray) -> list[slice]:
    step = max(_CHUNK_VALUES // max(x[:1].size, 1), 1)
    return [slice(start, start + step) for start in range(0, len(x), step)]


def _are_grey_levels(x: np.ndarray, scale: float) -> bool:
    if x.dtype == np.uint8:
        return True
    scaled = (_as_tensor(x[rows]).numpy() * scale for rows in _chunks(x))
    return all(np.allclose(part.round().clip(0, 255), part, rtol=1e-6, atol=0) for part in scaled)
