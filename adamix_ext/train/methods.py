"""The methods. Each is a module that takes a batch, and gives its loss and its metrics."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from adamix_ext.errors import UserError
from adamix_ext.nn import AdaMixUp, FMix, Mixer, MixUp, NoisyCopies, PatchMix, Plan, ResizeMix
from adamix_ext.nn.cut_or_blend import CutOrBlend
from adamix_ext.nn.hooks import mix_features
from adamix_ext.nn.layers import head_names
from adamix_ext.train.config import Config
from adamix_ext.train.models import Architecture

if TYPE_CHECKING:  # `adamix --help` needs no pandas
    from adamix_ext.train.tasks import Task


class Result(NamedTuple):
    loss: Tensor
    metrics: Tensor  # the values of `metric_names`
    # For the schedule: the model's output, its targets before the mix, and the plan's two parts.
    seen: tuple[Tensor, ...]


class Method(nn.Module):
    """No mixing, and what all methods share. One that has a `new_mixer` trains on its mixes."""

    title = "no mixing"
    options: ClassVar[tuple[str, ...]] = ()  # that only some methods use
    recipe: ClassVar[Mapping[str, Any]] = {}  # its own defaults
    learns_mixes = False  # by a gradient that goes through the whole model, even a frozen one

    def __init__(
        self, config: Config, model: nn.Module, architecture: Architecture, task: "Task"
    ) -> None:
        super().__init__()
        self.config, self.task, self.network = config, task, model
        self.noisy = NoisyCopies(
            config.copies, config.noise_std, online=not config.offline, seed=config.seed
        )
        self.mixer = self.new_mixer(is_table=len(architecture.shape) == 1)
        self.hidden_head = head_names(model)[0] if config.hidden else None
        self.objectives = ["joint"]  # the steps that each batch takes
        self.metric_names = ["loss", *task.train_metrics]

    @classmethod
    def check(cls, config: Config, side: int) -> None:
        """Refuses options that don't go together, on images of that side; 0 for vectors."""

    @classmethod
    def rows_for_each(cls, config: Config) -> int:
        """How many rows go through the model at once, for each sample of a batch."""
        return config.copies + 1

    def new_mixer(self, is_table: bool) -> Mixer | None:
        return None

    def describe(self) -> str:
        config = self.config
        parts = {
            "fold": f" of {config.fold} samples",
            "hidden": "' last features" if config.hidden else "",
            "alpha": f", α = {config.alpha:g}",
            "intrusion_weight": f", intrusion weight {config.intrusion_weight:g}",
            "cut_share": f", CutMix in {config.cut_share:.0%} of the batches"
            if config.cut_share
            else "",
            "pace": ", as far as the model overfits" if config.pace else "",
            "fade": ", fading out" if config.fade else "",
        }
        return self.title + "".join(text for name, text in parts.items() if name in self.options)

    @property
    def model(self) -> nn.Module:
        """The plain one, to evaluate and save."""
        return self.network

    @property
    def drawing_mixer(self) -> Mixer | None:
        return self.mixer

    def takes_finished_inputs(self) -> bool:
        """Whether the inputs go to the model as they come, once any `mixer` has mixed them."""
        return not (self.learns_mixes or self.noisy.copies or self.hidden_head is not None)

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

    def loss(
        self, x: Tensor, y: Tensor, objective: Any, plan: Plan | None
    ) -> tuple[Tensor, Tensor, Plan | None, list[Tensor]]:
        """The loss, the output and its plan; and the whole loss, and any metrics of its own."""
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


class NoisyMethod(Method):
    recipe: ClassVar = {"copies": 1}

    @classmethod
    def check(cls, config: Config, side: int) -> None:
        if not config.copies:
            raise UserError("method noisy needs copies of at least 1, got 0")


class MixUpMethod(Method):
    title, options = "MixUp", ("fold", "alpha", "hidden", "pace", "fade", "cut_share")

    def new_mixer(self, is_table: bool) -> Mixer:
        alpha, share = self.config.alpha, self.config.cut_share
        if share == 1:
            return MixUp(alpha=0, cutmix_alpha=alpha, cut_axes=2)
        blender = MixUp(alpha=alpha, fold=self.config.fold)
        return CutOrBlend(blender, alpha, share, cut_axes=2) if share else blender


class MixUpPlus(MixUpMethod):
    recipe: ClassVar = {"cut_share": 0.5, "pace": True, "fade": True}


class PatchMixMethod(Method):
    title, options = "PatchMix", ("alpha", "pace", "fade")

    def new_mixer(self, is_table: bool) -> Mixer:
        patch, axes = (1, 1) if is_table else (None, 2)
        return PatchMix(alpha=self.config.alpha, patch=patch, cut_axes=axes)


class CutMixMethod(Method):
    title = "CutMix"
    options: ClassVar[tuple[str, ...]] = "alpha", "pace", "fade"

    @classmethod
    def check(cls, config: Config, side: int) -> None:
        if side < 4:
            raise UserError(f"method {config.method} needs images of at least 4×4; try patchmix")

    def new_mixer(self, is_table: bool) -> Mixer:
        return MixUp(alpha=0, cutmix_alpha=self.config.alpha, cut_axes=2)


