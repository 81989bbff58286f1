"""Finds the header, the separator and the decimal mark of a table as spreadsheets save it."""

import csv
import itertools
import re
import unicodedata
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any, TextIO

import pandas as pd

from adamix_ext.errors import UserError, listed

_SAMPLE_ROWS = 500
_CHUNK_CELLS = 1_000_000
_NUMBER = re.compile(r"[-+−]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_ONE_MARK = re.compile(r"[-+−]?\d*([.,])\d+([eE][-+]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")


def plain(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).split()).casefold()


@dataclass(frozen=True)
class Layout:
    name: str  # of the file
    open: Callable[[], TextIO]
    separator: str
    header_row: int  # counted from 1
    header: list[str]  # with an empty name for each further cell that a row may have
    sample: list[list[str]]  # the first rows that aren't empty

    @classmethod
    def find(cls, name: str, open: Callable[[], TextIO], known: Collection[str]) -> "Layout":
        """The header is the row with the most of the `known` names, and then the most names."""
        with open() as file:
            lines = list(itertools.islice(file, _SAMPLE_ROWS))
        wanted, found, widest = set(map(plain, known)), [], []
        for preference, separator in enumerate("|\t;,"):
            rows = list(_reader(lines, separator))
            widths = [len(row) for row in rows]
            for number, row in enumerate(rows, 1):
                named = [plain(cell) for cell in row if cell.strip()]
                widest.append([cell.strip() for cell in row if re.search(r"[^\W\deE]", cell)])
                if matches := len(wanted.intersection(named)):
                    # A lone column has no separator to show, and its commas are decimal marks.
                    whole = len(named) > 1 or max(widths) == 1
                    found.append(((matches, len(named), -number, whole, preference), rows))
        if not found:
            names: list[str] = max(widest, key=len, default=[])
            raise UserError(
                f"{name} has no header with a column {next(iter(known))!r}; the names in it are: "
                + (listed(names, 30) or "none")
            )
        (_, _, number, _, preference), rows = max(found, key=lambda item: item[0])
        *above, header = rows[:-number]
        sample = [row for row in rows[-number:] if "".join(row).strip()]
        header = [cell.strip() for cell in header]
        _expect_header(name, -number, header, above, sample, wanted)
        if sample and all("".join(row[len(header) :]).strip() for row in sample):
            header = _after_row_names(name, header, sample, lines[-number:])
        header += [""] * (1 + max(map(len, [header, *sample])) - len(header))
        return cls(name, open, "|\t;,"[preference], -number, header, sample)

    def title(self, place: int) -> str:
        return self.header[place] or f"column {place + 1}"

    def place_of(self, wanted: str) -> int:
        places = [i for i in range(len(self.header)) if plain(self.title(i)) == plain(wanted)]
        if len(places) != 1:
            raise UserError(
                f"{self.name} must have one column {wanted.strip()!r}, and has {len(places)}; "
                f"its columns are {listed(filter(None, self.header), 30)}"
            )
        return places[0]

    def decimal_mark(self, decimal: str, places: Collection[int]) -> str:
        if decimal != "auto":
            return {"point": ".", "comma": ","}[decimal]
        cells = (row[i].strip() for row in self.sample for i in places if i < len(row))
        marked = [(match[1], cell) for cell in cells if (match := _ONE_MARK.fullmatch(cell))]
        for mark, cell in marked:
            if (mark, self.separator) == (".", ",") or not _MAYBE_THOUSANDS.fullmatch(cell):
                return mark
        if marked:
            raise UserError(
                f"in {self.name}, {marked[0][1]} may have a decimal mark or a thousands separator. "
                "Give --decimal point or comma, and save numbers without thousands separators"
            )
        return "."

    def chunks(self, **how: Any) -> Iterator[pd.DataFrame]:
        """The rows under the header, by their number in the file. Columns go by their place."""
        with self.open() as file:
            next(itertools.islice(_reader(file, self.separator), self.header_row - 1, None))
            for chunk in pd.read_csv(
                file,
                sep=self.separator,
                header=None,
                names=list(range(len(self.header))),
                index_col=False,
                skip_blank_lines=False,
                skipinitialspace=self.separator != "\t",
                keep_default_na=False,
                na_values=[""],
                low_memory=False,
                chunksize=max(_CHUNK_CELLS // len(self.header), 1),
                **how,
            ):
                chunk.index += self.header_row + 1
                yield chunk


def _reader(lines: Any, separator: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=separator != "\t")


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def _expect_header(
    name: str,
    number: int,
    header: list[str],
    above: list[list[str]],
    sample: list[list[str]],
    wanted: set[str],
) -> None:
    """A name that the user gave may also be a cell of a table that has no header."""
    place = next(i for i, cell in enumerate(header) if plain(cell) in wanted)
    names = list(filter(None, header))
    below = list(zip(header, sample[0], strict=False)) if sample else []
    stands_out = any(cell and not _is_number(cell) and _is_number(value) for cell, value in below)
    counts_up = all(map(str.isdigit, names)) and [*map(int, names)] == sorted({*map(int, names)})
    recurs = any(row[place : place + 1] == [header[place]] for row in sample)
    data_above = any(sum(map(_is_number, row)) >= max(len(names) - 1, 2) for row in above)
    if not stands_out and (recurs or data_above or (_is_number(header[place]) and not counts_up)):
        raise UserError(
            f"{name}, row {number}: {header[place]!r} stands in a row of data, not in a header. "
            "Add a first row that names the columns"
        )


def _after_row_names(
    name: str, header: list[str], sample: list[list[str]], lines: list[str]
) -> list[str]:
    """The header of rows that all have a cell more. R's quoted row numbers tell which one."""
    quoted = all(re.match(r'"\d+"', line) for line in lines if line.strip())
    if quoted and all(len(row) == len(header) + 1 for row in sample):
        return ["", *header]
    raise UserError(
        f"in {name}, each row has more cells than the header has names, so it is unclear which "
        "column a name means. Name every column; if R wrote row names, they come first"
    )
