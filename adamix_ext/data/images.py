"""Turns image files into grey levels of one size."""

import statistics
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps
from torch import Tensor

from adamix_ext.errors import UserError, listed

Picture = str | Path | Image.Image
# For each depth of image, the values that become the grey levels 0 and 256.
Ranges = Mapping[str, Sequence[float]]

RESIZE_FILTER = "Pillow's bilinear filter, which antialiases"
_JPEG, _MOST_PIXELS, _OPENING = ("JPEG", "MPO"), 2**28, threading.Lock()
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
            is_huge = image.width * image.height > 2**26
            if image is not picture and (is_huge or (self.draft and not random_crop)):
                image.draft(None, (2 * max(height, width),) * 2)
            image = _upright(self._in_8_bits(image, picture), image)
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
        each(lambda row: images[row].copy_(self.read(pictures[row])).dim(), range(len(pictures)))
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
        if depth == "16-bit PPM" and depth not in self.ranges:
            depth = "8-bit"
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


class Survey(NamedTuple):
    side: int  # the shorter one
    depth: str
    extent: tuple[float, float]
    has_frames: bool


def survey(
    pictures: Sequence[Picture] | np.ndarray, notes: list[str], with_extents: bool
) -> list[Survey]:
    """Only `with_extents` are images of over 8 bits decoded."""

    def of(picture: Picture) -> Survey:
        with _opened(picture) as image:
            side, depth, extent = min(image.size), _depth(image), (0.0, 255.0)
            has_frames = image.format not in _JPEG and getattr(image, "is_animated", False)
            if not with_extents:
                return Survey(side, depth, extent, has_frames)
            if depth != "8-bit":
                extent = _extent(_values(image, picture))
            elif image.format in ("PNG", "TIFF") and ";16" in str(getattr(image, "tile", "")):
                depth, extent = "16-bit colour", _extent(np.asarray(image.convert("RGB")))
        return Survey(side, depth, extent, has_frames)

    surveys = each(of, pictures)
    if stacks := [name for name, found in zip(pictures, surveys, strict=True) if found.has_frames]:
        notes.append(f"of several frames, only the first is read: {listed(stacks, 3)}")
    return surveys


def expect_undamaged(files: np.ndarray) -> None:
    def decode(file: str) -> None:
        with _opened(file) as image:
            image.draft(None, (1, 1))
            image.load()

    each(decode, files)


@contextmanager
def naming_all_damage(files: np.ndarray) -> Iterator[None]:
    """Where one of them is refused, the others are tried too."""
    try:
        yield
    except UserError:
        expect_undamaged(files)
        raise


def default_side(surveys: Sequence[Survey]) -> int:
    return max(min(statistics.median_low(found.side for found in surveys), _DEFAULT_SIDE), 4)


def ranges_of(surveys: Sequence[Survey]) -> Ranges:
    """One range for all files of a depth, so that they keep their relative brightness."""
    extents: dict[str, tuple[float, float]] = {}
    for _, depth, (low, high), _ in surveys:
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


def _fills_16_bits(depth: str, low: float, high: float) -> bool:
    return depth.startswith("16-bit") and low >= 0 and high < 2**16 and high - low >= 2**15


def _depth(image: Any) -> str:
    if image.format == "PPM" and [*image.tile, "none"][0][::3] == ("ppm", ("RGB", 65535)):
        return "16-bit PPM"
    return {"I": "16-bit", "F": "float"}.get(image.mode[0], "8-bit")


def _values(image: Any, picture: Picture) -> np.ndarray:
    if _depth(image) == "16-bit PPM":  # which Pillow would cut to 8 bits
        shape = image.height, image.width, 3
        values = np.fromfile(image.filename, ">u2", np.prod(shape), offset=image.tile[0][2])
        return values.reshape(shape).astype(np.float64)
    values = np.asarray(image, np.float64)
    if not np.isfinite(values).all():
        raise UserError(f"the image {picture} holds NaN or infinity")
    return values


def _extent(values: np.ndarray) -> tuple[float, float]:
    return float(values.min()), float(values.max())


def _upright(image: Image.Image, tagged: Image.Image) -> Image.Image:
    # Pillow writes the tags out again, and fails on a badly typed one. So it gets only this one.
    plain = image.copy()
    orientation = tagged.getexif().get(ExifTags.Base.Orientation)
    plain.info = {key: value for key, value in image.info.items() if key == "transparency"}
    if orientation in range(2, 9):
        plain.getexif()[ExifTags.Base.Orientation] = orientation
        ImageOps.exif_transpose(plain, in_place=True)
    return plain


def _open(path: str) -> Image.Image:
    """With a limit of our own, which lets a large JPEG through, as it decodes at a fraction."""
    with _OPENING:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            image = Image.open(path)
        finally:
            Image.MAX_IMAGE_PIXELS = limit
    if image.width * image.height > _MOST_PIXELS * (4 if image.format in _JPEG else 1):
        image.close()
        raise UserError(f"the image {path} is too large, at {image.width}×{image.height} pixels")
    return image


@contextmanager
def _opened(picture: Picture) -> Iterator[Image.Image]:
    try:
        opening = nullcontext(picture) if isinstance(picture, Image.Image) else _open(str(picture))
        with opening as image:
            yield image
    except UserError:
        raise
    except Exception as error:  # each of Pillow's decoders has its own
        raise UserError(f"cannot read the image {picture}: {error}") from error


def each[T](work: Callable[[Any], T], items: Any) -> list[T]:
    """In threads. A refusal names all the items at fault."""
    faults: list[str] = []

    def of_part(start: int) -> list[T]:
        results = []
        for item in items[start : start + 16]:
            try:
                results.append(work(item))
            except UserError as error:
                faults.append(str(error))
        return results

    pool = ThreadPoolExecutor(torch.get_num_threads())
    try:
        parts = list(pool.map(of_part, range(0, len(items), 16)))
    finally:
        pool.shutdown(cancel_futures=True)  # so that Ctrl-C doesn't wait for the rest
    if faults:
        raise UserError("\n".join(sorted(faults)))
    return [result for part in parts for result in part]
