"""Checks that stored labels are classes."""

import numpy as np

from adamix_ext.errors import UserError

_FEW_CLASSES = 20


def as_classes(y: np.ndarray, where: str) -> np.ndarray:
    """One integer or name for each sample."""
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    elif y.ndim == 2 and np.isin(y, (0, 1)).all() and (y.sum(1) == 1).all():
        y = y.argmax(1)
    if y.ndim != 1 or y.dtype.kind not in "buifSU":
        raise UserError(
            f"{where} must be one class a sample, or one-hot rows; got {y.dtype} of shape {y.shape}"
        )
    if y.dtype.kind == "f" and (fractional := ~(np.abs(y) < 2**63) | (y != y.round())).any():
        raise UserError(
            f"{where} must be classes, got {y[fractional][0]} in row {fractional.argmax()}. "
            "`adamix noisy` fits measurements"
        )
    if y.dtype.kind == "S":
        return np.char.decode(y, errors="backslashreplace")
    return y if y.dtype.kind == "U" else y.astype(np.int64)


def refuse_measurements(y: np.ndarray, name: str, has_held_out: bool) -> None:
    """Ids are consecutive, or each has several samples. Measurements leave gaps and lone values."""
    values, counts = np.unique(y, return_counts=True)
    if y.dtype.kind == "U" or len(values) <= _FEW_CLASSES:
        return
    has_gaps = float(values[-1]) - float(values[0]) > 1.1 * len(values)
    lone = np.mean(counts == 1)
    if (has_gaps and lone > 0.1) or (lone > 0.5 and not has_held_out):
        raise UserError(
            f"{name} looks like measurements, not classes: its {len(y)} samples have "
            f"{len(values)} values from {values[0]} to {values[-1]}. `adamix noisy` fits a "
            f"regression to a table; if these are classes, add --categories {name!r}"
        )
