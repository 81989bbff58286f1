"""A step, an epoch and an evaluation, of any method."""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from adamix_ext.data.dataset import Dataset
from adamix_ext.errors import UserError
from adamix_ext.nn.layers import head_names
from adamix_ext.precision import without_tf32
from adamix_ext.train import pretrained
from adamix_ext.train.batches import Batches
from adamix_ext.train.config import Config
from adamix_ext.train.footprint import expect_run_to_fit
from adamix_ext.train.graph import GraphedStep
from adamix_ext.train.methods import METHODS, Method
from adamix_ext.train.recipes import architecture_of, preprocessing_for
from adamix_ext.train.world import World


class Step:
    """One training step, all on the device, so that a CUDA graph can hold it.

    It knows nothing of the trainer: in a cycle, a finished run would keep its data and its graph.
    """

    def __init__(self, config: Config, batches: Batches, method: Method, world: World) -> None:
        self.batches, self.device = batches, world.device
        self.bfloat16 = config.precision == "bfloat16"
        self.optimizer = new_optimizer(config, method, self.device)
        self.totals = torch.zeros(len(method.metric_names), device=self.device)
        self.idle = {
            objective: method.idle_parameters(objective) for objective in method.objectives
        }
        self.forward: Callable[..., tuple[Tensor, Tensor]] = world.replicate(method)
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
                loss, metrics = self.forward(x, y, rows, objective, self.batches.plan)
            loss.backward()
            for parameter in idle:
                parameter.grad = None
            self.optimizer.step()
            self.totals += metrics


class Evaluation(NamedTuple):
    metrics: dict[str, float]  # errors in %, and the log loss
    predicted: Tensor


class Trainer:
    """The model, the batches and the step of a run.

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
        self.config, self.world, device = config, world, world.device
        # Every batch is full, so that one graph serves all; the rows left over change each epoch.
        share = len(data.splits["train"].y) // world.size
        if share < 2:
            raise UserError(f"each process needs at least 2 training samples, got {share}")
        self.batch_size = min(config.batch_size, share)
        self.steps_per_epoch = share // self.batch_size
        self.preprocessing = preprocessing_for(config, data)
        self.architecture = architecture_of(config, data)
        expect_run_to_fit(config, data, device)

        torch.manual_seed(config.seed)
        self.method = METHODS[config.method](config, self._new_model(resumed), self.architecture)
        self.method.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.batches = {
            name: Batches(
                split, self.preprocessing, config, device, self.method if name == "train" else None
            )
            for name, split in data.splits.items()
        }
        self.preprocessing.to(device)
        self.step = Step(config, self.batches["train"], self.method, world)
        graphed = config.cuda_graph and world.can_capture()
        self.take_step: Callable[..., None] = GraphedStep(self.step, say) if graphed else self.step

        self.cost = self.method.rows_for_each(config) * len(self.method.objectives)
        steps = config.epochs * self.steps_per_epoch
        self.steps = max(round(steps / self.cost), 1) if config.equal_cost else steps
        self.epochs = math.ceil(self.steps / self.steps_per_epoch)

    def learning_rate(self, step: int) -> float:
        """A linear warm-up of a tenth of the run, three epochs at most; then a cosine to 0."""
        warm_up = min(3 * self.steps_per_epoch, self.steps // 10)
        if step < warm_up:
            return self.config.lr * (step + 1) / warm_up
        progress = (step - warm_up) / (self.steps - warm_up)
        return self.config.lr * (1 + math.cos(math.pi * progress)) / 2

    def train_epoch(self, epoch: int, after_step: Callable[[], None]) -> dict[str, float]:
        """Returns the mean metrics. Its draws follow from the seed and `epoch`, so runs resume."""
        world, train, first = self.world, self.batches["train"], epoch * self.steps_per_epoch
        steps = min(self.steps_per_epoch, self.steps - first)
        torch.manual_seed(_seed(self.config.seed, epoch))
        order = torch.randperm(len(train))[world.rank :: world.size][: steps * self.batch_size]
        torch.manual_seed(_seed(self.config.seed, epoch, world.rank + 1))
        self.method.train().classifier.train(not self.config.freeze)
        for layer in self.method.classifier.modules() if self.config.freeze_norm else ():
            if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
                layer.eval()
        self.step.totals.zero_()
        for step, batch in enumerate(train.fetch(order, self.batch_size), first):
            self.step.set_learning_rate(self.learning_rate(step))
            if self.config.fade:
                self.method.set_prob(faded(step / self.steps))
            self.take_step(*batch)
            after_step()
        world.share_buffers(self.method)
        means = world.sum(self.step.totals) / (steps * world.size * len(self.method.objectives))
        if not all(value.isfinite().all() for value in (means, *self.method.state_dict().values())):
            raise UserError(
                f"the loss or the weights turned NaN or infinite in epoch {epoch + 1}; try a lower "
                "--lr. Any earlier checkpoint is intact"
            )
        return dict(zip(self.method.metric_names, means.tolist(), strict=True))

    @torch.no_grad()
    def evaluate(self, name: str, as_saved: bool = False) -> Evaluation:
        """`as_saved` is in float32, as the saved classifier runs."""
        batches, classifier = self.batches[name], self.method.eval().classifier
        device, classes = self.world.device, self.architecture.outputs
        sums = torch.zeros(3, dtype=torch.float64, device=device)
        predicted = torch.zeros_like(batches.y)
        mine = torch.arange(len(batches))[self.world.rank :: self.world.size]
        for rows, *loaded in batches.fetch(mine, 2 * self.batch_size):
            x, y = batches.prepare(rows, *loaded)
            with _autocast(device, self.step.bfloat16 and not as_saved), without_tf32():
                logits = classifier(x).float()
            predicted[rows] = logits.argmax(1)
            beyond_five = (logits.topk(min(5, classes)).indices != y[:, None]).all(1)
            loss = F.cross_entropy(logits, y, reduction="sum")
            sums += torch.stack(((predicted[rows] != y).sum(), beyond_five.sum(), loss))
        wrong, wrong_five, loss_sum = self.world.sum(sums).tolist()
        metrics = {"error": 100 * wrong / len(batches), "log_loss": loss_sum / len(batches)}
        if classes > 5:
            metrics["top5_error"] = 100 * wrong_five / len(batches)
        named = {f"{name}_{metric}": value for metric, value in metrics.items()}
        return Evaluation(named, self.world.sum(predicted).cpu())

    def _new_model(self, resumed: bool) -> nn.Module:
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


def faded(progress: float) -> float:
    """The chance of mixing, which falls from 1 at 60% of a run to 0 at 90%."""
    return min(max((0.9 - progress) / 0.3, 0), 1)


def _head(model: nn.Module) -> set[nn.Parameter]:
    return {p for name in head_names(model) for p in model.get_submodule(name).parameters()}


def new_optimizer(config: Config, method: Method, device: torch.device) -> torch.optim.Optimizer:
    parameters = [parameter for parameter in method.parameters() if parameter.requires_grad]
    head, alike = _head(method.classifier), defaultdict(list)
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
