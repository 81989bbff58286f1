"""Turns image files into grey levels of one size."""

import statistics
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps
from torch import Tensor

from adamix_ext.errors import UserError

T = TypeVar("T")
Picture = str | Path | Image.Image
# For each depth of image, the values that become the grey levels 0 and 256.
Ranges = Mapping[str, Sequence[float]]

_DEFAULT_SIDE = 100  # the paper's ImageNet-R
_ALL_16_BITS = 0.0, 65536.0
# Pillow keeps the high byte of 16-bit colour. Below this, it kept next to nothing.
_FAINTEST_COLOUR = 32


@dataclass(frozen=True)
class ImageReading:
    shape: Sequence[int]  # (H, W, C)
    ranges: Ranges
    centre_crop: bool = False  # or else the whole image is scaled
    draft: bool = True  # whether a large JPEG is decoded at a fraction of its size

    def read(self, picture: Picture, random_crop: bool = False) -> Tensor:
        """uint8 of `shape`: upright, and on white where it is transparent."""
        height, width, channels = self.shape
        with _opened(picture) as image:
            if self.draft and not random_crop and image is not picture:
                image.draft(None, (2 * max(height, width),) * 2)
            image = self._in_8_bits(_upright(image), picture)
            if image.has_transparency_data:
                white = Image.new("RGBA", image.size, "white")
                image = Image.alpha_composite(white, image.convert("RGBA"))
            image = image.convert("RGB" if channels == 3 else "L")
        if random_crop:
            from torchvision.transforms import RandomResizedCrop

            image = RandomResizedCrop((height, width))(image)
        else:
            resize: Any = ImageOps.fit if self.centre_crop else Image.Image.resize
            image = resize(image, (width, height), Image.Resampling.BILINEAR)
        return torch.from_numpy(np.array(image)).view(height, width, channels)

    def read_all(self, pictures: Sequence[Picture] | np.ndarray) -> Tensor:
        images = torch.empty(len(pictures), *self.shape, dtype=torch.uint8)
        _in_threads(lambda row: images[row].copy_(self.read(pictures[row])).dim(), len(pictures))
        return images

    def describe(self) -> str:
        how = "scaled and cropped to the centre" if self.centre_crop else "scaled whole"
        deep = (
            f"; {depth} values from {low:g} to {high:g} become grey levels"
            for depth, (low, high) in self.ranges.items()
            if depth != "8-bit"
        )
        return f"files as RGB, {how}{''.join(deep)}"

    def _in_8_bits(self, image: Image.Image, picture: Picture) -> Image.Image:
        depth = _depth(image)
        if depth == "8-bit" and depth in self.ranges:
            return image
        values = _values(image, picture)
        bounds = self.ranges.get(depth)
        if bounds is None and "8-bit" in self.ranges and _fills_16_bits(depth, *_extent(values)):
            bounds = _ALL_16_BITS
        if bounds is None:
            raise UserError(
                f"the image {picture} has {depth} values, whose scale is unknown to a model of "
                f"{' and '.join(self.ranges)} images. Save it as those were"
            )
        low, high = bounds
        return Image.fromarray(((values - low) * (256 / (high - low))).clip(0, 255).astype("u1"))


@dataclass(frozen=True)
class ImageFiles:
    """Reads from disk as a uint8 tensor (N, H, W, C) would."""

    files: np.ndarray
    reading: ImageReading
    random_crop: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.files), *self.reading.shape

    def __getitem__(self, rows: Tensor) -> Tensor:
        files = self.files[rows.numpy()]
        return torch.stack([self.reading.read(file, self.random_crop) for file in files])

    def checksum(self) -> int:
        each = _in_threads(lambda i: zlib.crc32(Path(self.files[i]).read_bytes()), len(self.files))
        return zlib.crc32(np.array(each, "<u4").data)


def default_side(files: np.ndarray) -> int:
    sides = []
    for file in files[:: max(len(files) // 200, 1)]:
        with _opened(file) as image:
            sides.append(min(image.size))
    return max(min(statistics.median_low(sides), _DEFAULT_SIDE), 4)


def find_ranges(files: np.ndarray) -> Ranges:
    """One range for all files of a depth, so that they keep their relative brightness."""
    extents: dict[str, tuple[float, float]] = {}
    for depth, low, high in _in_threads(lambda row: _survey(files[row]), len(files)):
        least, most = extents.get(depth, (low, high))
        extents[depth] = min(least, low), max(most, high)
    if colour := extents.pop("16-bit colour", None):
        if colour[1] < _FAINTEST_COLOUR:
            raise UserError(
                "the 16-bit colour images use only their low bits, and Pillow reads only the high "
                "ones. Scale them to the full range, or save them as arrays in an .npz"
            )
        extents["8-bit"] = 0, 255
    return {
        depth: _ALL_16_BITS
        if _fills_16_bits(depth, low, high)
        else (low, high + (depth != "float" or low == high))
        for depth, (low, high) in sorted(extents.items())
    }


def _survey(file: str) -> tuple[str, float, float]:
    """The depth and the extent of a file. An 8-bit one isn't decoded."""
    with _opened(file) as image:
        if (depth := _depth(image)) != "8-bit":
            return depth, *_extent(_values(image, file))
        if image.format in ("PNG", "TIFF") and ";16" in str(getattr(image, "tile", "")):
            return "16-bit colour", *_extent(np.asarray(image.convert("RGB")))
    return depth, 0, 255


def _fills_16_bits(depth: str, low: float, high: float) -> bool:
    return depth == "16-bit" and low >= 0 and high < 2**16 and high - low >= 2**15


def _depth(image: Image.Image) -> str:
    return {"I": "16-bit", "F": "float"}.get(image.mode[0], "8-bit")


def _values(image: Image.Image, picture: Picture) -> np.ndarray:
    values = np.asarray(image, np.float64)
    if not np.isfinite(values).all():
        raise UserError(f"the image {picture} holds NaN or infinity")
    return values


def _extent(values: np.ndarray) -> tuple[float, float]:
    return float(values.min()), float(values.max())


def _upright(image: Image.Image) -> Image.Image:
    # Pillow writes the tags out again, and fails on a badly typed one. So it gets only this one.
    plain = image.copy()
    orientation = image.getexif().get(ExifTags.Base.Orientation)
    plain.info = {key: value for key, value in image.info.items() if key == "transparency"}
    if orientation in range(2, 9):
        plain.getexif()[ExifTags.Base.Orientation] = orientation
        ImageOps.exif_transpose(plain, in_place=True)
    return plain


@contextmanager
def _opened(picture: Picture) -> Iterator[Image.Image]:
    try:
        with (
            nullcontext(picture)
            if isinstance(picture, Image.Image)
            else Image.open(str(picture)) as image
        ):
            yield image
    except UserError:
        raise
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise UserError(f"cannot read the image {picture}: {error}") from error


def _in_threads(work: Callable[[int], T], count: int) -> list[T]:
    parts = [range(start, min(start + 16, count)) for start in range(0, count, 16)]
    pool = ThreadPoolExecutor(torch.get_num_threads())
    try:
        return [item for part in pool.map(lambda rows: [*map(work, rows)], parts) for item in part]
    finally:
        pool.shutdown(cancel_futures=True)  # so that a fault or Ctrl-C doesn't wait for the rest
