"""One epoch of any method, and its evaluation."""

import math
from collections.abc import Callable

import numpy as np
import torch

from adamix_ext.data.dataset import Data
from adamix_ext.errors import UserError
from adamix_ext.train.batches import Batches
from adamix_ext.train.config import Config
from adamix_ext.train.graph import GraphedStep
from adamix_ext.train.methods import Objective
from adamix_ext.train.step import Step, autocast
from adamix_ext.train.world import World


def _seed(*parts: int) -> int:
    return int(np.random.SeedSequence(parts).generate_state(1)[0])


class Trainer:
    def __init__(self, config: Config, data: Data, world: World) -> None:
        self.config, self.world, device = config, world, world.device
        self.batches = {name: Batches(data, name, config, device) for name in data.splits}
        # Every batch is full, so that one graph serves all; the rows left over change each epoch.
        share = len(self.batches["train"]) // world.size
        if share < 2:
            raise UserError(f"each process needs at least 2 training samples, got {share}")
        self.batch_size = min(config.batch_size, share)
        self.steps_per_epoch = share // self.batch_size

        torch.manual_seed(config.seed)
        self.objective = Objective(config, data.sample_shape, len(data.classes))
        self.objective.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.step = Step(config, self.batches["train"], self.objective, world)
        graphed = config.cuda_graph and world.can_capture()
        self.take_step: Callable[..., None] = GraphedStep(self.step) if graphed else self.step

    def learning_rate(self, step: int) -> float:
        """A linear warm-up of a tenth of the run, three epochs at most; then a cosine to 0."""
        total = (self.config.epochs or 0) * self.steps_per_epoch
        warm_up = min(3 * self.steps_per_epoch, total // 10)
        if step < warm_up:
            share = (step + 1) / warm_up
        else:
            share = (1 + math.cos(math.pi * (step - warm_up) / (total - warm_up))) / 2
        return (self.config.lr or 0) * share

    def train_epoch(self, epoch: int, after_step: Callable[[], None]) -> dict[str, float]:
        """Returns the mean figures. Its draws follow from the seed and `epoch`, so runs resume."""
        world, train = self.world, self.batches["train"]
        torch.manual_seed(_seed(self.config.seed, epoch))
        order = torch.randperm(len(train))[world.rank :: world.size]
        torch.manual_seed(_seed(self.config.seed, epoch, world.rank + 1))
        self.objective.train()
        self.step.totals.zero_()
        batches = train.fetch(order[: self.steps_per_epoch * self.batch_size], self.batch_size)
        for step, batch in enumerate(batches, epoch * self.steps_per_epoch):
            self.step.lr.fill_(self.learning_rate(step))
            self.take_step(*batch)
            after_step()
        world.share_buffers(self.objective)
        means = world.sum(self.step.totals) / (
            self.steps_per_epoch * world.size * len(self.objective.phases)
        )
        if not all(
            value.isfinite().all() for value in (means, *self.objective.state_dict().values())
        ):
            raise UserError(
                f"the loss or the weights turned NaN or infinite in epoch {epoch + 1}; try a lower "
                "--lr. Any earlier checkpoint is intact"
            )
        return dict(zip(self.objective.figure_names, means.tolist(), strict=True))

    @torch.no_grad()
    def evaluate(self, name: str) -> dict[str, float]:
        """Top-1 and top-5 error in %."""
        batches, classifier = self.batches[name], self.objective.eval().classifier
        wrong = torch.zeros(2, dtype=torch.int64, device=self.world.device)
        rows = torch.arange(len(batches))[self.world.rank :: self.world.size]
        for batch in batches.fetch(rows, 2 * self.config.batch_size):
            x, y = batches.prepare(*batch)
            with autocast(self.config, self.world.device):
                logits = classifier(x)
            missed = logits.topk(min(5, logits.size(1))).indices != y[:, None]
            wrong += torch.stack((missed[:, 0].sum(), missed.all(1).sum()))
        top1, top5 = (100 * count / len(batches) for count in self.world.sum(wrong).tolist())
        return {f"{name}_error": top1, f"{name}_top5_error": top5}
