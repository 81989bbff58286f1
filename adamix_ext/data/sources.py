"""The three kinds of data. Each reads its own splits, and turns their rows into samples."""

import functools
import hashlib
import math
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from adamix_ext.data import arrays, images, schema, targets
from adamix_ext.data.array_form import ArrayForm, numbers
from adamix_ext.data.csv_layout import plain
from adamix_ext.data.folders import Listing
from adamix_ext.data.images import ImageFiles, ImageReading
from adamix_ext.data.options import ARRAYS, FOLDER, NAMED_SETS, TABLE, DataOptions
from adamix_ext.data.preprocessing import Preprocessing
from adamix_ext.data.splits import TITLES, by_split
from adamix_ext.data.tables import Table, read_table
from adamix_ext.errors import UserError, listed
from adamix_ext.memory import expect_room
from adamix_ext.runs.options import names_in

Samples = Tensor | ImageFiles  # images (N, H, W, C), uint8 or float32; or float32 (N, F)


class Source:
    """Arrays, and the base of the other kinds. Its own splits are called its parts."""

    kind = ARRAYS

    def __init__(self, parts: Mapping[str, tuple[Any, np.ndarray]], label_name: str) -> None:
        self.samples = {name: x for name, (x, _) in parts.items()}
        self.labels = {name: y for name, (_, y) in parts.items()}
        self.label_name = label_name
        self.notes: list[str] = []
        self.skipped: Mapping[str, int] = {}  # files, by the reason

    @functools.cached_property
    def digests(self) -> dict[str, np.ndarray]:
        """A number for each sample, which equal samples share."""
        return {name: _digests(x) for name, x in self.samples.items()}

    def checksum(self) -> int:
        """Tells a resumed run that its data changed."""
        parts = (p[name] for name in sorted(self.labels) for p in (self.digests, self.labels))
        return zlib.crc32(b"".join(part.tobytes() for part in parts))

    def names(self, part: str) -> np.ndarray:
        return np.arange(len(self.labels[part]))

    def fit(self, rows: np.ndarray, options: DataOptions, notes: list[str]) -> Preprocessing:
        """From these training rows."""
        scale = arrays.DIGITS_SCALE if options.data == "digits" else None
        form = ArrayForm.of(self.samples, options.channels, scale)
        return Preprocessing(form.with_origin(self.samples["train"][rows[:: len(rows) // 100 + 1]]))

    def encode(self, part: str, rows: Any, how: Preprocessing, options: DataOptions) -> Samples:
        where = f"the {TITLES[part]} samples"
        return how.arrays.encode(self.samples[part][rows], where, how.arrays.grey_levels)


class ImageSource(Source):
    """Its samples are the names of files."""

    kind = FOLDER

    def __init__(self, root: Path, options: DataOptions) -> None:
        listing = Listing(names_in(options.ignore))
        super().__init__(listing.splits(root, options.folders), "the folders")
        self.root, self.notes, self.skipped = root, listing.notes, listing.skipped
        self.files = np.concatenate(list(self.samples.values()))

    @functools.cached_property
    def digests(self) -> dict[str, np.ndarray]:
        def of(file: str) -> int:
            return _digest(Path(file).read_bytes())

        return {name: np.array(images.each(of, x), np.int64) for name, x in self.samples.items()}

    def names(self, part: str) -> np.ndarray:
        return np.array([str(Path(file).relative_to(self.root)) for file in self.samples[part]])

    def fit(self, rows: np.ndarray, options: DataOptions, notes: list[str]) -> Preprocessing:
        with images.naming_all_damage(self.files):
            found = images.survey(self.files, notes, with_extents=True)
        surveys = dict(zip(self.files, found, strict=True))
        training = [surveys[file] for file in self.samples["train"][rows]]
        side = options.image_size or images.default_side(training)
        reading = ImageReading((side, side, 3), images.ranges_of(training), options.fit != "whole")
        if self._stays_on_disk(reading, options):
            images.expect_undamaged(self.files)
        form = ArrayForm(reading.shape, grey_levels=True, extent=(0, 255, 255))
        return Preprocessing(form, reading)

    def encode(self, part: str, rows: Any, how: Preprocessing, options: DataOptions) -> Samples:
        assert how.files is not None
        if self._stays_on_disk(how.files, options):
            return ImageFiles(self.samples[part][rows], how.files)
        with images.naming_all_damage(self.files):
            return how.files.read_all(self.samples[part][rows])

    def _stays_on_disk(self, reading: ImageReading, options: DataOptions) -> bool:
        size = len(self.files) * math.prod(reading.shape)
        if size > options.resident_gb * 2**30 or options.fit == "random":
            return True
        expect_room(
            size, f"{len(self.files):,} images", "Lower --resident-gb to leave them on disk"
        )
        return False


class TableSource(Source):
    kind = TABLE
    samples: dict[str, Table]

    def __init__(self, files: Mapping[str, Path], options: DataOptions) -> None:
        text = set(map(plain, names_in(f"{options.ignore},{options.categories}")))
        task, known = asked_task(options, options.target), [options.target]
        read = functools.partial(read_table, decimal=options.decimal, target=options.target)
        parts, notes = {}, []
        for name in sorted(files, key=lambda name: name != "train"):
            table = read(files[name], known, is_text=text.__contains__)
            known += table.cells.columns.tolist()  # by which a test table's header is found too
            has_column = plain(options.target) in table.places
            if has_column and len((part := targets.table_labels(table, options, task))[1]):
                parts[name] = part
            elif name == "train":
                raise UserError(f"the column {options.target!r} of {table.name} is empty")
            else:
                notes.append(f"{files[name].name} has no target, so it is no {TITLES[name]} split")
        super().__init__(parts, options.target)
        self.options = options
        self.notes = notes + [note for table in self.samples.values() for note in table.notes]

    @functools.cached_property
    def kinds(self) -> tuple[list[schema.Column], list[str]]:
        return schema.infer_columns(self.samples["train"], self.options)

    @functools.cached_property
    def digests(self) -> dict[str, np.ndarray]:
        columns = schema.fit_columns(self.samples["train"], self.kinds[0], slice(None))
        return {
            name: _digests(schema.encode(table, columns, slice(None)))
            for name, table in self.samples.items()
        }

    def checksum(self) -> int:
        return zlib.crc32(repr([table.checksum for table in self.samples.values()]).encode())

    def names(self, part: str) -> np.ndarray:
        return self.samples[part].cells.index.to_numpy()

    def fit(self, rows: np.ndarray, options: DataOptions, notes: list[str]) -> Preprocessing:
        table, (found, identifiers) = self.samples["train"], self.kinds
        columns = schema.fit_columns(table, found, rows)
        empty = {column.name for column in found} - {column.name for column in columns}
        names = {
            "identifiers, left out unless you give --keep": identifiers,
            "categories": [f"{c.name} ({len(c.categories)})" for c in columns if c.categories],
            "dates": [column.name for column in columns if column.date_format],
            "empty in training, left out": sorted(empty),
        }
        notes += [f"{title}: {listed(items)}" for title, items in names.items() if items]
        for part in self.samples.values():
            notes += schema.surprises(part, columns)
        form = ArrayForm([sum(len(column.features) for column in columns)])
        id_column = max(identifiers, key=lambda n: bool(schema.ID_NAME.fullmatch(n)), default=None)
        return Preprocessing(form, columns=columns, id_column=id_column)

    def encode(self, part: str, rows: Any, how: Preprocessing, options: DataOptions) -> Samples:
        return torch.from_numpy(schema.encode(self.samples[part], how.columns, rows))


def read_source(options: DataOptions) -> Source:
    path = Path(options.data)
    if options.data in NAMED_SETS:
        return _checked_arrays(arrays.read_named(options.data))
    if not path.exists():
        raise UserError(
            f"data {options.data!r} is no file or folder, nor one of {listed(NAMED_SETS)}"
        )
    if path.is_dir():
        if options.target and (tables := _split_tables(path)):
            return TableSource(tables, options)
        if arrays.idx_files(path):
            return _checked_arrays(arrays.read_idx_folder(path))
        return ImageSource(path, options)
    if options.target and path.suffix.lower() != ".npz":
        return TableSource({"train": path}, options)
    return _checked_arrays(*arrays.read_npz_splits(path))


def asked_task(options: DataOptions, label_name: str) -> str:
    is_listed = plain(label_name) in map(plain, names_in(options.categories))
    return "classes" if is_listed and options.task == "auto" else options.task


def _split_tables(folder: Path) -> dict[str, Path]:
    files = [f for f in folder.iterdir() if {".csv", ".tsv"} & {*map(str.lower, f.suffixes)}]
    names = by_split(
        sorted(f.name for f in files if f.name[0] != "."), "Move one out of the folder"
    )
    return {split: folder / name for split, name in names.items()} if "train" in names else {}


def _checked_arrays(
    parts: arrays.Splits, label_name: str = "y_train", unused: Iterable[str] = ()
) -> Source:
    for name, (x, y) in parts.items():
        if x.ndim == 0 or y.ndim == 0 or len(x) != len(y) or x.size == 0:
            raise UserError(
                f"the {TITLES[name]} split needs samples, and one label for each; "
                f"got shapes {x.shape} and {y.shape}"
            )
        if x.dtype.kind == "f" and not (good := np.isfinite(x).reshape(len(x), -1).all(1)).all():
            raise UserError(
                f"the {TITLES[name]} samples hold NaN or infinity, first in row {good.argmin()}"
            )
        parts[name] = numbers(x), targets.array_labels(y, f"the {TITLES[name]} labels")
    source = Source(parts, label_name)
    if unused:
        source.notes.append(f"arrays that are not used: {listed(unused)}")
    return source


def _digest(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8], signed=True)


def _digests(x: np.ndarray) -> np.ndarray:
    return np.fromiter((_digest(row.tobytes()) for row in x), np.int64, len(x))
