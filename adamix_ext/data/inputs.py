"""Reads whatever a user asks a saved model about, by the model's own preprocessing."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import Tensor

from adamix_ext.data import arrays, images, schema
from adamix_ext.data.array_form import numbers
from adamix_ext.data.csv_layout import plain
from adamix_ext.data.folders import EXTENSIONS, Listing, describe_skipped
from adamix_ext.data.preprocessing import Preprocessing
from adamix_ext.data.tables import Table, read_table
from adamix_ext.errors import UserError, listed

_FILES_AT_ONCE = 256


class Part(NamedTuple):
    names: Sequence[str]
    samples: Tensor
    ids: Sequence[Any] = ()  # the cells of a table's id column, if it has that


@dataclass
class InputReader:
    preprocessing: Preprocessing
    decimal: str = "auto"
    notes: list[str] = field(default_factory=list)  # what was skipped, filled or unknown

    def read(self, inputs: Any) -> Iterator[Part]:
        """An array, a DataFrame, a PIL image, a path, or a list of images or paths."""
        if isinstance(inputs, str | os.PathLike | Image.Image):
            inputs = [inputs]
        if not isinstance(inputs, Tensor | np.ndarray | pd.DataFrame):
            inputs = list(inputs)
        first = inputs[0] if isinstance(inputs, list | np.ndarray) and len(inputs) else None
        if isinstance(first, str | os.PathLike | Image.Image):
            is_table = self.preprocessing.columns
            yield from map(self._table_file, inputs) if is_table else self._items(inputs)
        elif isinstance(inputs, pd.DataFrame) and self.preprocessing.columns:
            yield self._table(Table("the DataFrame", inputs))
        elif len(inputs):
            yield from self._array(inputs, "")

    def _items(self, items: Sequence[Any]) -> Iterator[Part]:
        pictures: list[images.Picture] = []
        for item in items:
            path = item if isinstance(item, Image.Image) else Path(item).expanduser()
            if isinstance(path, Path) and path.is_dir():
                listing = Listing()
                files, skipped = listing.images_in(path), describe_skipped(listing.skipped)
                if not files:
                    raise UserError(f"{path} holds no images; its files: {skipped or 'none'}")
                if skipped:
                    self.notes.append(f"skipped files in {path}: {skipped}")
                pictures += files
            elif isinstance(path, Path) and path.suffix.lower() == ".npz":
                yield from self._pictures(pictures)
                pictures = []
                for name, x in arrays.read_npz(path, _sample_arrays).items():
                    yield from self._array(x, f"{path}:{name}")
            else:
                pictures.append(path)
        yield from self._pictures(pictures)

    def _pictures(self, pictures: Sequence[images.Picture]) -> Iterator[Part]:
        form = self.preprocessing.arrays
        if pictures and (len(form.shape) != 3 or form.shape[2] not in (1, 3)):
            raise self._refusal(f"not {pictures[0]}")
        reading = self.preprocessing.files or images.ImageReading(form.shape, {"8-bit": (0, 256)})
        images.survey(pictures, self.notes, with_extents=False)
        for start in range(0, len(pictures), _FILES_AT_ONCE):
            part = pictures[start : start + _FILES_AT_ONCE]
            form.check_value_range(samples := reading.read_all(part))
            yield Part([str(picture) for picture in part], samples)

    def _array(self, given: Any, name: str) -> Iterator[Part]:
        form = self.preprocessing.arrays
        if self.preprocessing.columns:
            raise self._refusal("not an array")
        given = [*map(_as_array, given)] if isinstance(given, list) else _as_array(given)
        if self.preprocessing.files and (photos := _photos(given, form.shape)):
            for part in self._pictures([*map(Image.fromarray, photos)]):
                yield Part([name] * len(part.names), part.samples)
            return
        try:
            x = numbers(np.asarray(given))
        except ValueError as error:
            raise self._refusal(f"but {error}") from error
        if x.shape in (form.stored_shape, (form.shape[-1], *form.shape[:-1])):
            x = x[None]
        samples = form.encode(x, f"the samples of {name}" if name else "the samples")
        form.check_value_range(samples)
        yield Part([f"{name}[{row}]" for row in range(len(x))], samples)

    def _table_file(self, item: Any) -> Part:
        columns = self.preprocessing.columns
        if isinstance(item, Image.Image) or Path(item).suffix.lower() in (".npz", *EXTENSIONS):
            raise self._refusal(f"not {item}")
        numeric = {plain(c.name) for c in columns if c.origin is not None and not c.date_format}
        path, names = Path(item).expanduser(), [column.name for column in columns]
        return self._table(read_table(path, names, self.decimal, lambda name: name not in numeric))

    def _table(self, table: Table) -> Part:
        columns, id_column = self.preprocessing.columns, self.preprocessing.id_column
        if lacking := [c.name for c in columns if plain(c.name) not in table.places]:
            raise self._refusal(f"but {table.name} lacks {listed(lacking, 30)}")
        self.notes += table.notes + schema.surprises(table, columns)
        has_ids = id_column and plain(id_column) in table.places
        ids = table.column(str(id_column)).tolist() if has_ids else ()
        features = torch.from_numpy(schema.encode(table, columns, slice(None)))
        return Part([f"{table.name}:{row}" for row in table.cells.index], features, ids)

    def _refusal(self, rest: str) -> UserError:
        wanted = f"arrays whose samples have shape {self.preprocessing.arrays.stored_shape}"
        if columns := self.preprocessing.columns:
            wanted = f"a table with the columns {listed(column.name for column in columns)}"
        return UserError(f"this model takes {wanted}, {rest}")


def _as_array(x: Any) -> np.ndarray:
    if isinstance(x, Tensor):
        x = x.detach().cpu()
        return x.float().numpy() if x.dtype == torch.bfloat16 else x.numpy()
    return np.asarray(x)


def _photos(given: Any, shape: Sequence[int]) -> list[np.ndarray]:
    """One or more, where `given` holds images that must still be scaled to `shape`."""
    is_one = isinstance(given, np.ndarray) and (
        given.ndim == 2 or (given.ndim == 3 and (given.shape[0] == 3 or given.shape[2] in (3, 4)))
    )
    photos = [given] if is_one else list(given)
    if any(x.dtype not in (np.uint8, np.uint16) or x.ndim not in (2, 3) for x in photos):
        return []
    photos = [np.moveaxis(x, 0, 2) if x.ndim == 3 and x.shape[2] > 4 else x for x in photos]
    are_images = all(x.ndim == 2 or (x.shape[2] in (3, 4) and x.itemsize == 1) for x in photos)
    return photos if are_images and any(x.shape != tuple(shape) for x in photos) else []


def _sample_arrays(names: list[str]) -> list[str]:
    chosen = [name for name in names if re.fullmatch("x(_.*)?", name, re.IGNORECASE)]
    if not chosen and len(names) != 1:
        raise UserError(f"which of the arrays {listed(names)} holds the samples? Name it x")
    return chosen or names
