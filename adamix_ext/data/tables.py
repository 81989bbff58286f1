"""Reads a table of numbers as spreadsheets save it, in chunks and without guessing."""

import csv
import itertools
import re
from pathlib import Path

import numpy as np
import pandas as pd

from adamix_ext.errors import UserError

_SAMPLE_ROWS = 500
_CHUNK_CELLS = 1_000_000
_ONE_MARK = re.compile(r"[-+]?\d*([.,])\d+([eE][-+]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


def _plain(name: str) -> str:
    return " ".join(name.split()).casefold()


def read_table(path: Path, target: str, ignore: list[str], decimal: str | None) -> np.ndarray:
    """The features, then the target, in float32.

    Each column is measured from its first value, which keeps the digits of timestamps and the like.
    """
    try:
        separator, header_row, header, sample = _find_header(path, target)
        # One column more than any row seen, so that a stray cell is noticed.
        header += [""] * (1 + max(map(len, [header, *sample])) - len(header))
        names = [name.strip() or f"column {place + 1}" for place, name in enumerate(header)]
        ignored = {_find_column(path, names, name) for name in ignore}
        last = _find_column(path, names, target)
        used = [i for i, name in enumerate(header) if name.strip() and i not in {*ignored, last}]
        unnamed = [i for i, name in enumerate(header) if not name.strip() and i not in ignored]
        if not used:
            raise UserError(f"{path} has no feature beside the target {names[last]!r}")
        used.append(last)
        cells = [row[i].strip() for row in sample for i in used if i < len(row)]
        mark = (
            {"point": ".", "comma": ","}[decimal] if decimal else _find_mark(path, cells, separator)
        )
        with pd.read_csv(
            path,
            sep=separator,
            decimal=mark,
            skiprows=header_row,
            header=None,
            names=list(range(len(names))),
            index_col=False,
            encoding="utf-8-sig",
            skip_blank_lines=False,
            skipinitialspace=separator != "\t",
            keep_default_na=False,
            na_values=[""],
            low_memory=False,
            chunksize=max(_CHUNK_CELLS // len(names), 1),
        ) as chunks:
            parts, origin = [], None
            for chunk in chunks:
                chunk.index += header_row + 1
                numbers = _numbers(path, chunk, names, used, unnamed, mark)
                if len(numbers):
                    origin = numbers[0].copy() if origin is None else origin
                    parts.append((numbers - origin).astype(np.float32, order="C"))
    except UnicodeError as error:
        raise UserError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from error
    except (csv.Error, pd.errors.ParserError) as error:
        raise UserError(f"{path} is not a table: {str(error).strip()}") from error
    if origin is None:
        raise UserError(f"{path} has no rows under its header")
    return np.concatenate(parts)


def _find_header(path: Path, target: str) -> tuple[str, int, list[str], list[list[str]]]:
    """The separator, the header's row number, the header and the first rows under it."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        lines = list(itertools.islice(file, _SAMPLE_ROWS))
    found, widest = [], []
    for separator in ",;\t|":
        rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=separator != "\t"))
        for number, row in enumerate(rows, 1):
            named = [_plain(cell) for cell in row if cell.strip()]
            widest.append([cell.strip() for cell in row if re.search(r"[^\W\deE]", cell)])
            if len(named) > 1 and _plain(target) in named:
                found.append((len(named), -number, separator, row, rows[number:]))
    if not found:
        columns = ", ".join(max(widest, key=len, default=[])[:30]) or "none"
        raise UserError(
            f"{path} has no header with a column {target!r} and a feature; "
            f"the names in it are: {columns}"
        )
    _, number, separator, header, sample = max(found)
    return separator, -number, header, sample


def _find_column(path: Path, names: list[str], wanted: str) -> int:
    places = [i for i, name in enumerate(names) if _plain(name) == _plain(wanted)]
    if len(places) != 1:
        raise UserError(f"{path} must have one column {wanted!r}, and has {len(places)}")
    return places[0]


def _find_mark(path: Path, cells: list[str], separator: str) -> str:
    marked = [(match[1], cell) for cell in cells if (match := _ONE_MARK.fullmatch(cell))]
    for mark, cell in marked:
        if (mark, separator) == (".", ",") or not _MAYBE_THOUSANDS.fullmatch(cell):
            return mark
    if marked:
        raise UserError(
            f"in {path}, {marked[0][1]} may have a decimal mark or a thousands separator. "
            "Give --decimal point or comma, and save numbers without thousands separators"
        )
    return "."


def _numbers(
    path: Path,
    chunk: pd.DataFrame,
    names: list[str],
    used: list[int],
    unnamed: list[int],
    mark: str,
) -> np.ndarray:
    """The used columns of the rows that aren't empty. `chunk` is indexed by row number."""
    text = [i for i in chunk if not pd.api.types.is_numeric_dtype(chunk[i])]
    for i in text:
        chunk[i] = chunk[i].astype("string").str.strip().replace("", None)
    chunk = chunk.dropna(how="all")
    for row, place in np.argwhere(chunk[unnamed].notna())[:1]:
        name = names[unnamed[place]]
        raise UserError(
            f"{path}, row {chunk.index[row]}: {name} has a value but no name. Name it, "
            f"or pass --ignore {name!r}"
        )
    parsed = chunk[used]
    for i in set(text) & set(used):
        # Swapping the marks makes the other one, a thousands separator, fail to parse.
        pointed = chunk[i].str.translate(str.maketrans({mark: ".", ".": mark, "−": "-"}))
        parsed[i] = pd.to_numeric(pointed, errors="coerce")
    numbers = parsed.to_numpy(np.float64, na_value=np.nan)
    for row, place in np.argwhere(~(np.abs(numbers) < 1e18))[:1]:
        cell = chunk[used[place]].iloc[row]
        fault = "is not a plain number" if np.isnan(numbers[row, place]) else "is beyond ±1e18"
        problem = "the cell is empty" if pd.isna(cell) else f"{str(cell)!r} {fault}"
        raise UserError(
            f"{path}, row {chunk.index[row]}, column {names[used[place]]!r}: {problem}. "
            "Mend the cell, or leave the column out with --ignore"
        )
    return numbers
