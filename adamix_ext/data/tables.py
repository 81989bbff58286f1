"""Reads the columns of a table as numbers or as text, in chunks and without guessing."""

import csv
import functools
import io
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
import pandas as pd

from adamix_ext.data.csv_layout import Layout
from adamix_ext.errors import UserError

_WRITTEN_FOR_EMPTY = ["na", "nan"]  # by R and NumPy
_TRUTHS = {"true": "1", "false": "0"}
_ROW_NUMBERS = re.compile(r"(?i:(.*[ _.-])?id|index|row|no\.?|nr\.?|#|unnamed: 0)|.*[a-z]I[dD]")
_TOTAL = re.compile(r"(grand |sub-?)?total:?|sum:?", re.IGNORECASE)


class Numbers(NamedTuple):
    """Measured from a typical value, which keeps the digits of timestamps and the like."""

    origin: float
    offsets: np.ndarray  # float32; NaN where the cell is empty


@dataclass
class Table:
    name: str
    rows: np.ndarray  # their numbers in the file
    columns: dict[str, Numbers | pd.Categorical]
    notes: list[str] = field(default_factory=list)

    def fault(self, row: int, column: str, problem: str) -> UserError:
        return UserError(f"{self.name}, row {self.rows[row]}, column {column!r}: {problem}")


def read_training_table(
    path: Path, target: str, ignore: Collection[str], text: Collection[str], decimal: str
) -> Table:
    """All columns but those to `ignore`, with the target last. Those in `text` stay text."""
    with _named_faults(path):
        layout = Layout.find(str(path), _opener(path), [target])
        last, ignored = layout.place_of(target), {layout.place_of(name) for name in ignore}
        places = [i for i, name in enumerate(layout.header) if name and i not in {*ignored, last}]
        notes = []
        if 0 not in {*ignored, last} and _counts_rows(layout):
            notes.append(f"{layout.title(0)} only counts the rows, and is left out")
            ignored, places = ignored | {0}, [i for i in places if i]
        if not places:
            raise UserError(f"{path} has no feature beside the target {layout.title(last)!r}")
        columns = {layout.title(i): layout.place_of(layout.title(i)) for i in [*places, last]}
        as_text = {layout.place_of(name) for name in text}
        table = _read(layout, columns, as_text, {}, ignored, decimal)
    table.notes += notes
    return table


def read_features(
    source: Path | pd.DataFrame, origins: Mapping[str, float | None], decimal: str
) -> Table:
    """The columns named in `origins`: numbers from their origin, or text where it is None."""
    name, opener = str(source), _opener(source)
    if isinstance(source, pd.DataFrame):
        name, decimal = "the DataFrame", "point"
    with _named_faults(name):
        layout = Layout.find(name, opener, origins)
        columns = {name: layout.place_of(name) for name in origins}
        text = {columns[name] for name, origin in origins.items() if origin is None}
        known = {columns[name]: origin for name, origin in origins.items() if origin is not None}
        unnamed_first = set() if layout.header[0] else {0}
        return _read(layout, columns, text, known, unnamed_first, decimal)


def _opener(source: Path | pd.DataFrame) -> Callable[[], TextIO]:
    if isinstance(source, Path):
        return functools.partial(source.open, encoding="utf-8-sig")
    # With row numbers, so that a row of empty cells still counts.
    return functools.partial(io.StringIO, source.reset_index(drop=True).to_csv())


@contextmanager
def _named_faults(name: object) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise UserError(f"{name} is not UTF-8 text; save it as CSV UTF-8") from error
    except (csv.Error, pd.errors.ParserError) as error:
        raise UserError(
            f"{name} is not a table; look for a stray quote or separator ({str(error).strip()})"
        ) from error


def _counts_rows(layout: Layout) -> bool:
    """Whether the first column holds row numbers: rising if named so, in any order if unnamed."""
    cells, name = [row[0].strip() for row in layout.sample], layout.header[0]
    if not (cells and all(map(str.isdecimal, cells)) and len(set(cells)) == len(cells)):
        return False
    return not name or bool(_ROW_NUMBERS.fullmatch(name) and cells == sorted(cells, key=int))


