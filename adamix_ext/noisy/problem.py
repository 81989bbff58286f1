"""A regression problem: the paper's synthetic one, or the user's table."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from adamix_ext.data.array_form import ArrayForm
from adamix_ext.data.dataset import Loader
from adamix_ext.data.preprocessing import Preprocessing
from adamix_ext.data.targets import Target
from adamix_ext.errors import UserError
from adamix_ext.memory import expect_room
from adamix_ext.noisy.config import NoisyConfig

_SYNTHETIC_TEST_ROWS = 1000
_MORE_VALUES_A_ROW = 10  # its target, and its place in each descent's order


@dataclass(frozen=True)
class Problem:
    splits: dict[str, tuple[Tensor, Tensor]]  # (x, y) of "train", and of "test" if there is one
    preprocessing: Preprocessing  # that made x
    target: Target  # takes y back to its own units
    description: list[str]
    intercept: bool = False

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
    lines = [f"samples: {n:,} training, {_SYNTHETIC_TEST_ROWS:,} test", f"a sample: {m} features"]
    return Problem(splits, Preprocessing(ArrayForm([m])), Target(None), lines)


def table_problem(config: NoisyConfig) -> Problem:
    if not (config.data and config.target):
        raise UserError("--data and --target go together: a table, and the column to predict")
    path = str(Path(config.data).expanduser().absolute())
    data = Loader().load(
        replace(config, data=path, task="regression", stop_fraction=0, split_seed=config.seed)
    )
    how, shape = data.preprocessing, data.splits["train"].x.shape
    if len(shape) != 2 or shape[0] < 2:
        raise UserError(f"training needs a table of at least 2 rows, and {path} leaves {shape[0]}")
    splits = {}
    for name, own_name in zip(("train", "test"), ("train", *data.held_out[-1:]), strict=False):
        split = data.splits[own_name]
        splits[name] = torch.as_tensor(split.x).sub_(how.mean).div_(how.std), split.y
    return Problem(splits, how, data.target, data.describe(), intercept=True)
