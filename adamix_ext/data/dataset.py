"""Turns any data source into checked splits of one shape, with classes counted from 0."""

import math
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from adamix_ext.data import arrays, folders
from adamix_ext.data.arrays import Splits
from adamix_ext.errors import UserError
from adamix_ext.train.config import Config


@dataclass(frozen=True)
class Split:
    x: Tensor | folders.ImageFiles  # images (N, H, W, C), uint8 or float32; or float32 (N, F)
    y: Tensor


@dataclass(frozen=True)
class Data:
    splits: dict[str, Split]  # train, test, and perhaps val
    classes: list[int] | list[str]
    mean: Tensor  # by channel or feature, of the training split
    std: Tensor
    float_scale: float  # what took the stored floats to grey levels
    fingerprint: int  # tells a resumed run that its data changed

    @property
    def sample_shape(self) -> tuple[int, ...]:
        return tuple(self.splits["train"].x.shape[1:])


def load_data(config: Config) -> Data:
    stored, from_files = _read(config.data)
    splits = {name: _checked(name, *stored.pop(name)) for name in sorted(stored)}
    classes = np.unique(splits["train"][1])
    if len(classes) < 2:
        raise UserError(f"the training data must have at least 2 classes, got {classes.tolist()}")
    for name, (_, labels) in splits.items():
        if unknown := sorted(set(labels.tolist()) - set(classes.tolist())):
            raise UserError(
                f"the {name} split has labels that the training split lacks: {unknown[:5]}"
            )
    splits = _draw_splits(splits, config)

    samples: dict[str, Tensor | folders.ImageFiles] = {}
    scale = 1.0
    if from_files:
        samples |= _image_files(splits, config)
    else:
        scale, tensors = _tensors(splits, config.channels)
        samples |= tensors
    ready = {
        name: Split(samples[name], torch.from_numpy(np.searchsorted(classes, splits[name][1])))
        for name in sorted(splits)
    }
    fingerprint = 0
    for split in ready.values():
        content = split.x if isinstance(split.x, Tensor) else split.x[torch.tensor([0, -1])]
        for tensor in content, split.y:
            fingerprint = zlib.crc32(tensor.numpy().data, fingerprint)
    return Data(ready, classes.tolist(), *_statistics(ready["train"].x), scale, fingerprint)


def _read(source: str) -> tuple[Splits, bool]:
    """The splits, and whether their samples are the names of image files."""
    path = Path(source).expanduser()
    if source == "digits":
        return arrays.read_digits(), False
    if source in arrays.NAMED:
        return arrays.read_named(source), False
    if path.is_file():
        return arrays.read_npz(path), False
    if not path.is_dir():
        names = ", ".join(("digits", *arrays.NAMED))
        raise UserError(f"data {source!r} is no file or folder, nor one of {names}")
    if arrays.idx_files(path):
        return arrays.read_idx_folder(path), False
    return folders.list_images(path), True


