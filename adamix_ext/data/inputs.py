"""Reads whatever a user asks a saved model about, by the model's own preprocessing."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import Tensor

from adamix_ext.data import arrays, columns, tables
from adamix_ext.data.array_form import numbers
from adamix_ext.data.folders import EXTENSIONS, Listing, describe_skipped
from adamix_ext.data.images import ImageReading, Picture
from adamix_ext.data.preprocessing import Preprocessing
from adamix_ext.errors import UserError, listed

Part = tuple[Sequence[str], Tensor]  # a name for each sample, and the samples
_FILES_AT_ONCE = 256


@dataclass
class InputReader:
    preprocessing: Preprocessing
    decimal: str = "auto"
    notes: list[str] = field(default_factory=list)  # what was skipped, filled or unknown

    def read(self, inputs: Any) -> Iterator[Part]:
        """An array, a DataFrame, a PIL image, a path, or a list of images or paths."""
        if isinstance(inputs, pd.DataFrame) and self.preprocessing.columns:
            yield self._table(inputs)
            return
        if isinstance(inputs, str | os.PathLike | Image.Image):
            inputs = [inputs]
        if not isinstance(inputs, Tensor | np.ndarray | pd.DataFrame):
            inputs = list(inputs)
        first = inputs[0] if isinstance(inputs, list | np.ndarray) and len(inputs) else None
        if isinstance(first, str | os.PathLike | Image.Image):
            yield from self._items(inputs)
        elif len(inputs):
            yield from self._array(inputs, "")

    def _items(self, items: Sequence[Any]) -> Iterator[Part]:
        pictures: list[Picture] = []
        for item in items:
            path = item if isinstance(item, Image.Image) else Path(item).expanduser()
            if isinstance(path, Image.Image) or path.suffix.lower() in EXTENSIONS:
                pictures.append(path)
                continue
            if not path.exists():
                raise UserError(f"{path} does not exist")
            if path.is_dir():
                pictures += self._folder(path)
            elif path.suffix.lower() == ".npz":
                yield from self._pictures(pictures)
                pictures = []
                for name, x in arrays.read_npz(path, _sample_arrays).items():
                    yield from self._array(x, f"{path}:{name}")
            elif self.preprocessing.columns:
                yield self._table(path)
            else:
                pictures.append(path)
        yield from self._pictures(pictures)

    def _folder(self, path: Path) -> list[str]:
        listing = Listing()
        files = listing.images_in(path)
        skipped = describe_skipped(listing.skipped)
        if not files:
            raise UserError(f"{path} holds no images" + f", only files: {skipped}" * bool(skipped))
        self.notes += [f"skipped files in {path}: {skipped}"] * bool(skipped)
        return files

    def _pictures(self, pictures: Sequence[Picture]) -> Iterator[Part]:
        form = self.preprocessing.arrays
        if pictures and (len(form.shape) != 3 or form.shape[2] not in (1, 3)):
            raise UserError(f"this model takes {self._wanted()}, not {pictures[0]}")
        reading = self.preprocessing.files or ImageReading(form.shape, {"8-bit": (0, 256)})
        for start in range(0, len(pictures), _FILES_AT_ONCE):
            part = pictures[start : start + _FILES_AT_ONCE]
            samples = reading.read_all(part)
            form.expect_familiar(samples)
            yield [str(picture) for picture in part], samples

    def _array(self, given: Any, name: str) -> Iterator[Part]:
        form, files = self.preprocessing.arrays, self.preprocessing.files
        if self.preprocessing.columns:
            raise UserError(f"this model takes {self._wanted()}, not an array")
        if files and all(_is_photo(x, form.shape) for x in given):
            for names, samples in self._pictures([Image.fromarray(x) for x in given]):
                yield [name] * len(names), samples
            return
        if isinstance(given, list) and isinstance(given[0], Tensor):
            given = torch.stack(given)
        if isinstance(given, Tensor):
            given = given.detach().cpu()
            given = given.float() if given.dtype == torch.bfloat16 else given
        try:
            x = numbers(np.asarray(given))
        except ValueError as error:
            raise UserError(f"this model takes {self._wanted()}: {error}") from error
        x = x[None] if x.shape == form.stored_shape else x
        samples = form.encode(x, f"the samples of {name}" if name else "the samples")
        form.expect_familiar(samples)
        yield [f"{name}[{row}]" for row in range(len(x))], samples

    def _table(self, source: Path | pd.DataFrame) -> Part:
        known = self.preprocessing.columns
        origins = {column.name: column.origin for column in known}
        table = tables.read_features(source, origins, self.decimal)
        self.notes += columns.surprises(table, known)
        features = columns.encode(table, known, np.arange(len(table.rows)))
        return [f"{table.name}:{row}" for row in table.rows], torch.from_numpy(features)

    def _wanted(self) -> str:
        if known := self.preprocessing.columns:
            return f"a table with the columns {listed(column.name for column in known)}"
        return f"arrays whose samples have shape {self.preprocessing.arrays.stored_shape}"


def _is_photo(x: Any, shape: Sequence[int]) -> bool:
    """Whether `x` is the pixels of an image file, which must still be scaled to `shape`."""
    if not isinstance(x, np.ndarray) or x.dtype not in (np.uint8, np.uint16):
        return False
    return (x.ndim == 2 and x.shape[1] > 4) or (x.shape[2:] == (3,) and x.shape != tuple(shape))


def _sample_arrays(names: list[str]) -> list[str]:
    chosen = [name for name in names if re.fullmatch("x(_.*)?", name, re.IGNORECASE)]
    if not chosen and len(names) != 1:
        raise UserError(f"which of the arrays {listed(names)} holds the samples? Name it x")
    return chosen or names
