"""A model with its method: a module that takes a batch, and gives the loss and the metrics."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from adamix_ext.nn import AdaMixUp, Mixer, NoisyCopies, Plan
from adamix_ext.nn.hooks import mix_features
from adamix_ext.nn.layers import head_names
from adamix_ext.train.config import Config
from adamix_ext.train.methods import METHODS
from adamix_ext.train.models import Architecture
from adamix_ext.train.tasks import Task

_LOSSES = "clean_loss", "mixed_loss", "intrusion_loss"
_REGION = {"alpha": "α", "delta": "Δ", "gamma": "γ"}
# The loss, the output and its plan; and the whole loss, with any metrics of the learner's own.
Outcome = tuple[Tensor, Tensor, Plan | None, list[Tensor]]


class Result(NamedTuple):
    loss: Tensor
    metrics: Tensor  # the values of `metric_names`
    # For the schedule: the model's output, its targets before the mix, and the plan's two parts.
    seen: tuple[Tensor, ...]


class Learner(nn.Module):
    """Trains on the mixes that the method's mixer draws, or with none on the batch as it is."""

    def __init__(self, config: Config, model: nn.Module, of: Architecture, task: Task) -> None:
        super().__init__()
        self.config, self.task, self.network = config, task, model
        self.method = METHODS[config.method]
        self.noisy = NoisyCopies(
            config.copies, config.noise_std, online=not config.offline, seed=config.seed
        )
        self.mixer = self.method.new_mixer(config, len(of.shape) == 1)
        self.hidden_head = head_names(model)[0] if config.hidden else None
        self.objectives = ["joint"]  # the steps that each batch takes
        self.metric_names = ["loss", *task.train_metrics]

    @property
    def model(self) -> nn.Module:
        """The plain one, to evaluate and save."""
        return self.network

    @property
    def drawing_mixer(self) -> Mixer | None:
        return self.mixer

    def takes_finished_inputs(self) -> bool:
        """Whether the inputs go to the model as they come, once any `mixer` has mixed them."""
        return not (self.method.learns_mixes or self.config.copies or self.config.hidden)

    def forward(
        self, x: Tensor, y: Tensor, row_ids: Tensor, objective: str, plan: Plan | None = None
    ) -> Result:
        """With a `plan`, `x` is already mixed by it."""
        if self.noisy.copies:
            x, y = self.noisy(x, y, row_ids=row_ids)
        loss, output, plan, (whole, *others) = self.loss(x, y, objective, plan)
        metrics = [whole, *self.task.of_step(output, y, plan), *others]
        plan = plan or Plan.identity(len(y), y.device)
        seen = output.detach(), y, plan.index, plan.weights.detach()
        return Result(loss, torch.cat([metric.detach().reshape(-1) for metric in metrics]), seen)

    def loss(self, x: Tensor, y: Tensor, objective: Any, plan: Plan | None) -> Outcome:
        if plan is not None or self.mixer is None:
            output = self.network(x)
        elif self.hidden_head is None:
            plan = self.mixer.sample(x)
            output = self.network(plan.apply(x))
        else:
            plan = self.mixer.sample(x)
            changes: Any = {self.hidden_head: plan.blend().apply}
            output = mix_features(self.network, x, changes, x.size(0), before=True)
        loss = self.task.loss(output, y, plan, self.config.smoothing)
        return loss, output, plan, [loss]

    def idle_parameters(self, objective: Any) -> list[nn.Parameter]:
        return []

    def summary(self, last_epoch: Mapping[str, float]) -> dict[str, Any]:
        return {}

    def panels(self) -> dict[str, dict[str, str]]:
        """For the report: by a panel's title, the metric that each of its lines shows."""
        return {"loss": {"training": "loss"}}


class AdaMixUpLearner(Learner):
    network: AdaMixUp

    def __init__(self, config: Config, model: nn.Module, of: Architecture, task: Task) -> None:
        super().__init__(config, model, of, task)
        policy = None
        # On the hidden layer's vectors there is no second model to copy.
        if config.policy == "paper" and not config.hidden:
            policy = replace(of, shape=(*of.shape[:-1], 2 * of.shape[-1]), outputs=3).build()
        same = "fold", "intrusion_weight", "hidden", "smoothing", "clean_share"
        self.network = AdaMixUp(
            model,
            policy=policy,
            one_pass=self.method.one_pass,
            cutmix_alpha=float(config.cut_share > 0),
            switch_prob=config.cut_share,
            cut_axes=2,
            **{name: getattr(config, name) for name in same},
            **task.wrapper_options,
        )
        self.objectives = ["class", "intrusion"] if config.alternate else ["joint"]
        self.folds = range(2, config.fold + 1)
        self.metric_names += [*_LOSSES, *(f"{name}_{k}" for name in _REGION for k in self.folds)]

    @property
    def model(self) -> nn.Module:
        return self.network.model

    @property
    def drawing_mixer(self) -> Mixer:
        return self.network.mixer

    def loss(self, x: Tensor, y: Tensor, objective: Any, plan: Plan | None) -> Outcome:
        loss, stats = self.network(x, y, objective), self.network.stats
        assert stats is not None
        losses, region = ([getattr(stats, name) for name in names] for names in (_LOSSES, _REGION))
        whole = self.network.total(*losses)  # both halves, also in a step that takes one
        return loss, stats.logits, self.network.plan, [whole, *losses, *region]

    def idle_parameters(self, objective: Any) -> list[nn.Parameter]:
        return list(self.network.idle_parameters(objective))

    def summary(self, last_epoch: Mapping[str, float]) -> dict[str, Any]:
        result: dict[str, Any] = {name: last_epoch[name] for name in _LOSSES}
        for name in _REGION:
            by_fold = [last_epoch[f"{name}_{fold}"] for fold in self.folds]
            result |= {name: sum(by_fold) / len(by_fold), f"{name}_by_fold": by_fold}
        return result

    def panels(self) -> dict[str, dict[str, str]]:
        losses = {"total": "loss"} | {name.removesuffix("_loss"): name for name in _LOSSES}
        return {"loss": losses} | {
            f"mean {symbol}": {f"fold {fold}": f"{name}_{fold}" for fold in self.folds}
            for name, symbol in _REGION.items()
        }
