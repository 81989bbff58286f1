from collections.abc import Iterator
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from adamix_ext import fold_weights, mix, sample_gamma, sample_plan
from adamix_ext.keys import subkey
from adamix_ext.nn import layers, nested
from adamix_ext.nn.batch import Batch, Classes, Leaf, lead_of
from adamix_ext.nn.chance import ScheduledModule
from adamix_ext.nn.cuts import check_cut_options, cut_or_blend, sample_cuts
from adamix_ext.nn.mixing import mix_leaf
from adamix_ext.nn.plan import Plan
from adamix_ext.nn.policy import policy_for_batch, policy_for_layer, start_near_zero
from adamix_ext.nn.randomness import online_key
from adamix_ext.nn.roles import Roles, checked_roles
from adamix_ext.nn.supervision import (
    Criterion,
    Targets,
    call_model,
    expect_no_rival_options,
    head_outputs,
    scored_part,
)
from adamix_ext.nn.tap import untapped_key, without_taps
from adamix_ext.private_torch import hooked

Objective = Literal["joint", "class", "intrusion"]


class AdaMixUpStats(NamedTuple):
    """A step's figures, as detached tensors on its device. Reading one is the only host sync."""

    clean_loss: Tensor  # in one pass, both of these are the whole batch's loss
    mixed_loss: Tensor
    intrusion_loss: Tensor  # the paper's Eq. 5: the sum of the clean and the mixed term
    alpha: Tensor  # (fold - 1,): the batch's mean at each fold from 2 on
    delta: Tensor
    gamma: Tensor
    logits: Tensor  # of the clean samples; in one pass, of the mixed batch


class Mixes(NamedTuple):
    """A mixed batch and its plan: for each fold from 2 on or, in one pass, for all together."""

    samples: list[Tensor]
    plans: list[Plan]
    regions: Tensor  # for each fold, the mean of (γ, α, Δ)
    mixed: Tensor  # (B,): the rows that the policy mixed
    is_cut: Tensor | None = None  # whether CutMix took the policy's place


