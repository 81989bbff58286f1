"""Finds the header and the separator of a table as spreadsheets save it."""

import csv
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from adamix_ext.errors import UserError, listed

_SEPARATORS = "|\t;,"  # the last is preferred
_NUMBER = re.compile(r"\s*[-+−]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?\s*")


class Layout(NamedTuple):
    separator: str
    header_row: int  # counted from 1
    header: list[str]


def plain(name: object) -> str:
    """Names that differ only in letter case and spaces are one name."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).split()).casefold()


def rows_in(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    csv.field_size_limit(2**31 - 1)
    return csv.reader(lines, delimiter=separator, skipinitialspace=separator != "\t")


def find_layout(name: str, lines: list[str], known: Collection[str]) -> Layout:
    """Of a file's first lines, the header has the most `known` names, and then the most names."""
    wanted, found, texts = set(map(plain, known)), [], []
    for preference, separator in enumerate(_SEPARATORS):
        rows = list(rows_in(lines, separator))
        width = max(map(len, rows), default=0)
        for number, row in enumerate(rows, 1):
            named = [plain(cell) for cell in row if cell.strip()]
            texts.append([cell.strip() for cell in row if re.search(r"[^\W\deE]", cell)])
            if matches := len(wanted.intersection(named)):
                # A lone column has no separator to show, and its commas are decimal marks.
                whole = len(named) > 1 or width == 1
                found.append(((matches, len(named), -number, whole, preference), rows))
    if not found:
        names = listed(sorted(texts, key=len)[-1], 30) if any(texts) else "none"
        raise UserError(
            f"{name} has no header with a column {next(iter(known))!r}; its names are: {names}"
        )
    (_, _, before, _, preference), rows = max(found, key=lambda item: item[0])
    number, header = -before, [cell.strip() for cell in rows[-before - 1]]
    below = [row for row in rows[number:] if "".join(row).strip()]
    place = next(i for i, cell in enumerate(header) if plain(cell) in wanted)
    if _is_data(header, place, rows[: number - 1], below):
        raise UserError(
            f"{name}, row {number}: {header[place]!r} stands in a row of data, not in a header. "
            "Add a first row that names the columns"
        )
    if below and all("".join(row[len(header) :]).strip() for row in below):
        # R leaves its quoted row numbers without a name.
        if not all(re.match(r'"\d+"', line) for line in lines[number:] if line.strip()):
            raise UserError(
                f"in {name}, each row has more cells than the header has names, so it is unclear "
                "which column a name means. Name every column; R's row names come first"
            )
        header = ["", *header]
    return Layout(_SEPARATORS[preference], number, header)


def _is_data(row: list[str], place: int, above: list[list[str]], below: list[list[str]]) -> bool:
    """A name that the user gave, at `place`, may also be a cell of a table that has no header."""
    names, is_number = list(filter(None, row)), _NUMBER.fullmatch
    pairs = zip(row, below[0] if below else (), strict=False)
    if any(cell and not is_number(cell) and is_number(value) for cell, value in pairs):
        return False
    if is_number(row[place]) and names != sorted(set(filter(str.isdigit, names)), key=float):
        return True
    if any(
        sum(1 for cell in cells if is_number(cell)) >= max(len(names) - 1, 2) for cells in above
    ):
        return True
    recurs = any(cells[place : place + 1] == [row[place]] for cells in below)
    return recurs and (
        any(map(is_number, names)) or any(all(cells) for cells in above if cells[1:])
    )
