"""A step, an epoch and an evaluation, of any method."""

import copy
import math
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from adamix_ext.data.dataset import Dataset
from adamix_ext.errors import UserError
from adamix_ext.nn import MixingSchedule, Plan
from adamix_ext.nn.layers import head_names
from adamix_ext.precision import without_tf32
from adamix_ext.train import pretrained
from adamix_ext.train.batches import Batches
from adamix_ext.train.config import Config
from adamix_ext.train.footprint import architecture_of, expect_run_to_fit
from adamix_ext.train.graph import GraphedStep
from adamix_ext.train.learners import AdaMixUpLearner, Learner, Result
from adamix_ext.train.methods import METHODS
from adamix_ext.train.tasks import task_of
from adamix_ext.train.world import World

History = list[dict[str, Any]]  # the rows of metrics.csv


class Step:
    """One training step, all on the device, so that a CUDA graph can hold it.

    It knows nothing of the trainer: in a cycle, a finished run would keep its data and its graph.
    """

    def __init__(self, batches: Batches, learner: Learner, world: World, steps: int) -> None:
        config, self.batches, self.device = learner.config, batches, world.device
        self.bfloat16 = config.precision == "bfloat16"
        self.optimizer = new_optimizer(config, learner, self.device)
        self.metric_names, self.schedule = list(learner.metric_names), None
        if (config.pace or config.fade) and learner.drawing_mixer:
            pacing: Any = {} if config.pace else {"pace": None}
            self.schedule = MixingSchedule(learner.drawing_mixer, steps, fade=config.fade, **pacing)
            self.schedule.to(self.device)
            self.metric_names.append("mix_prob")
        self.totals = torch.zeros(len(self.metric_names), device=self.device)
        self.idle = {name: learner.idle_parameters(name) for name in learner.objectives}
        self.forward: Callable[..., Result] = world.replicate(learner)
        if config.compile:
            # Earlier runs would count towards Dynamo's limit, beyond which it silently stays eager.
            torch.compiler.reset()
            self.forward = torch.compile(self.forward, dynamic=False)

    def set_learning_rate(self, rate: float) -> None:
        for group in self.optimizer.param_groups:
            group["lr"].fill_(rate * group["factor"])

    def __call__(self, rows: Tensor, *loaded: Tensor) -> None:
        x, y = self.batches.prepare(rows, *loaded)
        for objective, idle in self.idle.items():
            self.optimizer.zero_grad()
            with _autocast(self.device, self.bfloat16):
                loss, metrics, seen = self.forward(x, y, rows, objective, self.batches.plan)
            loss.backward()
            for parameter in idle:
                parameter.grad = None
            self.optimizer.step()
            self.totals[: len(metrics)].add_(metrics, alpha=1 / len(self.idle))
        if self.schedule:
            self.totals[-1].add_(self.schedule.mixer.prob_on(self.device))
            self.schedule.step(seen[0], seen[1], Plan(seen[2], seen[3]))


class Evaluation(NamedTuple):
    metrics: dict[str, float | None]
    predicted: Tensor


