"""Turns any source into checked splits of one shape, with classes counted from 0."""

import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from adamix_ext.data import arrays, columns, images, labels, release_0_1, tables
from adamix_ext.data.array_form import ArrayForm
from adamix_ext.data.csv_layout import plain
from adamix_ext.data.folders import Listing, describe_skipped
from adamix_ext.data.images import ImageFiles, ImageReading
from adamix_ext.data.preprocessing import Preprocessing
from adamix_ext.data.splits import TITLES, Draw
from adamix_ext.errors import UserError, counted, listed
from adamix_ext.memory import expect_room

NAMES = "digits", *arrays.NAMED
Samples = Tensor | ImageFiles  # images (N, H, W, C), uint8 or float32; or float32 (N, F)


@dataclass(frozen=True)
class Source:
    """What to read, and how to split it."""

    data: str
    target: str
    ignore: tuple[str, ...]
    categories: tuple[str, ...]
    decimal: str
    channels: str
    folders: str
    image_size: int  # 0 to choose one
    centre_crop: bool
    resident_bytes: float  # a folder that needs more stays on disk
    test_fraction: float
    val_fraction: float
    fraction: float
    split_seed: int
    as_release_0_1: bool


@dataclass(frozen=True)
class Split:
    x: Samples
    y: Tensor
    names: np.ndarray  # of each sample: its file, or its row in the source


@dataclass(frozen=True)
class Dataset:
    splits: dict[str, Split]  # train, and val or test or both
    classes: list[Any]
    preprocessing: Preprocessing
    drawn: frozenset[str]  # the splits that depend on the split's seed
    skipped: Mapping[str, int]  # files, by the reason
    notes: list[str]
    checksums: dict[str, int]  # tell a resumed run that its data changed

    @property
    def final_split(self) -> str:
        return "test" if "test" in self.splits else "val"

    def describe(self) -> list[str]:
        sizes = (
            f"{len(self.splits[name].y):,} {title}" + " (drawn)" * (name in self.drawn)
            for name, title in TITLES.items()
            if name in self.splits
        )
        lines = [
            f"samples: {', '.join(sizes)}",
            f"classes: {len(self.classes)}: {listed(self.classes, 12)}",
            f"a sample: {describe_sample(self.preprocessing)}",
        ]
        if self.skipped:
            lines.append(f"skipped files: {describe_skipped(self.skipped)}")
        return lines + [f"note: {note}" for note in self.notes]


def describe_sample(preprocessing: Preprocessing) -> str:
    *size, last = preprocessing.arrays.shape
    if preprocessing.columns:
        return f"{counted(last, 'feature')} from {counted(len(preprocessing.columns), 'column')}"
    how = (preprocessing.files or preprocessing.arrays).describe()
    if not size:
        return f"{counted(last, 'feature')}; {how}"
    return f"an image {size[0]} high and {size[1]} wide, of {counted(last, 'channel')}; {how}"


