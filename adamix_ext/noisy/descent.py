"""Gradient descent on rows and their noisy copies, which are made piece by piece and never kept."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from adamix_ext import noisy_copies
from adamix_ext.keys import subkey
from adamix_ext.nn.ridge import SquaredError
from adamix_ext.noisy.models import Linear, Mlp
from adamix_ext.noisy.problem import Problem
from adamix_ext.private_torch import add_to_each_

# (x, row ids, epoch, first copy, count) -> (count · rows, m)
MakeCopies = Callable[[Tensor, Tensor, int, int, int], Tensor]

# A piece stays in cache on a CPU, and is worth a launch on a GPU.
_PIECE_VALUES = {"cpu": 2**20, "cuda": 2**25}


def keyed_copies(std: float, seed: int, online: bool, device: torch.device) -> MakeCopies:
    @functools.lru_cache(1)
    def key(number: int) -> Tensor:
        return subkey(torch.tensor([seed], device=device), number)

    def make(x: Tensor, ids: Tensor, epoch: int, first: int, count: int) -> Tensor:
        return noisy_copies(x, count, std, key(epoch + 1 if online else 0), False, first, ids)

    return make


@dataclass
class Descent:
    problem: Problem
    model: Linear | Mlp
    criterion: SquaredError
    lr: float
    batches: int = 1  # Q, for mini-batches
    shuffle: torch.Generator | None = None
    penalty: float = 0.0
    copies: int = 0
    make_copies: MakeCopies | None = None

    def __post_init__(self) -> None:
        self.x, self.y = self.problem.splits["train"]
        self.replicates = len(self.model.parameters[0])
        values = _PIECE_VALUES[self.x.device.type]
        self.piece_rows = max(values // (self.replicates * self.x.size(1)), 1)
        self.rows = torch.arange(len(self.x), device=self.x.device)
        self.first_ids = torch.arange(self.replicates, device=self.x.device)[:, None] * len(self.x)

    def run_epoch(self, epoch: int) -> None:
        """Block 0 is the originals, and block k is copy k."""
        blocks = range(self.copies + 1)
        if self.criterion != "minibatch":
            count = len(self.x) * len(blocks) if self.criterion == "mse" else 1
            return self._step(self.rows, blocks, epoch, count)
        order = self.rows
        if self.shuffle is not None:
            order = torch.randperm(len(order), generator=self.shuffle).to(order.device)
        batches = order.tensor_split(self.batches)
        for block in blocks:
            for rows in batches:
                self._step(rows, range(block, block + 1), epoch, len(rows))

    def _step(self, rows: Tensor, blocks: range, epoch: int, count: int) -> None:
        """One step on the sum of squared errors over `count`, plus the penalty."""
        pieces = (self.model.half_gradients(x, y) for x, y in self._pieces(rows, blocks, epoch))
        totals = next(pieces)
        for piece in pieces:
            add_to_each_(totals, piece)
        if self.penalty:
            self.model.parameters[0].mul_(1 - 2 * self.lr * self.penalty)
        add_to_each_(self.model.parameters, totals, alpha=-2 * self.lr / count)

    def _pieces(self, rows: Tensor, blocks: range, epoch: int) -> Iterator[tuple[Tensor, Tensor]]:
        for part in rows.split(self.piece_rows) if len(rows) > self.piece_rows else (rows,):
            x = self.x.index_select(0, part).expand(self.replicates, -1, -1)
            y = self.y.index_select(0, part)
            if blocks.start == 0:
                yield x, y
            if self.make_copies is None or blocks.stop == 1:
                continue
            sources, ids = x.flatten(0, 1), (self.first_ids + part).flatten()
            together = max(self.piece_rows // len(part), 1)
            for first in range(max(blocks.start, 1), blocks.stop, together):
                count = min(together, blocks.stop - first)
                made = self.make_copies(sources, ids, epoch, first - 1, count)
                if count == 1:
                    yield made.view(x.shape), y
                else:
                    yield made.view(count, *x.shape).transpose(0, 1).flatten(1, 2), y.repeat(count)

    def error(self, split: str) -> Tensor:
        """Each replicate's mean squared error on clean rows."""
        x, y = self.problem.splits[split]
        total = y.new_zeros(self.replicates)
        for part, target in zip(x.split(self.piece_rows), y.split(self.piece_rows), strict=True):
            residual = self.model.predict(part.expand(self.replicates, -1, -1)).sub_(target)
            total += residual.square_().sum((1, 2))
        return total.double() * (self.problem.target.std**2 / len(y))


def curvature(problem: Problem, tau: float) -> float:
    """About the greatest eigenvalue of XᵀX over a noisy copy, with any intercept's."""
    x = problem.splits["train"][0]
    n, m = x.shape
    direction = torch.randn(m, generator=torch.Generator().manual_seed(0)).to(x)
    for _ in range(20):
        direction = x.T @ (x @ torch.nn.functional.normalize(direction, dim=0))
    spread = math.sqrt(direction.norm()) + tau * (1 + math.sqrt(m / n))
    return max(spread**2, n * problem.intercept)