def _checked(name: str, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if x.ndim == 0 or y.ndim == 0 or len(x) != len(y) or x.size == 0:
        raise UserError(
            f"the {name} split needs samples, and one label for each; "
            f"got shapes {x.shape} and {y.shape}"
        )
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    elif y.ndim == 2 and np.isin(y, (0, 1)).all() and (y.sum(1) == 1).all():
        y = y.argmax(1)
    if y.ndim != 1:
        raise UserError(
            f"the {name} labels must be one class a sample, or one-hot rows; got shape {y.shape}"
        )
    if y.dtype.kind == "f" and (fractional := ~np.isfinite(y) | (y != y.round())).any():
        raise UserError(
            f"the {name} labels must be classes, "
            f"got {y[fractional][0]} in row {fractional.argmax()}"
        )
    if x.dtype.kind == "f" and not (finite := np.isfinite(x).reshape(len(x), -1).all(1)).all():
        raise UserError(f"the {name} samples hold NaN or infinity, first in row {finite.argmin()}")
    return x, y.astype(str if y.dtype.kind in "SU" else np.int64)


def _draw_splits(splits: Splits, config: Config) -> Splits:
    """Holds out what is missing or asked for, then thins the training split, class by class."""
    splits, random = dict(splits), np.random.default_rng(config.split_seed)

    def take(share: float, least: int, spare: int) -> np.ndarray:
        labels = splits["train"][1]
        order = random.permutation(len(labels))
        order = order[np.argsort(labels[order], kind="stable")]
        chosen = np.zeros(len(labels), bool)
        for rows in np.split(order, np.unique(labels, return_counts=True)[1].cumsum()[:-1]):
            chosen[rows[: min(max(round(share * len(rows)), least), len(rows) - spare)]] = True
        return chosen

    def hold_out(name: str, share: float) -> None:
        chosen, (x, y) = take(share, least=0, spare=1), splits["train"]
        if not chosen.any():
            raise UserError(
                f"{len(y)} samples are too few to hold out a {name} split of {share:.0%} of "
                "each class"
            )
        splits[name], splits["train"] = (x[chosen], y[chosen]), (x[~chosen], y[~chosen])

    if "test" not in splits and "val" in splits:
        splits["test"] = splits.pop("val")
    if "test" not in splits:
        hold_out("test", config.test_fraction)
    if config.val_fraction and "val" in splits:
        raise UserError("the data has a validation split of its own; leave out val_fraction")
    if config.val_fraction:
        hold_out("val", config.val_fraction)
    if config.fraction < 1:
        kept = take(config.fraction, least=1, spare=0)
        splits["train"] = splits["train"][0][kept], splits["train"][1][kept]
    return splits


def _image_files(splits: Splits, config: Config) -> dict[str, Tensor | folders.ImageFiles]:
    side = config.image_size or folders.default_side(splits["train"][0])
    files = {name: folders.ImageFiles(x, side) for name, (x, _) in splits.items()}
    fits = sum(math.prod(part.shape) for part in files.values()) <= config.resident_gb * 2**30
    return {name: part.read_all() if fits else part for name, part in files.items()}


def channels_last(x: np.ndarray, channels: str | None) -> np.ndarray:
    """(N, H, W, C) for images, and (N, F) for vectors."""
    if x.dtype.kind not in "buif" or not 1 <= x.ndim <= 4:
        raise UserError(
            "samples must be numbers of shape (N, F), (N, H, W) or with channels; "
            f"got {x.dtype} of shape {x.shape}"
        )
    if x.ndim < 4:
        return x if x.ndim == 2 else x[..., None]
    if channels is None:
        _, first, middle, last = x.shape
        if (first <= 4) != (last <= 4):
            channels = "first" if first <= 4 else "last"
        elif (first == middle) != (middle == last):
            channels = "last" if first == middle else "first"
        else:
            raise UserError(
                f"the channel axis of shape {x.shape} is unclear; give --channels first or last"
            )
    return np.moveaxis(x, 1, -1) if channels == "first" else x


def _tensors(splits: Splits, channels: str | None) -> tuple[float, dict[str, Tensor]]:
    """Images become uint8 where that loses nothing; all else becomes float32."""
    samples = {name: channels_last(x, channels) for name, (x, _) in splits.items()}
    shape = samples["train"].shape[1:]
    for name, x in samples.items():
        if x.shape[1:] != shape:
            raise UserError(
                f"the {name} samples have shape {x.shape[1:]}, but the training samples {shape}"
            )
    for scale in (1.0, 255.0) if len(shape) == 3 else ():
        levels = {name: _grey_levels(x, scale) for name, x in samples.items()}
        if all(x is not None for x in levels.values()):
            return scale, {name: torch.from_numpy(x) for name, x in levels.items()}
    return 1.0, {
        name: torch.from_numpy(np.ascontiguousarray(x, np.float32)) for name, x in samples.items()
    }


def _grey_levels(x: np.ndarray, scale: float) -> np.ndarray | None:
    if x.dtype == np.uint8:
        return np.ascontiguousarray(x)
    levels = np.empty(x.shape, np.uint8)
    for start in range(0, len(x), 256):
        scaled = x[start : start + 256].astype(np.float32) * scale
        levels[start : start + 256] = scaled.round().clip(0, 255)
        if not np.allclose(levels[start : start + 256], scaled, rtol=1e-6, atol=0):
            return None
    return levels


def _statistics(x: Tensor | folders.ImageFiles) -> tuple[Tensor, Tensor]:
    """Of all rows of a table, and of up to 32 million values from images."""
    rows = x.shape[0]
    count = rows if len(x.shape) == 2 else min(rows, max(2**25 // math.prod(x.shape[1:]), 1))
    chosen = torch.linspace(0, rows - 1, count, dtype=torch.float64).round().long()
    std, mean = torch.std_mean(x[chosen].flatten(0, -2).float(), 0, correction=0)
    return mean, std.masked_fill(std == 0, 1)