@dataclass
class _Stored:
    """(samples, labels) by split, as the source has them. A sample may be a file or a row."""

    splits: arrays.Splits
    label_name: str = "y_train"
    from_files: bool = False
    table: tables.Table | None = None
    skipped: Mapping[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def load_dataset(source: Source) -> Dataset:
    stored = _read(source)
    classes = _check_labels(stored, source)
    picks, drawn = _pick_rows(stored, source)
    raw = {name: stored.splits[part][0][rows] for name, (part, rows) in picks.items()}
    samples: Mapping[str, Samples]
    if stored.table is not None:
        features = columns.fit_columns(stored.table, raw["train"], source.categories)
        preprocessing = Preprocessing.of_table(features)
        samples = {
            name: torch.from_numpy(columns.encode(stored.table, features, rows))
            for name, rows in raw.items()
        }
        stored.notes += stored.table.notes
    elif stored.from_files:
        preprocessing, samples = _read_images(raw, source)
    else:
        scale = arrays.DIGITS_SCALE if source.data == "digits" else None
        form = ArrayForm.of(raw, source.channels, scale)
        form = form if source.as_release_0_1 else form.with_origin(raw["train"])
        preprocessing = Preprocessing(form)
        samples = {name: form.encode(x, "the samples", form.grey_levels) for name, x in raw.items()}

    splits = {}
    for name, (part, rows) in picks.items():
        y = stored.splits[part][1]
        names = np.arange(len(y)) if stored.table is None else stored.table.rows
        ids = torch.from_numpy(np.searchsorted(classes, y[rows]))
        splits[name] = Split(samples[name], ids, raw[name] if stored.from_files else names[rows])
    preprocessing.standardise_by(splits["train"].x)
    facts = drawn, stored.skipped, stored.notes, _checksums(splits)
    return Dataset(splits, classes.tolist(), preprocessing, *facts)


def _read(source: Source) -> _Stored:
    path = Path(source.data)
    if source.data in NAMES:
        named = source.data != "digits"
        return _Stored(arrays.read_named(source.data) if named else arrays.read_digits())
    if path.is_file():
        is_table = source.target and path.suffix.lower() != ".npz"
        return _read_table(path, source) if is_table else _read_npz(path, source)
    if not path.is_dir():
        raise UserError(f"data {source.data!r} is no file or folder, nor one of {listed(NAMES)}")
    if arrays.idx_files(path):
        return _Stored(arrays.read_idx_folder(path))
    if source.as_release_0_1:
        return _Stored(release_0_1.folder_splits(path), from_files=True)
    listing = Listing(source.ignore)
    splits = listing.splits(path, source.folders)
    return _Stored(splits, from_files=True, skipped=listing.skipped, notes=listing.notes)


def _read_npz(path: Path, source: Source) -> _Stored:
    pairs: dict[str, tuple[str, str]] = {}
    unused: list[str] = []

    def wanted(names: list[str]) -> list[str]:
        known = [n for n in names if n.lower() in release_0_1.ARRAYS or not source.as_release_0_1]
        pairs.update(arrays.split_arrays(path, known))
        used = [name for pair in pairs.values() for name in pair]
        unused.extend(name for name in names if name not in used)
        return used

    found = arrays.read_npz(path, wanted)
    splits = {split: (found[x], found[y]) for split, (x, y) in pairs.items()}
    notes = [f"arrays that are not used: {listed(unused)}"] * bool(unused)
    return _Stored(splits, pairs["train"][1], notes=notes)


def _read_table(path: Path, source: Source) -> _Stored:
    text = *source.categories, source.target
    table = tables.read_training_table(path, source.target, source.ignore, text, source.decimal)
    name, cells = columns.pop_target(table)
    assert not isinstance(cells, tables.Numbers)
    y = columns.class_labels(table, name, cells, plain(name) in map(plain, source.categories))
    return _Stored({"train": (np.arange(len(y)), y)}, name, table=table)


def _check_labels(stored: _Stored, source: Source) -> np.ndarray:
    """Leaves one class for each sample in `stored`, and returns the classes."""
    for name, (x, y) in stored.splits.items():
        if x.ndim == 0 or y.ndim == 0 or len(x) != len(y) or x.size == 0:
            raise UserError(
                f"the {TITLES[name]} split needs samples, and one label for each; "
                f"got shapes {x.shape} and {y.shape}"
            )
        if x.dtype.kind == "f" and not (good := np.isfinite(x).reshape(len(x), -1).all(1)).all():
            raise UserError(
                f"the {TITLES[name]} samples hold NaN or infinity, first in row {good.argmin()}"
            )
        stored.splits[name] = x, labels.as_classes(y, f"the {TITLES[name]} labels")
    y = stored.splits["train"][1]
    if not (source.as_release_0_1 or plain(stored.label_name) in map(plain, source.categories)):
        labels.refuse_measurements(y, stored.label_name, has_held_out=len(stored.splits) > 1)
    classes = np.unique(y)
    if len(classes) < 2:
        raise UserError(f"the training data must have at least 2 classes, got {classes.tolist()}")
    for name, (_, y) in stored.splits.items():
        if unknown := sorted(set(np.unique(y).tolist()) - set(classes.tolist())):
            raise UserError(
                f"the {TITLES[name]} split has labels that the training split lacks: {unknown[:5]}"
            )
    return classes


def _pick_rows(
    stored: _Stored, source: Source
) -> tuple[dict[str, tuple[str, Any]], frozenset[str]]:
    """For each split, the stored split and the rows that it takes; and which splits were drawn."""
    picks: dict[str, tuple[str, Any]] = {name: (name, slice(None)) for name in stored.splits}
    draw, drawn = Draw(stored.splits["train"][1], source.split_seed), {}
    if len(picks) == 1:
        drawn["test"] = draw.hold_out("test", source.test_fraction)
    if source.val_fraction:
        if "val" in picks and "test" in picks:
            raise UserError("the data has a validation split of its own; leave out --val-fraction")
        if "val" in picks:
            picks["test"] = picks.pop("val")
            stored.notes.append("the data's own validation split tests, as another is drawn")
        drawn["val"] = draw.hold_out("val", source.val_fraction)
    if source.fraction < 1:
        draw.thin(source.fraction)
    if drawn or source.fraction < 1:
        picks["train"] = "train", draw.training
    picks |= {name: ("train", rows) for name, rows in drawn.items()}
    return picks, frozenset([*drawn, *["train"] * (source.fraction < 1)])


def _read_images(
    files: Mapping[str, np.ndarray], source: Source
) -> tuple[Preprocessing, Mapping[str, Samples]]:
    every = np.concatenate(list(files.values()))
    side, old = source.image_size or images.default_side(files["train"]), source.as_release_0_1
    ranges = release_0_1.RANGES if old else images.find_ranges(every)
    reading = ImageReading((side, side, 3), ranges, source.centre_crop, draft=not old)
    form = ArrayForm(reading.shape, grey_levels=True, extent=(0, 255, 255))
    preprocessing, size = Preprocessing(form, reading), len(every) * math.prod(reading.shape)
    if size > source.resident_bytes:
        return preprocessing, {name: ImageFiles(part, reading) for name, part in files.items()}
    expect_room(size, f"{len(every):,} images", "Lower --resident-gb, so that they stay on disk")
    return preprocessing, {name: reading.read_all(part) for name, part in files.items()}


def _checksums(splits: Mapping[str, Split]) -> dict[str, int]:
    samples = files = 0
    for name in ("test", "train", "val") if "test" in splits else ("val", "train"):
        if split := splits.get(name):
            x = split.x if isinstance(split.x, Tensor) else split.x[torch.tensor([0, -1])]
            samples = zlib.crc32(split.y.numpy().data, zlib.crc32(x.numpy().data, samples))
            if isinstance(split.x, ImageFiles):
                files = zlib.crc32(split.x.checksum().to_bytes(4), files)
    return {"data_fingerprint": samples, "files_fingerprint": files}