class _NumberColumn:
    """Gathers a column's numbers, and notes the cells that are none."""

    def __init__(self, origin: float | None) -> None:
        self.origin, self.offsets = origin, bytearray()
        self.numbers = self.words = 0
        self.first_word: tuple[int, str] | None = None

    def add(self, cells: pd.Series, mark: str) -> None:
        if pd.api.types.is_numeric_dtype(cells):
            values, filled = cells.to_numpy(np.float64), cells.notna().to_numpy()
        else:
            lower = cells.str.lower()
            # Swapping the marks makes the other one, a thousands separator, fail to parse.
            pointed = lower.str.translate(str.maketrans({mark: ".", ".": mark, "−": "-"}))
            parsed = pd.to_numeric(pointed.replace(_TRUTHS), errors="coerce")
            values = parsed.to_numpy(np.float64, na_value=np.nan)
            filled = (cells.notna() & ~lower.isin(_WRITTEN_FOR_EMPTY)).to_numpy()
        good = np.abs(values) < 1e18
        words = filled & ~good
        self.numbers, self.words = self.numbers + good.sum(), self.words + words.sum()
        if self.first_word is None and words.any():
            self.first_word = cells[words].index[0], str(cells[words].iloc[0])
        if self.origin is None and good.any():
            self.origin = float(np.quantile(values[good][:101], 0.5, method="lower"))
        offsets = np.where(good, values, np.nan) - (self.origin or 0)
        self.offsets += offsets.astype(np.float32).tobytes()


def _read(
    layout: Layout,
    columns: Mapping[str, int],
    text: set[int],
    origins: Mapping[int, float],
    ignored: set[int],
    decimal: str,
) -> Table:
    """A column that is in neither `text` nor `origins` is what most of its cells are."""
    gathered = {i: _NumberColumn(origins.get(i)) for i in columns.values() if i not in text}
    mark, rows = layout.decimal_mark(decimal, gathered), []
    for chunk in layout.chunks(decimal=mark):
        chunk = _checked(layout, chunk, ignored)
        rows.append(chunk.index.to_numpy())
        for place, column in gathered.items():
            column.add(chunk[place], mark)
    if not sum(map(len, rows)):
        raise UserError(f"{layout.name} has no rows under its header")
    for place, column in gathered.items():
        if column.first_word and (column.numbers >= column.words or place in origins):
            row, word = column.first_word
            remedy = ", leave the column out with --ignore, or list it in --categories"
            raise UserError(
                f"{layout.name}, row {row}, column {layout.title(place)!r}: {word!r} is not a "
                "plain number within ±1e18. Mend or empty the cell"
                + remedy
                * (place not in origins)
            )
    text = text | {place for place, column in gathered.items() if column.words}
    table = Table(layout.name, np.concatenate(rows), {})
    words = _read_text(layout, text, table.rows) if text else {}
    for name, place in columns.items():
        if place in text:
            table.columns[name] = words[place]
        else:
            offsets = np.frombuffer(gathered[place].offsets, np.float32)
            table.columns[name] = Numbers(gathered[place].origin or 0.0, offsets)
    return table


def _read_text(layout: Layout, places: set[int], rows: np.ndarray) -> dict[int, pd.Categorical]:
    """A second pass, since the first takes 007 for 7."""
    parts: dict[int, list[pd.Categorical]] = {place: [] for place in places}
    for chunk in layout.chunks(dtype=dict.fromkeys(places, str)):
        kept = rows[slice(*rows.searchsorted([chunk.index[0], chunk.index[-1] + 1]))]
        for place in places:
            parts[place].append(pd.Categorical(_stripped(chunk[place].loc[kept])))
    return {place: pd.api.types.union_categoricals(part) for place, part in parts.items()}


def _stripped(cells: pd.Series) -> pd.Series:
    cells = cells.astype("string").str.strip()
    return cells.mask(cells == "")


def _checked(layout: Layout, chunk: pd.DataFrame, ignored: set[int]) -> pd.DataFrame:
    """The rows that aren't empty. Refuses those that would be misread."""
    text = [i for i in range(len(layout.header)) if not pd.api.types.is_numeric_dtype(chunk[i])]
    for place in text:
        chunk[place] = cells = _stripped(chunk[place])
        for row, cell in cells[cells.str.contains("\n", na=False)].items():
            first, *_, last = (line.count(layout.separator) for line in cell.split("\n"))
            if last == place and first + place + 1 >= len(list(filter(None, layout.header))):
                raise UserError(
                    f"{layout.name}, row {row}, column {layout.title(place)!r}: a stray quote "
                    "takes the rows below it into this cell. Remove the quote, or double it"
                )
    chunk = chunk.dropna(how="all")
    unnamed = [i for i, name in enumerate(layout.header) if not name and i not in ignored]
    for row, at in np.argwhere(chunk[unnamed].notna())[:1]:
        raise UserError(
            f"{layout.name}, row {chunk.index[row]}: {layout.title(unnamed[at])} has a value but "
            "no name. Remove a stray separator, or name the column"
            + ", or add --ignore 'column 1'"
            * (unnamed[at] == 0)
        )
    if 0 in text and len(chunk) > 1:
        totals = chunk[0].str.fullmatch(_TOTAL.pattern, case=False, na=False).to_numpy(bool)
        if totals[-1] and totals.sum() == 1:
            raise UserError(f"{layout.name}, row {chunk.index[-1]} holds totals; remove it")
    return chunk
