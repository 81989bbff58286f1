"""The methods. Each is a module that takes a batch, and gives its loss and its metrics."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from adamix_ext.errors import UserError
from adamix_ext.nn import (
    AdaMixUp,
    FMix,
    MixCrossEntropyLoss,
    Mixer,
    MixUp,
    NoisyCopies,
    PatchMix,
    Plan,
    ResizeMix,
    mixed_accuracy,
)
from adamix_ext.nn.cut_or_blend import CutOrBlend
from adamix_ext.nn.hooks import mix_features
from adamix_ext.nn.layers import head_names
from adamix_ext.train.config import Config
from adamix_ext.train.models import Architecture


class Method(nn.Module):
    """No mixing, and what all methods share."""

    options: ClassVar[tuple[str, ...]] = ()  # that only some methods use
    recipe: ClassVar[Mapping[str, Any]] = {}  # its own defaults
    learns_mixes = False  # by a gradient that goes through the whole model, even a frozen one

    def __init__(self, config: Config, model: nn.Module, architecture: Architecture) -> None:
        super().__init__()
        self.network, self.criterion = model, MixCrossEntropyLoss(smoothing=config.smoothing)
        self.noisy = NoisyCopies(
            config.copies, config.noise_std, online=not config.offline, seed=config.seed
        )
        self.mixer: Mixer | None = None  # of a method that doesn't learn its mixes
        self.hidden_head = head_names(model)[0] if config.hidden else None
        self.objectives = ["joint"]  # the steps that each batch takes
        self.metric_names = ["loss", "train_error"]

    @classmethod
    def check(cls, config: Config) -> None:
        """Refuses options that don't go together."""

    @classmethod
    def rows_for_each(cls, config: Config) -> int:
        """How many rows go through the model at once, for each sample of a batch."""
        return config.copies + 1

    @classmethod
    def describe(cls, config: Config) -> str:
        return "no mixing"

    @property
    def classifier(self) -> nn.Module:
        return self.network

    def takes_finished_inputs(self) -> bool:
        """Whether the inputs go to the model as they come, once any `mixer` has mixed them."""
        return not (self.learns_mixes or self.noisy.copies or self.hidden_head is not None)

    def forward(
        self, x: Tensor, y: Tensor, row_ids: Tensor, objective: str, plan: Plan | None = None
    ) -> tuple[Tensor, Tensor]:
        """The loss, and the values of `metric_names`. With a `plan`, `x` is already mixed by it."""
        if self.noisy.copies:
            x, y = self.noisy(x, y, row_ids=row_ids)
        if plan is None:
            loss, metrics = self.loss(x, y, objective)
        else:
            loss, metrics = self._scored(self.network(x), y, plan)
        return loss, torch.cat([metric.detach().reshape(-1) for metric in metrics])

    def loss(self, x: Tensor, y: Tensor, objective: Any) -> tuple[Tensor, list[Tensor]]:
        return self._scored(self.network(x), y, None)

    def set_prob(self, prob: float) -> None:
        """The chance that a sample is mixed, which no graph has to be captured again for."""
        for module in self.modules():
            if isinstance(module, Mixer):
                module.prob = prob

    def idle_parameters(self, objective: Any) -> list[nn.Parameter]:
        return []

    def example_plan(self, x: Tensor) -> Plan | None:
        """How it would mix the inputs `x`."""
        return None

    def summary(self, last_epoch: Mapping[str, float]) -> dict[str, Any]:
        return {}

    def panels(self) -> dict[str, dict[str, str]]:
        """For the report: by a panel's title, the metric that each of its lines shows."""
        return {"loss": {"training": "loss"}}

    def _scored(self, logits: Tensor, y: Tensor, plan: Plan | None) -> tuple[Tensor, list[Tensor]]:
        loss = self.criterion(logits, y, plan)
        return loss, [loss, _error(logits, y, plan)]


class NoisyMethod(Method):
    recipe: ClassVar = {"copies": 1}

    @classmethod
    def check(cls, config: Config) -> None:
        if not config.copies:
            raise UserError("method noisy needs copies of at least 1, got 0")


class MixUpMethod(Method):
    options: ClassVar[tuple[str, ...]] = "fold", "alpha", "hidden", "fade", "cut_share"
    mixer: Mixer

    def __init__(self, config: Config, model: nn.Module, architecture: Architecture) -> None:
        super().__init__(config, model, architecture)
        self.mixer = MixUp(alpha=config.alpha, fold=config.fold)
        if config.cut_share == 1:
            self.mixer = MixUp(alpha=0, cutmix_alpha=config.alpha, cut_axes=2)
        elif config.cut_share:
            self.mixer = CutOrBlend(self.mixer, config.alpha, config.cut_share, cut_axes=2)

    @classmethod
    def describe(cls, config: Config) -> str:
        return f"MixUp of {_what_is_mixed(config)}, α = {config.alpha:g}{_extras(config)}"

    def loss(self, x: Tensor, y: Tensor, objective: Any) -> tuple[Tensor, list[Tensor]]:
        plan = self.mixer.sample(x)
        if self.hidden_head is None:
            return self._scored(self.network(plan.apply(x)), y, plan)
        changes: Any = {self.hidden_head: plan.blend().apply}
        return self._scored(mix_features(self.network, x, changes, x.size(0), before=True), y, plan)

    def example_plan(self, x: Tensor) -> Plan | None:
        return None if self.hidden_head else self.mixer.train().sample(x)


