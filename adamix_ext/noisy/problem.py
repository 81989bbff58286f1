"""A regression problem: the paper's synthetic one, or the user's table."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from adamix_ext.data import columns, tables
from adamix_ext.data.array_form import ArrayForm
from adamix_ext.data.preprocessing import Preprocessing
from adamix_ext.errors import UserError
from adamix_ext.memory import expect_room
from adamix_ext.noisy.config import NoisyConfig
from adamix_ext.runs.options import names_in

_SYNTHETIC_TEST_ROWS = 1000
_MORE_VALUES_A_ROW = 10  # its target, and its place in each descent's order


@dataclass(frozen=True)
class Problem:
    splits: dict[str, tuple[Tensor, Tensor]]  # (x, y) of "train", and of "test" if there is one
    preprocessing: Preprocessing  # that made x
    intercept: bool = False
    target_mean: float = 0.0  # with the std, takes y back to the target's own units
    target_std: float = 1.0
    notes: tuple[str, ...] = ()

    def to(self, device: torch.device) -> "Problem":
        splits = {name: (x.to(device), y.to(device)) for name, (x, y) in self.splits.items()}
        return replace(self, splits=splits)


def synthetic_problem(n: int, m: int, seed: int) -> Problem:
    """x ~ N(0, 0.5²), and y = x₁ − x₂ + N(0, 0.2²)."""
    needed = 8 * (n + _SYNTHETIC_TEST_ROWS) * (m + _MORE_VALUES_A_ROW)
    expect_room(needed, f"{n:,} rows of {m:,} features", "Lower --n or --m")
    if n * m > 2**30:
        raise UserError(f"n · m must be at most 2^30, got {n * m:,}: about {needed / 1e9:,.0f} GB")
    generator = torch.Generator().manual_seed(seed)

    def rows(count: int) -> tuple[Tensor, Tensor]:
        x = torch.empty(count, m, dtype=torch.float64).normal_(0, 0.5, generator=generator)
        noise = x.new_empty(count).normal_(0, 0.2, generator=generator)
        return x, x[:, 0] - x[:, 1:2].sum(1) + noise

    splits = {"train": rows(n), "test": rows(_SYNTHETIC_TEST_ROWS)}
    return Problem(splits, Preprocessing(ArrayForm([m])))


def table_problem(config: NoisyConfig) -> Problem:
    """Features and target are filled and standardised by the training rows alone."""
    if not (config.data and config.target):
        raise UserError("--data and --target go together: a table, and the column to predict")
    path, text = Path(config.data).expanduser(), names_in(config.categories)
    table = tables.read_training_table(
        path, config.target, names_in(config.ignore), text, config.decimal
    )
    name, target = columns.pop_target(table)
    if not isinstance(target, tables.Numbers):
        raise table.fault(
            0, name, f"{target[0]!r} is not a plain number. `adamix train` fits classes"
        )
    count = len(table.rows)
    n = count - round(config.test_fraction * count)
    if n < 2:
        raise UserError(f"training needs at least 2 rows, and {config.data} leaves {n}")
    order = torch.randperm(count, generator=torch.Generator().manual_seed(config.seed)).numpy()
    features = columns.fit_columns(table, order[:n], text)
    x, y = map(torch.from_numpy, (columns.encode(table, features, order), target.offsets[order]))
    preprocessing = Preprocessing.of_table(features).standardise_by(x[:n])
    x.sub_(preprocessing.mean).div_(preprocessing.std)
    mean, std = float(y[:n].mean()), float(y[:n].std(correction=0)) or 1.0
    y.sub_(mean).div_(std)
    parts = {"train": slice(n), "test": slice(n, None)}
    splits = {name: (x[rows], y[rows]) for name, rows in parts.items() if len(y[rows])}
    return Problem(splits, preprocessing, True, target.origin + mean, std, tuple(table.notes))