class FMixMethod(CutMixMethod):
    title = "FMix"

    def new_mixer(self, is_table: bool) -> Mixer:
        return FMix(alpha=self.config.alpha, cut_axes=2)


class ResizeMixMethod(CutMixMethod):
    title, options = "ResizeMix", ("pace", "fade")

    def new_mixer(self, is_table: bool) -> Mixer:
        return ResizeMix()


class AdaMixUpMethod(Method):
    title, learns_mixes, one_pass = "AdaMixUp", True, False
    options: ClassVar[tuple[str, ...]] = (
        "fold",
        "policy",
        "alternate",
        "intrusion_weight",
        "hidden",
        "pace",
        "fade",
    )
    network: AdaMixUp
    _LOSSES = "clean_loss", "mixed_loss", "intrusion_loss"
    _REGION: ClassVar = {"alpha": "α", "delta": "Δ", "gamma": "γ"}

    def __init__(
        self, config: Config, model: nn.Module, architecture: Architecture, task: "Task"
    ) -> None:
        super().__init__(config, model, architecture, task)
        policy = None
        # On the hidden layer's vectors there is no second model to copy.
        if config.policy == "paper" and not config.hidden:
            *size, channels = architecture.shape
            policy = replace(architecture, shape=(*size, 2 * channels), outputs=3).build()
        same = "fold", "intrusion_weight", "hidden", "smoothing", "clean_share"
        self.network = AdaMixUp(
            model,
            policy=policy,
            one_pass=self.one_pass,
            cutmix_alpha=float(config.cut_share > 0),
            switch_prob=config.cut_share,
            cut_axes=2,
            **{name: getattr(config, name) for name in same},
            **task.wrapper_options(),
        )
        self.objectives = ["class", "intrusion"] if config.alternate else ["joint"]
        self.folds = range(2, config.fold + 1)
        self.metric_names += self._LOSSES
        self.metric_names += [f"{name}_{fold}" for name in self._REGION for fold in self.folds]

    @classmethod
    def check(cls, config: Config, side: int) -> None:
        if config.alternate and not config.intrusion_weight:
            raise UserError("alternating steps need the discriminator, but intrusion_weight is 0")

    @classmethod
    def rows_for_each(cls, config: Config) -> int:
        return super().rows_for_each(config) * (1 if config.hidden or cls.one_pass else config.fold)

    @property
    def model(self) -> nn.Module:
        return self.network.model

    @property
    def drawing_mixer(self) -> Mixer:
        return self.network.mixer

    def loss(
        self, x: Tensor, y: Tensor, objective: Any, plan: Plan | None
    ) -> tuple[Tensor, Tensor, Plan | None, list[Tensor]]:
        loss, stats = self.network(x, y, objective), self.network.stats
        assert stats is not None
        losses = [getattr(stats, name) for name in self._LOSSES]
        region = [getattr(stats, name) for name in self._REGION]
        whole = self.network.total(*losses)  # both halves, also in a step that takes one
        return loss, stats.logits, self.network.plan, [whole, *losses, *region]

    def idle_parameters(self, objective: Any) -> list[nn.Parameter]:
        return list(self.network.idle_parameters(objective))

    def summary(self, last_epoch: Mapping[str, float]) -> dict[str, Any]:
        result: dict[str, Any] = {name: last_epoch[name] for name in self._LOSSES}
        for name in self._REGION:
            by_fold = [last_epoch[f"{name}_{fold}"] for fold in self.folds]
            result |= {name: sum(by_fold) / len(by_fold), f"{name}_by_fold": by_fold}
        return result

    def panels(self) -> dict[str, dict[str, str]]:
        losses = {"total": "loss"} | {name.removesuffix("_loss"): name for name in self._LOSSES}
        return {"loss": losses} | {
            f"mean {symbol}": {f"fold {fold}": f"{name}_{fold}" for fold in self.folds}
            for name, symbol in self._REGION.items()
        }


class AdaMixUpPlus(AdaMixUpMethod):
    title, one_pass = "AdaMixUp in one pass", True
    options = *AdaMixUpMethod.options, "cut_share", "clean_share"
    recipe: ClassVar = {"cut_share": 0.5, "pace": True, "fade": True, "intrusion_weight": 0.1}


# By the names of Config.method.
METHODS: dict[str, type[Method]] = {
    "adamixup": AdaMixUpMethod,
    "adamixup+": AdaMixUpPlus,
    "mixup": MixUpMethod,
    "mixup+": MixUpPlus,
    "cutmix": CutMixMethod,
    "patchmix": PatchMixMethod,
    "fmix": FMixMethod,
    "resizemix": ResizeMixMethod,
    "noisy": NoisyMethod,
    "none": Method,
}
# These make a method what it is, so a file's values stay with the method that it names.
DEFINING_OPTIONS = "cut_share", "pace", "fade"


def options_of_other_methods(name: str) -> set[str]:
    """A file or a comparison may list them too."""
    return {option for each in METHODS.values() for option in each.options} - {
        *METHODS[name].options
    }
