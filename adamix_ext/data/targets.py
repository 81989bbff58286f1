"""Reads labels, and tells classes from measurements."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from adamix_ext.data import cells as reading
from adamix_ext.data import schema
from adamix_ext.data.options import DataOptions
from adamix_ext.data.tables import Table
from adamix_ext.errors import UserError, counted

_FEW_CLASSES = 20


@dataclass(frozen=True)
class Target:
    """Classes; or with none a regression, whose values are standardised."""

    classes: list[Any] | None
    mean: float = 0.0
    std: float = 1.0

    @property
    def outputs(self) -> int:
        return 1 if self.classes is None else len(self.classes)

    @classmethod
    def of_classes(cls, labels: np.ndarray) -> "Target":
        is_whole = labels.dtype.kind == "f" and are_whole(labels)
        classes = np.unique(labels.astype(np.int64) if is_whole else labels).tolist()
        if len(classes) < 2:
            raise UserError(f"the training data must have at least 2 classes, got {classes}")
        return cls(classes)

    def encode(self, labels: np.ndarray, where: str) -> Tensor:
        if self.classes is None:
            if labels.dtype.kind == "U":
                raise UserError(f"a regression needs numbers, but {where} has {str(labels[0])!r}")
            return torch.from_numpy((labels.astype(np.float64) - self.mean) / self.std).float()
        ids = reading.category_codes(pd.Series(labels), self.classes, reading.category_key)
        if unknown := np.unique(labels[ids < 0]).tolist():
            raise UserError(f"{where} has labels that the training split lacks: {unknown[:5]}")
        return torch.from_numpy(ids)


def are_whole(values: np.ndarray) -> bool:
    return bool(((np.abs(values) < 2**53) & (values == values.round())).all())


def array_labels(y: np.ndarray, where: str) -> np.ndarray:
    """One number or name for each sample."""
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    elif y.ndim == 2 and np.isin(y, (0, 1)).all() and (y.sum(1) == 1).all():
        y = y.argmax(1)
    if y.ndim != 1 or y.dtype.kind not in "buifSU":
        raise UserError(
            f"{where} must be one value a sample, or one-hot rows; got {y.dtype} of shape {y.shape}"
        )
    if y.dtype.kind == "f" and not (finite := np.isfinite(y)).all():
        raise UserError(f"{where} hold NaN or infinity, first in row {finite.argmin()}")
    if y.dtype.kind == "S":
        return np.char.decode(y, errors="backslashreplace")
    return y.astype({"f": np.float64, "u": np.int64, "i": np.int64}.get(y.dtype.kind, y.dtype))


def table_labels(table: Table, options: DataOptions, task: str) -> tuple[Table, np.ndarray]:
    """The rows that have a target; and their numbers, truths or names."""
    cells = table.column(options.target)
    codes, words = reading.as_words(cells)
    values, stray = reading.as_numbers(cells, table.decimal)
    kept = ~words.str.lower().isin(("", "na", "nan")).to_numpy()[codes]
    numbers, notes = ~np.isnan(values), list(table.notes)
    is_faulty = stray.any() and reading.is_mostly_amounts(cells, values, stray)
    if stray.any() and (task == "regression" or (is_faulty and task == "auto")):
        raise UserError(
            f"{table.name}, {schema.fault(cells, stray)} is not a plain number. Mend the cell; or, "
            "if the column holds classes, give --task classes to `adamix train`"
        )
    has_codes = are_whole(values[numbers]) and words.str.match(r"0\d").any()
    if set(words.str.lower()) <= {"true", "false", "", "na", "nan"}:
        labels = values == 1
    elif task == "regression" or not (stray.any() or has_codes):
        labels, kept = values, numbers
    else:
        column = schema.Column(str(cells.name), merges_missing=False, match_case=options.match_case)
        found = reading.spellings(cells, column.key)
        names = {word: ways.most_common(1)[0][0] for ways in found.values() for word in ways}
        labels = np.array([names.get(word, "") for word in words])[codes]
        notes += schema.merged_spellings(cells, column)
    if not kept.all():
        notes.append(f"left out: {counted(int((~kept).sum()), 'row')} with no target")
        table = replace(table, cells=table.cells[kept])
    return replace(table, notes=notes), labels[kept]


def holds_measurements(labels: np.ndarray, name: str, is_table: bool, has_held_out: bool) -> bool:
    """Class ids are few or consecutive, or each has several samples. Measurements leave gaps."""
    if labels.dtype.kind in "Ub":
        return False
    if not are_whole(labels):
        return True
    values, counts = np.unique(labels, return_counts=True)
    span, lone = float(values[-1]) - float(values[0]) + 1, np.mean(counts == 1)
    if len(values) <= _FEW_CLASSES:
        return False
    if span > 1.1 * len(values) and lone > 0.1:
        return True
    are_ids = not is_table or (span == len(values) and values[0] in (0, 1))
    if are_ids and (lone <= 0.5 or has_held_out):
        return False
    raise UserError(
        f"{name} could be classes or measurements: its {len(labels):,} samples have {len(values)} "
        f"whole values from {values[0]:g} to {values[-1]:g}. Give --task classes or regression"
    )
