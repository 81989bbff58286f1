"""Turns a table's columns into features: numbers with their gaps filled, and categories."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from adamix_ext.data.csv_layout import plain
from adamix_ext.data.tables import Numbers, Table
from adamix_ext.errors import UserError, listed
from adamix_ext.memory import expect_room

# Amounts with a unit or thousands separators, dates and times: as categories they lose their order.
_QUANTITY = re.compile(
    r"[-+−(]?[^\w\s<>≤≥]?\s?-?\d[\d.,'\s]*([^\w\s+]|\s[^\W\d]{1,3})?\)?"
    r"|\d{1,4}[-/.]\w{1,3}[-/.]\d{1,4}.*|\d{1,2}:\d\d.*"
)


@dataclass(frozen=True)
class Column:
    name: str
    fill: float  # for an empty cell: an offset from the origin, or the number of a category
    origin: float | None = None  # None for text
    categories: Sequence[str] = ()

    @property
    def features(self) -> list[str]:
        return [f"{self.name}={category}" for category in self.categories] or [self.name]


def category_of(cell: str) -> str:
    """Oak, OAK and "oak." are one word. Short codes such as A and a, or AaBb, keep their case."""
    cell = re.sub(r"(?<=[^\W\d]{3})\.$", "", " ".join(unicodedata.normalize("NFKC", cell).split()))
    is_word = len(cell) > 2 and cell in (cell.upper(), cell.title(), cell.capitalize())
    return cell.lower() if is_word else cell


def _empty(cells: Numbers | pd.Categorical) -> np.ndarray:
    return np.isnan(cells.offsets) if isinstance(cells, Numbers) else cells.codes < 0


def _codes(cells: pd.Categorical, categories: Sequence[str], empty: int) -> np.ndarray:
    """The number of each cell's category; -1 for one that isn't listed."""
    known = pd.Index(categories).get_indexer(cells.categories.map(category_of))
    return np.append(known, empty)[cells.codes]


def fit_columns(table: Table, training: np.ndarray, as_text: Collection[str]) -> list[Column]:
    """From the `training` rows alone. Those named in `as_text` are taken as categories unasked."""
    columns, filled, unfilled = [], {}, []
    for name, cells in table.columns.items():
        empty = _empty(cells)
        rows = training[~empty[training]] if empty.any() else training
        if not len(rows):
            unfilled.append(name)
            continue
        if empty.any():
            filled[name] = int(empty.sum())
        if isinstance(cells, Numbers):
            columns.append(Column(name, float(np.median(cells.offsets[rows])), cells.origin))
            continue
        if plain(name) not in map(plain, as_text):
            _expect_categories(table, name, cells)
        seen = cells[rows]
        categories = sorted({category_of(cell) for cell in seen.unique()})
        commonest = np.bincount(_codes(seen, categories, -1)).argmax()
        columns.append(Column(name, int(commonest), None, categories))
    if not columns:
        raise UserError(f"the training rows of {table.name} have no feature that isn't empty")
    if text := [f"{c.name} ({len(c.categories)})" for c in columns if c.categories]:
        table.notes.append(f"text as categories: {listed(text)}")
    if filled:
        table.notes.append(
            f"{sum(filled.values())} empty cells filled with the training rows' median or "
            f"commonest category, in {listed(filled, 4)}"
        )
    if unfilled:
        table.notes.append(f"empty in the training rows, and left out: {listed(unfilled)}")
    return columns


def _expect_categories(table: Table, name: str, cells: pd.Categorical) -> None:
    counts = cells.value_counts()
    remedy = f"Leave it out with --ignore {name!r}, or keep it with --categories {name!r}"
    quantities = [cell for cell in counts.index if _QUANTITY.fullmatch(cell)]
    if len(counts) > 2 and counts[quantities].sum() > counts.sum() / 2:
        raise table.fault(
            int(cells.isin(quantities).argmax()),
            name,
            f"{cells[cells.isin(quantities)][0]!r} is an amount or a date, but not a plain number. "
            f"Save the column as plain numbers. Or: {remedy}",
        )
    distinct = counts.groupby(category_of).sum()
    if len(distinct) > 2 and (distinct == 1).sum() > counts.sum() / 2:
        raise UserError(
            f"{table.name}, column {name!r}: its text differs in nearly every row, as a name or "
            f"an id does, so it has no categories to learn. {remedy}"
        )


def encode(table: Table, columns: Sequence[Column], rows: np.ndarray) -> np.ndarray:
    """float32 (rows, features). A category that training never saw sets none of its features."""
    width = sum(len(column.features) for column in columns)
    remedy = "Leave out the columns with the most categories, with --ignore"
    expect_room(8 * len(rows) * width, f"{len(rows):,} rows of {width:,} features", remedy)
    features, at = np.zeros((len(rows), width), np.float32), 0
    for column in columns:
        cells = table.columns[column.name]
        if isinstance(cells, Numbers):
            features[:, at] = np.nan_to_num(cells.offsets[rows], copy=False, nan=column.fill)
        else:
            codes = _codes(cells, column.categories, int(column.fill))[rows]
            features[np.flatnonzero(codes >= 0), at + codes[codes >= 0]] = 1
        at += len(column.features)
    return features


def surprises(table: Table, columns: Sequence[Column]) -> list[str]:
    """What a user should know of a table that a trained model is given."""
    empty = {column.name: _empty(table.columns[column.name]).sum() for column in columns}
    filled = listed(f"{name} ({count})" for name, count in empty.items() if count)
    notes = [f"empty cells filled as in training: {filled}"] * bool(filled)
    for column in columns:
        cells = table.columns[column.name]
        if not isinstance(cells, Numbers):
            known = set(column.categories)
            if new := [cell for cell in cells.categories if category_of(cell) not in known]:
                notes.append(f"{column.name}: not seen in training, so of no effect: {listed(new)}")
    return notes


def pop_target(table: Table) -> tuple[str, Numbers | pd.Categorical]:
    name, cells = table.columns.popitem()
    empty = _empty(cells)
    if empty.any():
        raise table.fault(int(empty.argmax()), name, "the target is empty. Fill or remove the row")
    return name, cells


def class_labels(table: Table, name: str, cells: pd.Categorical, as_text: bool) -> np.ndarray:
    """Integers where all are whole numbers; or else names, each in its commonest spelling."""
    counts = cells.value_counts()
    numbers = pd.to_numeric([cell.replace(",", ".") for cell in counts.index], errors="coerce")
    values = np.asarray(numbers, np.float64)
    is_number = np.isfinite(values)
    whole = is_number & (np.abs(values) < 2**53) & (values == values.round())
    if whole.all() and not any(re.match(r"0\d|.*[.,]\d{3}$", cell) for cell in counts.index):
        return values.astype(np.int64)[cells.codes]
    odd = ~whole if is_number.all() else ~is_number
    if not as_text and odd.any() and counts[is_number].sum() > counts.sum() / 2:
        row = int(odd[cells.codes].argmax())
        raise table.fault(
            row,
            name,
            f"{cells[row]!r} is no whole number, so the column may not hold classes. `adamix "
            f"noisy` fits measurements; if these are classes, add --categories {name!r}",
        )
    spelling = {category_of(cell): cell for cell in counts.sort_values(kind="stable").index}
    return np.array([spelling[category_of(cell)] for cell in counts.index])[cells.codes]