class AdaMixUp(ScheduledModule):
    """Trains a model on learned mixes (Guo, Mao and Zhang, 2019): `loss = ada(x, y)`.

    Its parameters include the model's. In eval() the loss is the plain one, and `ada(x)` always
    gives the model's output. `stats` holds the figures of the last training step.

    Args:
        model: a whole model, which is held as it is; or a trunk, with `head`. It is called as
            model(**x) for a dict `x`, and model(*x) for a tuple.
        fold: every fold from 2 to this one is trained on.
        policy: maps a pair of samples, joined along axis 1, to three logits. By default a light
            network that suits the model's first layer. Its last layer is set near zero.
        example: a batch of inputs, whose shape the default policy then suits instead.
        criterion: (output, mixed targets) -> loss. By default the fused cross-entropy, or binary
            cross-entropy for one logit and for the role "multilabel".
        roles: as in `MixUp`.
        num_classes: as in `MixUp`; needed only for class indices in nested targets.
        ignore_index: class ids that don't count, such as 255 in a segmentation mask.
        prob: the chance that a sample is mixed. It can be set between steps.
        smoothing: label smoothing.
        intrusion_weight: of the intrusion loss. The paper's is 1; 0 leaves out the discriminator.
        hidden: mix the features that enter the last layer, and not the inputs.
        one_pass: run the model over one batch, in which mixes replace most samples, and not over
            the clean batch and each fold's mixes. `plan` then holds that batch's plan. The policy
            sets only the width of a region that is centred on ½.
        clean_share: in one pass, the chance that a sample stays clean, for the discriminator.
        cutmix_alpha: above 0, a batch of one pass may get CutMix in place of the learned mix.
        switch_prob: the chance of that.
        cut_axes: as in `MixUp`.
    """

    # For a module that release 0.1 stored whole.
    roles: Roles = MappingProxyType({})
    num_classes: Classes = None
    ignore_index, smoothing, one_pass, cutmix_alpha = -100, 0.0, False, 0.0

    def __init__(
        self,
        model: nn.Module,
        head: nn.Module | None = None,
        *,
        fold: int = 2,
        policy: nn.Module | None = None,
        example: Any = None,
        criterion: Criterion | None = None,
        roles: Roles | None = None,
        num_classes: Classes = None,
        ignore_index: int = -100,
        prob: float = 1.0,
        smoothing: float = 0.0,
        intrusion_weight: float = 0.1,
        hidden: bool = False,
        one_pass: bool = False,
        clean_share: float = 0.25,
        cutmix_alpha: float = 0.0,
        switch_prob: float = 0.5,
        cut_axes: int = 2,
    ) -> None:
        super().__init__(prob, None)
        if fold < 2:
            raise ValueError(f"adamix: fold must be at least 2, got {fold}")
        if not intrusion_weight >= 0:
            raise ValueError(f"adamix: intrusion_weight must be at least 0, got {intrusion_weight}")
        for name, share in ("smoothing", smoothing), ("clean_share", clean_share):
            if not 0 <= share < 1:
                raise ValueError(f"adamix: {name} must lie in [0, 1), got {share}")
        if not cutmix_alpha >= 0 or (cutmix_alpha and (not one_pass or fold != 2 or hidden)):
            raise ValueError(
                "adamix: cutmix_alpha must be 0, or above it with one_pass=True, fold=2 and "
                f"hidden=False; got {cutmix_alpha}"
            )
        check_cut_options(switch_prob, cut_axes)
        expect_no_rival_options(criterion, smoothing, ignore_index)
        layers.expect_plain(model if head is None else head)
        self.model = model if head is None else nn.Sequential(model, head)
        self.fold, self.intrusion_weight, self.hidden = fold, intrusion_weight, hidden
        self.criterion, self.roles, self.num_classes = criterion, checked_roles(roles), num_classes
        self.ignore_index, self.smoothing = ignore_index, smoothing
        self.one_pass, self.clean_share = one_pass, clean_share
        self.cutmix_alpha, self.switch_prob, self.cut_axes = cutmix_alpha, switch_prob, cut_axes

        found, heads = layers.layers_of(self.model), layers.head_names(self.model)
        self._last_name, last = heads[0], found[heads[0]]
        if hidden and (len(heads) > 1 or not isinstance(last, nn.Linear)):
            raise ValueError(
                "adamix: hidden mixing needs one Linear last layer, got "
                f"{[found[name] for name in heads]}. Mix the inputs, or use ManifoldMixUp"
            )
        if policy is None and example is not None and not hidden:
            policy = policy_for_batch(lead_of(example, self.roles).shape)
        elif policy is None:
            policy = policy_for_layer(last if hidden else next(iter(found.values())))
        self.policy = policy
        start_near_zero(layers.layers_of(policy)[layers.head_names(policy)[0]])
        self.discriminator = nn.Linear(layers.inputs_of(last), 1) if intrusion_weight else None
        for part in self.policy, self.discriminator:
            if part is not None:
                part.to(last.weight.device, last.weight.dtype)
        self._prob_on(last.weight.device)
        self.stats: AdaMixUpStats | None = None
        self.plan: Plan | None = None

    @property
    def classifier(self) -> nn.Module:
        """The plain model, to evaluate and deploy."""
        return self.model

    def forward(self, x: Any, y: Any = None, objective: Objective = "joint") -> Any:
        """The loss of a batch. For the paper's alternating steps, ask for each half in turn."""
        if objective not in ("joint", "class", "intrusion"):
            raise ValueError(
                f"adamix: objective must be joint, class or intrusion, got {objective!r}"
            )
        if y is None:
            return head_outputs(call_model(self.model, x), self.model)[0]
        lead = lead_of(x, self.roles)
        rows = lead.size(0)
        unmixed = Plan.identity(rows, lead.device)
        if not self.training:
            output = scored_part(call_model(self.model, x), y, self.model)
            return self._targets(y, lead, output, 0).loss(output, unmixed)

        output, features, mixes = self._run_hidden(x, rows) if self.hidden else self._run_mixed(x)
        parts = _by_block(scored_part(output, y, self.model), rows, self._blocks)
        targets = self._targets(y, lead, parts[0], self.smoothing)
        plans = mixes.plans if self.one_pass else [unmixed, *mixes.plans]
        clean_loss, *others = (targets.loss(*pair) for pair in zip(parts, plans, strict=True))
        mixed_loss = torch.stack(others).mean() if others else clean_loss
        logits = head_outputs(output, self.model)[0]
        intrusion_loss = self._intrusion_loss(features, logits, mixes)

        gamma, alpha, delta = mixes.regions.unbind(1)
        losses = clean_loss.detach(), mixed_loss.detach(), intrusion_loss.detach()
        self.stats = AdaMixUpStats(*losses, alpha, delta, gamma, logits[:rows].detach())
        self.plan = plans[0] if self.one_pass else None
        return self.total(clean_loss, mixed_loss, intrusion_loss, objective)

    def total(
        self, clean: Tensor, mixed: Tensor, intrusion: Tensor, objective: Objective = "joint"
    ) -> Tensor:
        """A step's loss, from its three parts."""
        # A half that is left out gets weight 0, so that DDP still finds every parameter in use.
        class_share = 0.0 if objective == "intrusion" else 0.5
        intrusion_share = 0.0 if objective == "class" else self.intrusion_weight
        # In two passes, the intrusion loss is a sum of two means, as the class loss is.
        intrusion_share *= 1 if self.one_pass else 0.5
        return class_share * (clean + mixed) + intrusion_share * intrusion

    def idle_parameters(self, objective: Objective) -> Iterator[nn.Parameter]:
        """Those that take no part in `objective`, and so get a gradient of zeros.

        Set their `grad` to None before the optimiser's step, or its momentum would still move them.
        """
        if objective == "class" and self.discriminator is not None:
            yield from self.discriminator.parameters()
        if objective == "intrusion":
            heads = [f"{name}." if name else "" for name in layers.head_names(self.model)]
            named = list(self.model.named_parameters(remove_duplicate=False))
            in_use = {
                parameter
                for name, parameter in named
                if not (name.startswith(tuple(heads)) or layers.is_auxiliary(name))
            }
            yield from (
                parameter for parameter in self.model.parameters() if parameter not in in_use
            )

    def draw(self, x: Tensor) -> Mixes:
        """Mixes `x` by the learned policy, with gradients to the policy through the samples."""
        if not x.is_floating_point():
            raise ValueError(
                f"adamix: x must be floating, so that the policy can learn, got {x.dtype}. For "
                "tokens, pass their embeddings, or set hidden=True"
            )
        key = online_key(x.device)
        rows, prob = x.size(0), self._prob_on(x.device)
        share = 1 - self.clean_share if self.one_pass else 1.0
        index, mixed = _sample_partners(rows, self.fold, key, share, prob)
        whole = torch.ones(rows, 1, device=x.device, dtype=torch.float32)
        gammas, regions, plans, samples = [], [], [], [x]
        for step in range(1, self.fold):
            # As a gather, mix keeps channels-last.
            pair = samples[-1].detach(), mix(x.detach(), index[:, step : step + 1], whole)
            logits = self.policy(torch.cat(pair, 1) if x.dim() > 1 else torch.stack(pair, 1))
            if self.one_pass:
                # The region is centred on ½. Left free, it can run to 0 or 1, and stop the mixing.
                logits = torch.cat((logits[:, :2], logits[:, :1]), 1)
            region = sample_gamma(logits, subkey(key, step))
            goes_on = mixed
            if self.one_pass and step > 1:  # the rows take turns to stop at each fold
                goes_on = mixed & (
                    torch.arange(rows, device=x.device) % (self.fold - 1) >= step - 1
                )
            gammas.append(torch.where(goes_on, region[0], 1))
            sources, weights = (
                index[:, : step + 1].contiguous(),
                fold_weights(torch.stack(gammas, 1)),
            )
            samples.append(mix(x, sources, weights))
            # With a gradient through the labels, the policy would learn to stop mixing.
            plans.append(Plan(sources, weights.detach()))
            regions.append(torch.stack(region).detach())
        means = torch.stack(regions).mean(2)
        if not self.one_pass:
            return Mixes(samples[1:], plans, means, mixed)
        if not self.cutmix_alpha:
            return Mixes(samples[-1:], plans[-1:], means, mixed)
        cut = sample_cuts(x, self.cut_axes, self.cutmix_alpha, subkey(key, 2), prob_scale=prob)
        plan, is_cut = cut_or_blend(self.switch_prob, cut, plans[0])
        return Mixes([torch.where(is_cut, cut.apply(x), samples[1])], [plan], means, mixed, is_cut)

    @property
    def _blocks(self) -> int:
        """How many batches go through the last layer, joined."""
        return 1 if self.one_pass else self.fold

    def _joined(self, clean: Tensor, mixes: list[Tensor]) -> Tensor:
        return mixes[0] if self.one_pass else torch.cat((clean, *mixes))

    def _run_mixed(self, x: Any) -> tuple[Any, Tensor | None, Mixes]:
        """Runs the model once, over the mixes and any clean inputs."""
        batch = Batch(x, None, self.roles, self.num_classes, has_targets=False)
        mixes = self.draw(batch.lead)

        def with_mixes(leaf: Leaf) -> Any:
            if leaf.value is batch.lead and leaf.role == "input":
                return self._joined(leaf.value, mixes.samples)
            if leaf.role == "keep":
                return batch.repeat(leaf, self._blocks)
            plans = Plan.identity(batch.rows, batch.lead.device), *mixes.plans
            clean, *mixed = (mix_leaf(leaf, plan, batch.lead) for plan in plans)
            return self._joined(clean, mixed)

        seen: list[Tensor] = []
        with hooked(self._last(), lambda _, inputs: seen.extend(inputs[:1]), before=True):
            output = call_model(self.model, batch.map(with_mixes))
        return output, seen[-1] if seen else None, mixes

    def _run_hidden(self, x: Any, rows: int) -> tuple[Any, Tensor, Mixes]:
        """Runs the model over the clean inputs, and its last layer over the mixes too."""
        seen: list[tuple[Tensor, Mixes]] = []

        def add_mixes(_: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
            mixes = self.draw(inputs[0])
            seen.append((self._joined(inputs[0], mixes.samples), mixes))
            return seen[-1][0]

        with hooked(self._last(), add_mixes, before=True):
            output = call_model(self.model, x)
        given = head_outputs(output, self.model)[0].size(0)
        if len(seen) != 1 or seen[0][0].size(0) != given or given != self._blocks * rows:
            raise ValueError(
                "adamix: for hidden mixing, the model must call its last layer once, with a row "
                "for each sample, and return as many rows as that layer gives. Pass a trunk and a "
                "head, or mix the inputs"
            )
        return output, *seen[0]

    def _last(self) -> nn.Module:
        """By name, so that a head that was replaced since is the one in use."""
        return self.model.get_submodule(self._last_name)

    def _targets(self, y: Any, lead: Tensor, output: Any, smoothing: float) -> Targets:
        reading = self.criterion, self.roles, self.num_classes
        return Targets(y, lead, output, *reading, smoothing, self.ignore_index)

    def _intrusion_loss(self, features: Tensor | None, logits: Tensor, mixes: Mixes) -> Tensor:
        mixed = mixes.mixed
        if self.discriminator is None:
            return mixed.new_zeros((), dtype=torch.float32)
        rows, width = self._blocks * mixed.size(0), self.discriminator.in_features
        if features is not None and isinstance(self._last(), nn.Conv1d | nn.Conv2d | nn.Conv3d):
            features = features.movedim(1, -1)
        if features is None or features.size(0) != rows or features.size(-1) != width:
            # The model doesn't call its last layer on a row for each sample, so its output serves.
            features = layers.fit_axis(logits.reshape(rows, -1), 1, width)
        if features.dim() > 2:
            features = features.flatten(1, -2).mean(1)
        outside = self.discriminator(features).float().view(self._blocks, -1)
        if self.one_pass:
            loss = F.softplus(torch.where(mixed, -outside[0], outside[0])).mean()
            return loss if mixes.is_cut is None else torch.where(mixes.is_cut, 0, loss)
        by_row = F.softplus(outside[0]) + F.softplus(-outside[1:]).mean(0)
        # A row that stays unmixed has nothing to be told from.
        return torch.where(mixed, by_row, 0).mean()

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *more: Any) -> None:
        known = set(self.state_dict(prefix=prefix))
        for key in list(state):
            state[untapped_key(key, known)] = state.pop(key)
        super()._load_from_state_dict(state, prefix, *more)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"generator": None} | state)
        if "roles" not in state:
            self.model = without_taps(self.model)


def _sample_partners(
    rows: int, fold: int, key: Tensor, share: float, prob: Tensor
) -> tuple[Tensor, Tensor]:
    """A plan's index, and which of its rows are mixed."""
    # At so large an alpha the weights are even, so only an unmixed row has a weight of 0.
    index, weights = sample_plan(rows, fold, 1e9, key, prob=share, prob_scale=prob)
    return index, weights[:, 1] > 0


def _by_block(output: Any, rows: int, blocks: int) -> list[Any]:
    """A model's output for each of the joined batches.

    An auxiliary head that comes before a hidden mix has only the first.
    """
    pieces = [
        tensor.split(rows) if tensor.shape[:1] == (blocks * rows,) else [tensor, *[None] * blocks]
        for tensor in nested.tensors_of(output)
    ]

    def part(number: int) -> Any:
        each = iter(pieces)
        return nested.map_leaves(output, lambda v: next(each)[number] if torch.is_tensor(v) else v)

    return [part(number) for number in range(blocks)]