class Trainer:
    """The model, the batches and the step of a run, and how far it has come.

    Args:
        resumed: whether a checkpoint will bring the weights, so that none are downloaded.
        say: takes any note for the user.
    """

    def __init__(
        self,
        config: Config,
        data: Dataset,
        world: World,
        resumed: bool = False,
        say: Callable[[str], None] = print,
    ) -> None:
        self.config, self.data, self.world, device = config, data, world, world.device
        self.task, self.architecture = task_of(data.target), architecture_of(config, data)
        self.history: History = []
        self.evaluations: dict[str, Evaluation] = {}  # the latest, of each held-out split
        self.best_weights: dict[str, Tensor] = {}  # where a split of its own picks the epoch
        # Every batch is full, so that one graph serves all; the rows left over change each epoch.
        share = len(data.splits["train"].y) // world.size
        if share < 2:
            raise UserError(f"each process needs at least 2 training samples, got {share}")
        self.batch_size = min(config.batch_size, share)
        self.steps_per_epoch = share // self.batch_size
        expect_run_to_fit(config, data, device)

        self.preprocessing = how = copy.deepcopy(data.preprocessing)
        if self.architecture.shape != how.input_shape:
            how.input_size = self.architecture.shape[:2]
        if config.normalise == "model":
            how.mean, how.std = pretrained.normalisation(config.model, len(how.mean))

        torch.manual_seed(config.seed)
        kind = AdaMixUpLearner if METHODS[config.method].learns_mixes else Learner
        self.learner = learner = kind(config, self._model(resumed), self.architecture, self.task)
        learner.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.batches = {
            name: Batches(split, how, config, device, learner if name == "train" else None)
            for name, split in data.splits.items()
        }
        how.to(device)

        self.cost = learner.method.rows_for_each(config) * len(learner.objectives)
        steps = config.epochs * self.steps_per_epoch
        self.steps = max(round(steps / self.cost), 1) if config.equal_cost else steps
        self.epochs = math.ceil(self.steps / self.steps_per_epoch)
        self.scored_epochs = 10 if self.epochs >= 40 else max(self.epochs // 4, 1)
        self.step = Step(self.batches["train"], learner, world, self.steps)
        graphed = config.cuda_graph and world.can_capture()
        self.take_step: Callable[..., None] = GraphedStep(self.step, say) if graphed else self.step

    def learning_rate(self, step: int) -> float:
        """A linear warm-up of a tenth of the run, three epochs at most; then a cosine to 0."""
        warm_up = min(3 * self.steps_per_epoch, self.steps // 10)
        if step < warm_up:
            return self.config.lr * (step + 1) / warm_up
        progress = (step - warm_up) / (self.steps - warm_up)
        return self.config.lr * (1 + math.cos(math.pi * progress)) / 2

    def run_epoch(self, after_step: Callable[[], None]) -> dict[str, Any]:
        """Trains and evaluates the next epoch, and returns the row that `history` gains."""
        epoch, start = len(self.history) + 1, time.perf_counter()
        row: dict[str, Any] = {"epoch": epoch} | self.train_epoch(epoch - 1, after_step)
        row["train_seconds"] = time.perf_counter() - start
        self.history.append(row)
        if epoch % self.config.eval_every == 0 or epoch > self.epochs - self.scored_epochs:
            for split in self.data.held_out:
                self.evaluations[split] = self.evaluate(split, as_saved=epoch == self.epochs)
            for split, (metrics, _) in sorted(self.evaluations.items()):
                row |= {f"{split}_{name}": v for name, v in metrics.items() if v is not None}
        if "stop" in self.batches:
            row["stop_loss"] = self.evaluate("stop").metrics[self.task.loss_metric]
            if self.best_epoch() == epoch:
                self.best_weights = copy.deepcopy(self.learner.model.state_dict())
        row["seconds"] = time.perf_counter() - start
        return row

    def best_epoch(self) -> int:
        return min(self.history, key=lambda row: row["stop_loss"])["epoch"]

    def train_epoch(self, epoch: int, after_step: Callable[[], None]) -> dict[str, float]:
        """Returns the mean metrics. Its draws follow from the seed and `epoch`, so runs resume."""
        world, train, first = self.world, self.batches["train"], epoch * self.steps_per_epoch
        steps = min(self.steps_per_epoch, self.steps - first)
        torch.manual_seed(_seed(self.config.seed, epoch))
        order = torch.randperm(len(train))[world.rank :: world.size][: steps * self.batch_size]
        torch.manual_seed(_seed(self.config.seed, epoch, world.rank + 1))
        self.learner.train().model.train(not self.config.freeze)
        for layer in self.learner.model.modules() if self.config.freeze_norm else ():
            if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
                layer.eval()
        self.step.totals.zero_()
        for step, batch in enumerate(train.fetch(order, self.batch_size), first):
            self.step.set_learning_rate(self.learning_rate(step))
            self.take_step(*batch)
            after_step()
        world.share_buffers(self.learner)
        means = world.sum(self.step.totals) / (steps * world.size)
        if not all(x.isfinite().all() for x in (means, *self.learner.state_dict().values())):
            raise UserError(
                f"the loss or the weights turned NaN or infinite in epoch {epoch + 1}; try a lower "
                "--lr. Any earlier checkpoint is intact"
            )
        return dict(zip(self.step.metric_names, means.tolist(), strict=True))

    @torch.no_grad()
    def evaluate(self, name: str, as_saved: bool = False) -> Evaluation:
        """`as_saved` is in float32, as the saved model runs."""
        batches, model, device = self.batches[name], self.learner.eval().model, self.world.device
        scores = torch.zeros(len(batches), 3, dtype=torch.float64, device=device)
        mine = torch.arange(len(batches))[self.world.rank :: self.world.size]
        for rows, *loaded in batches.fetch(mine, 2 * self.batch_size):
            x, y = batches.prepare(rows, *loaded)
            with _autocast(device, self.step.bfloat16 and not as_saved), without_tf32():
                output = model(x).float()
            part = self.task.scores(output, y)
            scores[rows, : part.size(1)] = part
        scores = self.world.sum(scores).cpu()
        return Evaluation(self.task.metrics(scores, self.data.splits[name].y), scores[:, 0])

    def _model(self, resumed: bool) -> nn.Module:
        config, architecture = self.config, self.architecture
        if pretrained.is_timm(config.model) and config.pretrained and not resumed:
            model = pretrained.download(config.model, architecture.shape, architecture.outputs)
        else:
            model = architecture.build()
        if config.freeze:
            model.requires_grad_(False)
            for parameter in _head(model):
                parameter.requires_grad_()
        return model


def _head(model: nn.Module) -> set[nn.Parameter]:
    return {p for name in head_names(model) for p in model.get_submodule(name).parameters()}


def new_optimizer(config: Config, learner: Learner, device: torch.device) -> torch.optim.Optimizer:
    parameters = [parameter for parameter in learner.parameters() if parameter.requires_grad]
    head, alike = _head(learner.model), defaultdict(list)
    for parameter in parameters:
        decays = parameter.dim() > 1 or config.optimizer != "adamw"  # as is usual with AdamW
        factor = config.head_factor if parameter in head else 1
        alike[factor, config.weight_decay * decays].append(parameter)
    # Each rate is a tensor, so that a graph sees it change.
    groups: Any = [
        {"params": part, "lr": torch.zeros((), device=device), "factor": f, "weight_decay": decay}
        for (f, decay), part in alike.items()
    ]
    if config.optimizer != "sgd":
        kind = torch.optim.Adam if config.optimizer == "adam" else torch.optim.AdamW
        return kind(groups, capturable=device.type == "cuda", fused=True)
    optimizer = torch.optim.SGD(groups, momentum=0.9, fused=True)
    # Fused SGD raises where a parameter gets its first gradient later than the others.
    for parameter in parameters:
        optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimizer


def _autocast(device: torch.device, enabled: bool) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled, cache_enabled=False)


def _seed(*parts: int) -> int:
    return int(np.random.SeedSequence(parts).generate_state(1)[0])
