"""A regression problem: the paper's synthetic one, or the user's table."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from adamix_ext.data.tables import read_table
from adamix_ext.errors import UserError
from adamix_ext.noisy.config import NoisyConfig

_SYNTHETIC_TEST_ROWS = 1000
_MOST_SYNTHETIC_CELLS = 2**31


@dataclass(frozen=True)
class Problem:
    splits: dict[str, tuple[Tensor, Tensor]]  # (x, y) of "train", and of "test" if there is one
    intercept: bool = False
    error_unit: float = 1.0  # takes a squared error back to the target's own units

    def to(self, device: torch.device) -> "Problem":
        splits = {name: (x.to(device), y.to(device)) for name, (x, y) in self.splits.items()}
        return Problem(splits, self.intercept, self.error_unit)


def synthetic_problem(n: int, m: int, seed: int) -> Problem:
    """x ~ N(0, 0.5²), and y = x₁ − x₂ + N(0, 0.2²)."""
    if (n + _SYNTHETIC_TEST_ROWS) * m > _MOST_SYNTHETIC_CELLS:
        raise UserError(
            f"(n + {_SYNTHETIC_TEST_ROWS}) · m must be at most 2^31, got n = {n} and m = {m}"
        )
    generator = torch.Generator().manual_seed(seed)

    def rows(count: int) -> tuple[Tensor, Tensor]:
        x = torch.empty(count, m, dtype=torch.float64).normal_(0, 0.5, generator=generator)
        return x, x[:, 0] - x[:, 1:2].sum(1) + x.new_empty(count).normal_(
            0, 0.2, generator=generator
        )

    return Problem({"train": rows(n), "test": rows(_SYNTHETIC_TEST_ROWS)})


def table_problem(config: NoisyConfig) -> Problem:
    """Features and target are standardised by the training rows alone."""
    if config.data is None or config.target is None:
        raise UserError("--data and --target go together: a table, and the column to predict")
    ignored = [name for name in config.ignore.split(",") if name.strip()]
    values = torch.from_numpy(read_table(Path(config.data), config.target, ignored, config.decimal))
    n = len(values) - round(config.test_fraction * len(values))
    if n < 2:
        raise UserError(f"training needs at least 2 rows, and {config.data} leaves {n}")
    values = values[
        torch.randperm(len(values), generator=torch.Generator().manual_seed(config.seed))
    ]
    std, mean = torch.std_mean(values[:n], 0, correction=0)
    std = std.masked_fill(std == 0, 1)
    values.sub_(mean).div_(std)
    parts = {"train": values[:n], "test": values[n:]}
    splits = {
        name: (part[:, :-1], part[:, -1].contiguous()) for name, part in parts.items() if len(part)
    }
    return Problem(splits, intercept=True, error_unit=float(std[-1]) ** 2)