class CutMixMethod(MixUpMethod):
    options = "alpha", "fade"
    recipe: ClassVar = {"cut_share": 1.0}

    @classmethod
    def check(cls, config: Config) -> None:
        if config.cut_share != 1:
            raise UserError("method cutmix needs images of at least 4×4; try mixup+")

    @classmethod
    def describe(cls, config: Config) -> str:
        return f"CutMix, α = {config.alpha:g}{', fading out' if config.fade else ''}"


class PatchMixMethod(MixUpMethod):
    options: ClassVar[tuple[str, ...]] = "alpha", "fade"
    title = "PatchMix"

    def __init__(self, config: Config, model: nn.Module, architecture: Architecture) -> None:
        super().__init__(config, model, architecture)
        self.mixer = self.new_mixer(config.alpha, is_table=len(architecture.shape) == 1)

    def new_mixer(self, alpha: float, is_table: bool) -> Mixer:
        return PatchMix(alpha=alpha, patch=1 if is_table else None, cut_axes=1 if is_table else 2)

    @classmethod
    def describe(cls, config: Config) -> str:
        return f"{cls.title}, α = {config.alpha:g}{_extras(config)}"


class FMixMethod(PatchMixMethod):
    title = "FMix"

    def new_mixer(self, alpha: float, is_table: bool) -> Mixer:
        if is_table:
            raise UserError("method fmix needs images; try patchmix")
        return FMix(alpha=alpha, cut_axes=2)


class ResizeMixMethod(PatchMixMethod):
    options = ("fade",)

    def new_mixer(self, alpha: float, is_table: bool) -> Mixer:
        if is_table:
            raise UserError("method resizemix needs images; try patchmix")
        return ResizeMix()

    @classmethod
    def describe(cls, config: Config) -> str:
        return f"ResizeMix{_extras(config)}"


class MixUpPlus(MixUpMethod):
    recipe: ClassVar = {"cut_share": 0.5, "fade": True}


class AdaMixUpMethod(Method):
    options: ClassVar[tuple[str, ...]] = (
        "fold",
        "policy",
        "alternate",
        "intrusion_weight",
        "hidden",
        "fade",
    )
    learns_mixes, one_pass = True, False
    network: AdaMixUp
    _LOSSES = "clean_loss", "mixed_loss", "intrusion_loss"
    _REGION: ClassVar = {"alpha": "α", "delta": "Δ", "gamma": "γ"}

    def __init__(self, config: Config, model: nn.Module, architecture: Architecture) -> None:
        super().__init__(config, model, architecture)
        policy = None
        # On the hidden layer's vectors there is no second model to copy.
        if config.policy == "paper" and not config.hidden:
            *size, channels = architecture.shape
            policy = replace(architecture, shape=(*size, 2 * channels), outputs=3).build()
        self.network = AdaMixUp(
            model,
            fold=config.fold,
            policy=policy,
            intrusion_weight=config.intrusion_weight,
            hidden=config.hidden,
            smoothing=config.smoothing,
            one_pass=self.one_pass,
            clean_share=config.clean_share,
            cutmix_alpha=float(config.cut_share > 0),
            switch_prob=config.cut_share,
            cut_axes=2,
        )
        self.objectives = ["class", "intrusion"] if config.alternate else ["joint"]
        self.folds = range(2, config.fold + 1)
        self.metric_names += self._LOSSES
        self.metric_names += [f"{name}_{fold}" for name in self._REGION for fold in self.folds]

    @classmethod
    def check(cls, config: Config) -> None:
        if config.alternate and not config.intrusion_weight:
            raise UserError("alternating steps need the discriminator, but intrusion_weight is 0")

    @classmethod
    def rows_for_each(cls, config: Config) -> int:
        return super().rows_for_each(config) * (1 if config.hidden or cls.one_pass else config.fold)

    @classmethod
    def describe(cls, config: Config) -> str:
        name = "AdaMixUp in one pass" if cls.one_pass else "AdaMixUp"
        weight = f"intrusion weight {config.intrusion_weight:g}"
        return f"{name} of {_what_is_mixed(config)}, {weight}{_extras(config)}"

    @property
    def classifier(self) -> nn.Module:
        return self.network.classifier

    def loss(self, x: Tensor, y: Tensor, objective: Any) -> tuple[Tensor, list[Tensor]]:
        loss, stats = self.network(x, y, objective), self.network.stats
        assert stats is not None
        losses = [getattr(stats, name) for name in self._LOSSES]
        region = [getattr(stats, name) for name in self._REGION]
        whole = self.network.total(*losses)  # both halves, also in a step that takes one
        return loss, [whole, _error(stats.logits, y, self.network.plan), *losses, *region]

    def idle_parameters(self, objective: Any) -> list[nn.Parameter]:
        return list(self.network.idle_parameters(objective))

    def example_plan(self, x: Tensor) -> Plan | None:
        return None if self.network.hidden else self.network.mixer.train().sample(x)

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
    options = *AdaMixUpMethod.options, "cut_share", "clean_share"
    recipe: ClassVar = {"cut_share": 0.5, "fade": True, "intrusion_weight": 0.1}
    one_pass = True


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
DEFINING_OPTIONS = "cut_share", "fade"
COMPARED = "none", "mixup", "adamixup", "mixup+", "adamixup+"  # by default


def _error(logits: Tensor, y: Tensor, plan: Plan | None) -> Tensor:
    return 100 * (1 - mixed_accuracy(logits, y, plan))


def _what_is_mixed(config: Config) -> str:
    return f"{config.fold} samples' last features" if config.hidden else f"{config.fold} samples"


def _extras(config: Config) -> str:
    cuts = f", CutMix in {config.cut_share:.0%} of the batches" if config.cut_share else ""
    return f"{cuts}, fading out" if config.fade else cuts
