from collections.abc import Callable
from typing import Literal, NamedTuple, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from adamix_ext import fold_weights, mix, sample_gamma, sample_plan
from adamix_ext.nn.loss import MixCrossEntropyLoss
from adamix_ext.nn.nested import expect_rows
from adamix_ext.nn.plan import Plan
from adamix_ext.nn.policy import light_policy, start_near_zero
from adamix_ext.nn.streams import online_key, substream
from adamix_ext.nn.tap import Tap, find_layers, width_of, with_submodule

Objective = Literal["joint", "class", "intrusion"]


class AdaMixUpStats(NamedTuple):
    """A step's figures, as detached tensors on its device. Reading one is the only host sync."""

    clean_loss: Tensor
    mixed_loss: Tensor
    intrusion_loss: Tensor  # the paper's Eq. 5: the sum of the clean and the mixed term
    alpha: Tensor  # (fold - 1,): the batch's mean at each fold from 2 on
    delta: Tensor
    gamma: Tensor
    logits: Tensor  # of the clean samples


class Mixes(NamedTuple):
    """For each fold from 2 on: the mixed batch, its plan, and the mean of (γ, α, Δ)."""

    samples: list[Tensor]
    plans: list[Plan]
    regions: Tensor


class AdaMixUp(nn.Module):
    """Trains a model on learned mixes (Guo, Mao and Zhang, 2019): `loss = ada(x, y)`.

    Its parameters include the model's. In eval() the loss is the plain one, and `ada(x)` always
    gives the model's output. `stats` holds the figures of the last training step.

    Args:
        model: a whole classifier, which is shared and left unchanged; or a trunk, with `head`.
        fold: every fold from 2 to this one is trained on.
        policy: maps a pair of samples, joined along axis 1, to three logits. By default a light
            network that suits the model's first layer. Its last layer is set near zero.
        criterion: (output, mixed targets) -> loss; by default the fused cross-entropy.
        intrusion_weight: of the intrusion loss; 0 leaves out the discriminator.
        hidden: mix the features that enter the last layer, and not the inputs.
    """

    def __init__(
        self,
        model: nn.Module,
        head: nn.Module | None = None,
        *,
        fold: int = 2,
        policy: nn.Module | None = None,
        criterion: Callable[..., Tensor] | None = None,
        intrusion_weight: float = 1.0,
        hidden: bool = False,
    ) -> None:
        super().__init__()
        if fold < 2:
            raise ValueError(f"adamix: fold must be at least 2, got {fold}")
        if not intrusion_weight >= 0:
            raise ValueError(f"adamix: intrusion_weight must be at least 0, got {intrusion_weight}")
        model = model if head is None else nn.Sequential(model, head)
        first, self._last_name, last = find_layers(model)
        if hidden and not isinstance(last, nn.Linear):
            raise ValueError(f"adamix: hidden mixing needs a Linear last layer, got {last}")
        self.fold, self.intrusion_weight, self.hidden = fold, intrusion_weight, hidden
        self.model = with_submodule(model, self._last_name, Tap(last))
        self.criterion = MixCrossEntropyLoss() if criterion is None else criterion
        self.policy = light_policy(last if hidden else first) if policy is None else policy
        start_near_zero(find_layers(self.policy)[2])
        self.discriminator = nn.Linear(width_of(last), 1) if intrusion_weight else None
        for part in self.policy, self.discriminator:
            if part is not None:
                part.to(last.weight.device, last.weight.dtype)
        self.stats: AdaMixUpStats | None = None

    @property
    def classifier(self) -> nn.Module:
        """The plain model, to evaluate and deploy. It shares this module's weights."""
        return with_submodule(self.model, self._last_name, self._tap().layer)

    def forward(self, x: Tensor, y: Tensor | None = None, objective: Objective = "joint") -> Tensor:
        """The loss of a batch. For the paper's alternating steps, ask for each half in turn."""
        if objective not in ("joint", "class", "intrusion"):
            raise ValueError(
                f"adamix: objective must be joint, class or intrusion, got {objective!r}"
            )
        if y is None:
            return self._run(x)[0]
        rows = x.size(0)
        expect_rows(y, rows)
        if not self.training:
            return self._loss(self._run(x)[0], y, Plan.identity(rows, x.device))

        sources = self._run(x)[1] if self.hidden else x
        mixes = self.draw(sources)
        together = torch.cat((sources, *mixes.samples))
        logits, features = (
            (self._tap().layer(together), together) if self.hidden else self._run(together)
        )

        clean, *mixed = logits.unflatten(0, (self.fold, rows)).unbind()
        clean_loss = self._loss(clean, y, Plan.identity(rows, x.device))
        mixed_loss = torch.stack(
            [self._loss(z, y, plan) for z, plan in zip(mixed, mixes.plans, strict=True)]
        ).mean()
        intrusion_loss = self._intrusion_loss(features, rows)

        gamma, alpha, delta = mixes.regions.unbind(1)
        losses = clean_loss.detach(), mixed_loss.detach(), intrusion_loss.detach()
        self.stats = AdaMixUpStats(*losses, alpha, delta, gamma, clean.detach())
        # A half that is left out gets weight 0, so that DDP still finds every parameter in use.
        class_share = 0.0 if objective == "intrusion" else 0.5
        intrusion_share = 0.0 if objective == "class" else 0.5 * self.intrusion_weight
        return class_share * (clean_loss + mixed_loss) + intrusion_share * intrusion_loss

    def draw(self, x: Tensor) -> Mixes:
        """Mixes `x` by the learned policy, with gradients to the policy through the samples."""
        if not x.is_floating_point():
            raise ValueError(
                f"adamix: x must be floating, so that the policy can learn, got {x.dtype}"
            )
        key = online_key(x.device)
        index, first_only = sample_plan(x.size(0), self.fold, 1.0, key, prob=0.0)
        gammas, regions, plans, samples = [], [], [], [x]
        for step in range(1, self.fold):
            # As a gather, mix keeps channels-last.
            fresh = mix(x.detach(), index[:, step : step + 1], first_only[:, :1])
            logits = self.policy(torch.cat((samples[-1].detach(), fresh), 1))
            region = sample_gamma(logits, substream(key, step))
            gammas.append(region[0])
            sources, weights = (
                index[:, : step + 1].contiguous(),
                fold_weights(torch.stack(gammas, 1)),
            )
            samples.append(mix(x, sources, weights))
            # With a gradient through the labels, the policy would learn to stop mixing.
            plans.append(Plan(sources, weights.detach()))
            regions.append(torch.stack(region).detach())
        return Mixes(samples[1:], plans, torch.stack(regions).mean(2))

    def _tap(self) -> Tap:
        return cast(Tap, self.model.get_submodule(self._last_name))

    def _run(self, x: Tensor) -> tuple[Tensor, Tensor]:
        output = self.model(x)
        # Inception and GoogLeNet return their auxiliary outputs too, after the main one.
        return output if isinstance(output, Tensor) else output[0], self._tap().take()

    def _loss(self, output: Tensor, y: Tensor, plan: Plan) -> Tensor:
        if isinstance(self.criterion, MixCrossEntropyLoss):
            return self.criterion(output, y, plan)
        return self.criterion(output, plan.targets(y, output.size(-1)))

    def _intrusion_loss(self, features: Tensor, rows: int) -> Tensor:
        if self.discriminator is None:
            return features.new_zeros((), dtype=torch.float32)
        outside = self.discriminator(features).float()
        return F.softplus(outside[:rows]).mean() + F.softplus(-outside[rows:]).mean()
