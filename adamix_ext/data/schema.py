"""What each column of a table is. Training decides that once, and prediction only applies it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from adamix_ext.data import cells as reading
from adamix_ext.data.csv_layout import plain
from adamix_ext.data.options import DataOptions
from adamix_ext.data.tables import UNNAMED_FIRST, Table
from adamix_ext.errors import UserError, listed
from adamix_ext.memory import expect_room
from adamix_ext.runs.options import names_in

ID_NAME = re.compile(r"(?i:(.*[ _.-])?id|index|row|no\.?|nr\.?|#|unnamed: 0)|.*[a-z]I[dD]")


@dataclass(frozen=True)
class Column:
    name: str
    # Numbers are measured from a typical value, which keeps the digits of timestamps and the like.
    origin: float | None = None  # None for categories
    fill: float = 0  # for a missing value: an offset from the origin, or a category's place
    extent: Sequence[float] = ()  # the least and the greatest number in training
    date_format: str = ""
    categories: Sequence[str] = ()
    merges_missing: bool = True  # whether NA and the like are the category of an empty cell
    match_case: bool = False

    @property
    def features(self) -> list[str]:
        return [f"{self.name}={category}" for category in self.categories] or [self.name]

    def key(self, word: str) -> str:
        is_missing = self.merges_missing and word.lower() in reading.MISSING
        return "" if is_missing else reading.category_key(word, self.match_case)

    def values(self, table: Table) -> np.ndarray:
        """Numbers with NaN where one is missing, or each cell's category with -1 for a new one."""
        cells = table.column(self.name)
        if self.origin is None:
            return reading.category_codes(cells, self.categories, self.key, int(self.fill))
        if self.date_format:
            values, stray = reading.as_days(cells, self.date_format)
        else:
            values, stray = reading.as_numbers(cells, table.decimal)
        if stray.any():
            wanted = f"date such as {self.date_format}" if self.date_format else "plain number"
            raise UserError(f"{table.name}, {fault(cells, stray)} is not a {wanted}")
        return values


def fault(cells: pd.Series, stray: np.ndarray) -> str:
    row = int(stray.argmax())
    return f"row {cells.index[row]}, column {cells.name!r}: {str(cells.iloc[row]).strip()[:40]!r}"


def infer_columns(table: Table, options: DataOptions) -> tuple[list[Column], list[str]]:
    """The columns that give features, still to be fitted; and the names of the identifiers."""
    ignored, kept, as_text = (
        {table.column(name).name for name in names_in(names)}
        for names in (options.ignore, options.keep, options.categories)
    )
    columns, identifiers, faults = [], [], []
    for name in table.cells.columns:
        if name not in ignored and plain(name) != plain(options.target):
            cells = table.column(name)
            try:
                column = _column_of(cells, table.decimal, options, name in kept, name in as_text)
            except UserError as error:
                faults.append(f"{table.name}, {error}")
                continue
            if column is None:
                identifiers.append(name)
            else:
                columns.append(column)
    if faults:
        remedy = "Mend the cells, leave a column out with --ignore, or list it in --categories"
        raise UserError("\n".join([*faults, remedy]))
    return columns, identifiers


def _column_of(
    cells: pd.Series, decimal: str, options: DataOptions, is_kept: bool, is_text: bool
) -> Column | None:
    """The one decision on a column's kind, from all of its cells. None is an identifier."""
    name = str(cells.name)
    text = Column(name, merges_missing=options.fill == "category", match_case=options.match_case)
    if is_text:
        return text
    values, stray = reading.as_numbers(cells, decimal)
    is_id = ID_NAME.fullmatch(name) and cells.dropna().is_unique and not (values % 1 > 0).any()
    if (is_id or name == UNNAMED_FIRST) and not is_kept:
        return None
    if not stray.any():
        # Medians of whole columns would cost a sort each, and any typical value will do.
        some = values[~np.isnan(values)][:101]
        return Column(name, float(np.quantile(some, 0.5, method="lower")) if len(some) else 0.0)
    if len(formats := reading.date_formats(cells, options.date_order)) > 1:
        raise UserError(f"{fault(cells, stray)} could be several dates. Give --date-order")
    if formats:
        days, stray = reading.as_days(cells, formats[0])
        if stray.any():
            raise UserError(f"{fault(cells, stray)} is not a date as the others are")
        return Column(name, float(np.nanmedian(days)), date_format=formats[0])
    if reading.is_mostly_amounts(cells, values, stray):
        raise UserError(f"{fault(cells, stray)} is not a plain number within ±1e18, nor a date")
    counts = [ways.total() for key, ways in reading.spellings(cells, text.key).items() if key]
    nearly_all_differ = len(counts) > 2 and counts.count(1) > sum(counts) / 2
    return None if nearly_all_differ and not is_kept else text


