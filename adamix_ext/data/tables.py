"""Reads the cells of a table, in one pass over its source. The schema says what they mean."""

import csv
import functools
import gzip
import itertools
import re
import tempfile
import warnings
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import pandas as pd

from adamix_ext.data.csv_layout import Layout, find_layout, plain, rows_in
from adamix_ext.errors import UserError, listed

UNNAMED_FIRST = "column 1"
_HEADER_LINES = 500
_ONE_MARK = re.compile(r"\s*[-+−]?\d*([.,])\d+([eE][-+]?\d+)?\s*")
_MAYBE_THOUSANDS = re.compile(r"\s*[-+−]?[1-9]\d{0,2}[.,]\d{3}\s*")
_NO_CONTENT = re.compile(r"\s*(:?--[-:\s]*)?")  # also Markdown's rule under the header
_TOTAL = re.compile(r"\s*((grand |sub-?)?total|sum):?\s*", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    name: str
    cells: pd.DataFrame  # by the row's number; a column of plain numbers may be parsed already
    decimal: str = "."
    checksum: int = 0
    notes: list[str] = field(default_factory=list)

    @functools.cached_property
    def places(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for place, name in enumerate(self.cells.columns):
            found.setdefault(plain(name), []).append(place)
        return found

    def column(self, name: str) -> pd.Series:
        if len(places := self.places.get(plain(name), [])) != 1:
            raise UserError(
                f"{self.name} must have one column {name!r}, and has {len(places)}; its columns "
                f"are {listed(self.cells.columns, 30)}"
            )
        return self.cells.iloc[:, places[0]]


def read_table(
    path: Path,
    known: Collection[str],
    decimal: str,
    is_text: Callable[[str], bool],
    target: str = "",
) -> Table:
    """A file, a pipe or a .gz, whose header has some of the `known` names.

    Args:
        is_text: by a column's plain name, whether its cells stay as they are written.
        target: a column that stays so too, although it may hold numbers.
    """
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with (
            opener(path, "rt", encoding="utf-8-sig") as file,
            tempfile.TemporaryFile("w+", encoding="utf-8") as copy,
        ):
            start = list(itertools.islice(file, _HEADER_LINES))
            layout = find_layout(str(path), start, known)
            titles = [name or f"column {i}" for i, name in enumerate(layout.header, 1)]
            text = {i for i, title in enumerate(titles) if is_text(plain(title))}
            scan = _Scan(str(path), layout, set(range(len(titles))) - text, decimal)
            scan.copy_rows(itertools.chain(start, file), copy)
            text |= {i for i, title in enumerate(titles) if plain(title) == plain(target)}
            cells = _parsed(copy, layout, scan.decimal_mark(), text)
    except UnicodeError as error:
        raise UserError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from error
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise UserError(f"{path} is truncated or damaged: {error}") from error
    except (csv.Error, pd.errors.ParserError) as error:
        raise UserError(f"{path} is not a table; look for a stray quote ({error})") from error
    cells.index, cells.columns = pd.Index(scan.numbers), pd.Index(titles)
    used = [bool(name) or (i == 0 and scan.has_row_names) for i, name in enumerate(layout.header)]
    notes = [f"lines of {path.name} that are no rows: {listed(scan.lone)}"] if scan.lone else []
    return Table(str(path), cells.loc[:, used], scan.decimal_mark(), scan.checksum, notes)


class _Scan:
    """Checks each row, and looks for the decimal mark in the columns at `numeric`."""

    def __init__(self, name: str, layout: Layout, numeric: set[int], decimal: str) -> None:
        self.name, self.layout, self.numeric = name, layout, numeric
        self.mark = {"point": ".", "comma": ",", "auto": ""}[decimal]
        self.unclear, self.checksum, self.has_row_names = "", 0, False
        self.numbers: list[int] = []  # of the rows of data
        self.lone: list[int] = []  # of lines with no separator, such as a footnote

    def copy_rows(self, lines: Iterable[str], copy: IO[str]) -> None:
        separator, header_row, header = self.layout
        names, totals = len([*filter(None, header)]), []
        unnamed = [i for i, name in enumerate(header) if i and not name]
        copy.write(separator.join(map(str, range(len(header)))) + "\n")
        for number, (row, text) in enumerate(_rows_with_text(lines, separator), 1):
            if number <= header_row or _NO_CONTENT.fullmatch(joined := "".join(row)):
                continue
            if "\n" in joined:
                self._check_quotes(number, row, text, names)
            if len(row) == 1 < names:
                self.lone.append(number)
                continue
            for place in *unnamed, *range(len(header), len(row)):
                if place < len(row) and row[place].strip():
                    raise UserError(
                        f"{self.name}, row {number}: column {place + 1} has a value but no name. "
                        "Remove a stray separator, or name the column"
                    )
            if not self.mark and ("." in joined or "," in joined):
                self._look_for_mark(number, row)
            if _TOTAL.fullmatch(row[0]):
                totals.append(number)
            self.has_row_names = self.has_row_names or bool(row[0].strip())
            self.checksum = zlib.crc32(text.rstrip("\n").encode(), self.checksum)
            self.numbers.append(number)
            copy.write(text)
        if not self.numbers:
            raise UserError(f"{self.name} has no rows under its header")
        if totals == self.numbers[-1:] != self.numbers:
            raise UserError(f"{self.name}, row {totals[0]} holds totals; remove it")

    def decimal_mark(self) -> str:
        if self.unclear and not self.mark:
            raise UserError(
                f"{self.name}, {self.unclear} may have a decimal mark or a thousands separator. "
                "Give --decimal point or comma, and save numbers without thousands separators"
            )
        return self.mark or "."

    def _look_for_mark(self, number: int, row: list[str]) -> None:
        for place, cell in enumerate(row):
            if place in self.numeric and (match := _ONE_MARK.fullmatch(cell)):
                if match[1] + self.layout.separator == ".," or not _MAYBE_THOUSANDS.fullmatch(cell):
                    self.mark = match[1]
                    return
                self.unclear = self.unclear or f"row {number}: {cell.strip()}"

    def _check_quotes(self, number: int, row: list[str], text: str, names: int) -> None:
        """A cell of several lines is a mistake if those lines look like whole rows."""
        for place, cell in enumerate(row):
            first, *others = (line.count(self.layout.separator) for line in cell.split("\n"))
            if others and (text.count('"') % 2 or (others[-1] == place >= names - 1 - first)):
                raise UserError(
                    f"{self.name}, row {number}, column {place + 1}: a stray quote takes the rows "
                    "below it into this cell. Remove the quote, or double it"
                )


def _rows_with_text(lines: Iterable[str], separator: str) -> Iterator[tuple[list[str], str]]:
    taken: list[str] = []
    for row in rows_in((taken.append(line) or line for line in lines), separator):  # type: ignore[func-returns-value]
        yield row, "".join(taken)
        taken.clear()


def _parsed(copy: IO[str], layout: Layout, mark: str, text: set[int]) -> pd.DataFrame:
    """Whole columns of numbers are parsed, and all others stay text."""

    def read(places: Collection[int], **how: Any) -> pd.DataFrame:
        copy.seek(0)
        how |= {"sep": layout.separator, "skipinitialspace": layout.separator != "\t"}
        return pd.read_csv(copy, usecols=list(places), index_col=False, **how).rename(columns=int)

    places = set(range(len(layout.header)))
    with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
        numbers = read(places - text, decimal=mark).select_dtypes(["number", "bool"])
    rest = places - set(numbers.columns)
    words = read(rest, dtype=object, na_filter=False) if rest else None
    return pd.concat((numbers, words), axis=1).sort_index(axis=1)
