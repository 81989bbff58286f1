"""Folders of class folders of image files."""

import statistics
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from adamix_ext.data.arrays import Splits
from adamix_ext.errors import UserError

_EXTENSIONS = {
    ".jpg",
    ".jpeg",
    ".jfif",
    ".png",
    ".bmp",
    ".gif",
    ".webp",
    ".avif",
    ".tif",
    ".tiff",
    ".ppm",
    ".pgm",
}
_SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
_DEFAULT_SIDE = 100  # the paper's ImageNet-R


def _visible(path: Path) -> bool:
    return not path.name.startswith((".", "__"))


def _subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and _visible(path))


def _images_in(folder: Path) -> Iterator[str]:
    for path in sorted(filter(_visible, folder.iterdir())):
        if path.is_dir():
            yield from _images_in(path)
        elif path.suffix.lower() in _EXTENSIONS:
            yield str(path)


def list_images(root: Path) -> Splits:
    """(file names, class names) by split. `root` holds class folders, or train/ and test/ do."""
    roots = {
        _SPLIT_NAMES[path.name.lower()]: path
        for path in _subfolders(root)
        if path.name.lower() in _SPLIT_NAMES
    }
    # A class may be called "train" too; it then holds images, not class folders.
    if "train" not in roots or not _subfolders(roots["train"]):
        roots = {"train": root}
    splits = {}
    for split, folder in roots.items():
        pairs = [(file, group.name) for group in _subfolders(folder) for file in _images_in(group)]
        if not pairs:
            raise UserError(f"{folder} holds neither IDX files nor class folders with images")
        files, names = zip(*pairs, strict=True)
        splits[split] = np.array(files), np.array(names)
    return splits


@contextmanager
def _opened(file: str | Path) -> Iterator[Image.Image]:
    try:
        with Image.open(file) as image:
            yield image
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise UserError(f"cannot read the image {file}: {error}") from error


def default_side(files: np.ndarray) -> int:
    sides = []
    for file in files[:: max(len(files) // 200, 1)]:
        with _opened(file) as image:
            sides.append(min(image.size))
    return max(min(statistics.median_low(sides), _DEFAULT_SIDE), 4)


def read_image(file: str | Path, side: int, random_crop: bool = False) -> Tensor:
    """uint8 (side, side, 3): upright, on white where it is transparent, cropped and scaled."""
    with _opened(file) as stored:
        image = ImageOps.exif_transpose(stored)
        if image.mode.startswith("I"):  # 16 bits, which convert() would clip
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if image.has_transparency_data:
            image = Image.alpha_composite(
                Image.new("RGBA", image.size, "white"), image.convert("RGBA")
            )
        image = image.convert("RGB")
    if random_crop:
        from torchvision.transforms import RandomResizedCrop

        image = RandomResizedCrop(side)(image)
    else:
        image = ImageOps.fit(image, (side, side), Image.Resampling.BILINEAR)
    return torch.from_numpy(np.array(image))


@dataclass(frozen=True)
class ImageFiles:
    """Reads as a uint8 tensor (N, side, side, 3) does, from disk."""

    files: np.ndarray
    side: int
    random_crop: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.files), self.side, self.side, 3

    def __getitem__(self, rows: Tensor) -> Tensor:
        return torch.stack(
            [read_image(file, self.side, self.random_crop) for file in self.files[rows.numpy()]]
        )

    def cropping(self) -> "ImageFiles":
        return replace(self, random_crop=True)

    def read_all(self) -> Tensor:
        images = torch.empty(self.shape, dtype=torch.uint8)

        def read(rows: Tensor) -> None:
            images[rows] = self[rows]

        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            list(pool.map(read, torch.arange(len(images)).split(64)))
        return images