def fit_columns(table: Table, columns: Sequence[Column], rows: np.ndarray | slice) -> list[Column]:
    """With their fills and categories, from the training `rows`. Those empty there are dropped."""
    fitted = []
    for column in columns:
        if column.origin is not None:
            values = column.values(table)[rows]
            if len(values := values[~np.isnan(values)]):
                fill = float(np.median((values - column.origin).astype(np.float32)))
                fitted.append(replace(column, fill=fill, extent=(values.min(), values.max())))
            continue
        found = reading.spellings(table.column(column.name).iloc[rows], column.key)
        names = {key: ways.most_common(1)[0][0] for key, ways in found.items()}
        keys = [key for key in found if key or column.merges_missing]
        keys.sort(key=lambda key: names[key] if len(names[key]) <= 2 else key)
        if any(keys):
            filled = "" if column.merges_missing else max(keys, key=lambda key: found[key].total())
            fill = keys.index(filled) if filled in keys else -1
            fitted.append(replace(column, fill=fill, categories=[names[key] for key in keys]))
    if not fitted:
        raise UserError(f"the training rows of {table.name} have no feature beside the target")
    return fitted


def encode(table: Table, columns: Sequence[Column], rows: np.ndarray | slice) -> np.ndarray:
    """float32 (rows, features). A category that training never saw sets none of its features."""
    count, width = len(table.cells.index[rows]), sum(len(column.features) for column in columns)
    remedy = "Leave out the columns with the most categories, with --ignore"
    expect_room(8 * count * width, f"{count:,} rows of {width:,} features", remedy)
    features, at = np.zeros((count, width), np.float32), 0
    for column in columns:
        values = column.values(table)[rows]
        if column.origin is None:
            features[np.flatnonzero(values >= 0), at + values[values >= 0]] = 1
        else:
            features[:, at] = np.nan_to_num(values - column.origin, nan=column.fill)
        at += len(column.features)
    return features


def surprises(table: Table, columns: Sequence[Column]) -> list[str]:
    """Notes on the cells that aren't taken as they stand, or lie outside what training saw."""
    notes, filled, unseen = [], [], []
    for column in columns:
        name, values = column.name, column.values(table)
        if column.origin is None:
            cells = table.column(name)
            unseen += [f"{name}={word[:30]}" for word in reading.spellings(cells[values < 0], str)]
            notes += merged_spellings(cells, column)
            continue
        if missing := np.isnan(values).sum():
            filled.append(f"{name} ({missing})")
        low, high = column.extent or (-np.inf, np.inf)
        if ((values < low) | (values > high)).sum() > (len(values) - missing) / 2:
            unit = " days since 1970" if column.date_format else "; check its unit"
            notes.append(f"{name}: mostly outside the training range, {low:g} to {high:g}{unit}")
    if unseen:
        notes.append(f"not seen in training, so of no effect: {listed(unseen)}")
    if filled:
        notes.append(f"missing numbers get the training rows' median: {listed(filled)}")
    return notes


def merged_spellings(cells: pd.Series, column: Column) -> list[str]:
    found = reading.spellings(cells, column.key)
    merged = listed("/".join(ways) for key, ways in found.items() if key and len(ways) > 1)
    return [f"{column.name}: each read as one, see --match-case: {merged}"] if merged else []
