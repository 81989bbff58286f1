"""Every method as one module: a batch in, its loss and figures out."""

from typing import Any

import torch
from torch import Tensor, nn

from adamix_ext.nn import AdaMixUp, MixCrossEntropyLoss, MixUp, NoisyCopies, Plan, mixed_accuracy
from adamix_ext.train.config import Config
from adamix_ext.train.models import build_model


class Objective(nn.Module):
    def __init__(self, config: Config, sample_shape: tuple[int, ...], classes: int) -> None:
        super().__init__()
        model = build_model(str(config.model), sample_shape, classes, config.width)
        self.hidden = config.hidden
        self.criterion = MixCrossEntropyLoss()
        self.mixup = MixUp(classes, config.alpha, config.fold) if config.method == "mixup" else None
        self.noisy = None
        if config.copies:
            self.noisy = NoisyCopies(
                config.copies, config.noise_std, online=not config.offline, seed=config.seed
            )
        self.network: AdaMixUp | nn.Sequential = model
        self.phases = ["joint"]
        self.figure_names = ["loss", "train_error"]
        if config.method == "adamixup":
            policy = None
            # On the hidden layer's vectors there is no second model to copy.
            if config.policy == "paper" and not config.hidden:
                pair_shape = (*sample_shape[:-1], 2 * sample_shape[-1])
                policy = build_model(str(config.model), pair_shape, 3, config.width)
            self.network = AdaMixUp(
                model,
                fold=config.fold,
                policy=policy,
                intrusion_weight=config.intrusion_weight,
                hidden=config.hidden,
            )
            self.phases = ["class", "intrusion"] if config.alternate else ["joint"]
            self.figure_names += ["clean_loss", "mixed_loss", "intrusion_loss"]
            self.figure_names += [
                f"{name}_{fold}"
                for name in ("alpha", "delta", "gamma")
                for fold in range(2, config.fold + 1)
            ]

    @property
    def classifier(self) -> nn.Module:
        return self.network.classifier if isinstance(self.network, AdaMixUp) else self.network

    def idle_parameters(self, phase: Any) -> list[nn.Parameter]:
        return (
            list(self.network.idle_parameters(phase)) if isinstance(self.network, AdaMixUp) else []
        )

    def forward(self, x: Tensor, y: Tensor, row_ids: Tensor, phase: Any) -> tuple[Tensor, Tensor]:
        """The loss, and the values of `figure_names`."""
        if self.noisy is not None:
            x, y = self.noisy(x, y, row_ids=row_ids)
        plan = None
        more: list[Tensor] = []
        if isinstance(self.network, AdaMixUp):
            loss = self.network(x, y, phase)
            assert self.network.stats is not None
            *more, logits = self.network.stats
            clean, mixed, intrusion, *_ = more
            # Both halves, also in a step that takes one.
            shown = (clean + mixed + self.network.intrusion_weight * intrusion) / 2
        else:
            trunk, head = self.network
            if self.mixup is None:
                logits = head(trunk(x))
            else:
                plan = self.mixup.sample(x)
                logits = head(plan.apply(trunk(x)) if self.hidden else trunk(plan.apply(x)))
            loss = self.criterion(logits, y, plan)
            shown = loss.detach()
        error = 100 * (1 - mixed_accuracy(logits, y, plan))
        return loss, torch.cat([figure.reshape(-1) for figure in (shown, error, *more)])

    @torch.no_grad()
    def example_plan(self, x: Tensor) -> Plan | None:
        """How this method would mix the inputs `x`, at its highest fold."""
        if self.hidden:
            return None
        if isinstance(self.network, AdaMixUp):
            return self.network.draw(x).plans[-1]
        return None if self.mixup is None else self.mixup.train().sample(x)
