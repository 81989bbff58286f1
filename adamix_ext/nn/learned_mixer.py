from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from adamix_ext.keys import subkey
from adamix_ext.nn.mixer import Mixer, sample_partners
from adamix_ext.nn.plan import Plan
from adamix_ext.ops.fold_weights import fold_weights
from adamix_ext.ops.mix import mix
from adamix_ext.ops.sample_gamma import sample_gamma


class Folds(NamedTuple):
    plans: list[Plan]  # for each fold from 2 on; their weights have gradients to the policy
    mixed: Tensor  # (B,): the rows that are mixed at all


class LearnedMixer(Mixer):
    """AdaMixUp's mixes: a policy reads each pair, and gives the region that its γ is drawn from.

    `regions` holds the last draw's mean of (γ, α, Δ) for each fold. The options are `Mixer`'s.

    Args:
        policy: maps a pair, joined along axis 1, to three logits. Its owner trains and stores it.
        one_batch: whether one batch must serve every fold. The rows then take turns to stop at
            each, and the region is centred on ½.
        clean_share: the chance that a row stays clean.
    """

    def __init__(
        self, policy: nn.Module, fold: int, one_batch: bool, clean_share: float, **options: Any
    ) -> None:
        super().__init__(**options)
        self._policy = (policy,)  # in a tuple, so that it isn't registered twice
        self.fold, self.one_batch, self.clean_share = fold, one_batch, clean_share
        self.regions: Tensor | None = None

    def draw_with_prob(self, x: Tensor, y: Any, key: Tensor, prob: Tensor) -> Plan:
        return self._draw_folds(x, key, prob).plans[-1]

    def sample_folds(self, x: Tensor) -> Folds:
        return self._draw_folds(x, *self.key_and_prob(x.device))

    def _draw_folds(self, x: Tensor, key: Tensor, prob: Tensor) -> Folds:
        if not x.is_floating_point():
            raise ValueError(
                f"adamix: x must be floating, so that the policy can learn, got {x.dtype}. For "
                "tokens, pass their embeddings, or set hidden=True"
            )
        (policy,), x, rows = self._policy, x.detach(), x.size(0)
        index, mixed = sample_partners(rows, self.fold, key, 1 - self.clean_share, prob)
        whole = torch.ones(rows, 1, device=x.device, dtype=torch.float32)
        plans: list[Plan] = []
        gammas, regions = [], []
        for step in range(1, self.fold):
            so_far = plans[-1].detach().apply(x) if plans else x
            # As a gather, mix keeps channels-last.
            pair = so_far, mix(x, index[:, step : step + 1], whole)
            logits = policy(torch.cat(pair, 1) if x.dim() > 1 else torch.stack(pair, 1))
            if self.one_batch:
                # Left free, the region can run to 0 or 1, and stop the mixing.
                logits = torch.cat((logits[:, :2], logits[:, :1]), 1)
            region = sample_gamma(logits, subkey(key, step))
            goes_on = mixed
            if self.one_batch and step > 1:
                turns = torch.arange(rows, device=x.device) % (self.fold - 1)
                goes_on = mixed & (turns >= step - 1)
            gammas.append(torch.where(goes_on, region[0], 1))
            weights = fold_weights(torch.stack(gammas, 1))
            plans.append(Plan(index[:, : step + 1].contiguous(), weights))
            regions.append(torch.stack(region).detach())
        self.regions = torch.stack(regions).mean(2)
        return Folds(plans, mixed)
