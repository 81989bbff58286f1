from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

from adamix_ext.migrations import current_key
from adamix_ext.nn import layers, nested, probe
from adamix_ext.nn.batch import Batch
from adamix_ext.nn.cut_or_blend import CutOrBlend
from adamix_ext.nn.geometry import CutAxes
from adamix_ext.nn.hooks import call_with_hooks, mix_features
from adamix_ext.nn.learned_mixer import LearnedMixer
from adamix_ext.nn.mixing import mix_field
from adamix_ext.nn.plan import Plan
from adamix_ext.nn.policy import policy_for_batch, policy_for_layer, start_near_zero
from adamix_ext.nn.roles import Roles
from adamix_ext.nn.schema import Classes, Field, main_input_of
from adamix_ext.nn.steps import Draw, OnePass, TwoPasses
from adamix_ext.nn.supervision import Criterion, head_outputs, scored_part
from adamix_ext.nn.wrapper import Wrapper

Objective = Literal["joint", "class", "intrusion"]


class AdaMixUpStats(NamedTuple):
    """A step's metrics, as detached tensors on its device. Reading one is the only host sync."""

    clean_loss: Tensor  # in one pass, both of these are the whole batch's loss
    mixed_loss: Tensor
    intrusion_loss: Tensor  # the paper's Eq. 5: the sum of the clean and the mixed term
    alpha: Tensor  # (fold - 1,): the batch's mean at each fold from 2 on
    delta: Tensor
    gamma: Tensor
    logits: Tensor  # of the clean samples; in one pass, of the mixed batch


class AdaMixUp(Wrapper):
    """Trains a model on learned mixes (Guo, Mao and Zhang, 2019): `loss = ada(x, y)`.

    Its parameters include the model's. In eval() the loss is the plain one, and `ada(x)` always
    gives the model's output. `stats` holds the metrics of the last training step.

    Args:
        model: held as it is. It is called as model(**x) for a dict `x`, and model(*x) for a tuple.
        head: the name of the model's last layer; or a module, of which `model` is the trunk.
        fold: every fold from 2 to this one is trained on.
        policy: maps a pair of samples, joined along axis 1, to three logits. By default a light
            network that suits the model's first layer. Its last layer is set near zero.
        example: a batch of inputs. It shows the last layer, and the default policy suits its shape.
        criterion: (output, mixed targets) -> loss. By default the fused cross-entropy, or binary
            cross-entropy for one logit and for the role "multilabel".
        roles: as in `Mixer`.
        num_classes: as in `Mixer`; needed only for class indices in nested targets.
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
        generator: the source of the keys, in place of the default generator.
    """

    def __init__(
        self,
        model: nn.Module,
        head: nn.Module | str | None = None,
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
        cut_axes: CutAxes = None,
        generator: torch.Generator | None = None,
    ) -> None:
        if isinstance(head, nn.Module):
            layers.expect_plain(head)
            model, head = nn.Sequential(model, head), None
        super().__init__(model, criterion, roles, num_classes, smoothing, ignore_index)
        if fold < 2:
            raise ValueError(f"adamix: fold must be at least 2, got {fold}")
        if not intrusion_weight >= 0:
            raise ValueError(f"adamix: intrusion_weight must be at least 0, got {intrusion_weight}")
        if not 0 <= clean_share < 1:
            raise ValueError(f"adamix: clean_share must lie in [0, 1), got {clean_share}")
        if not cutmix_alpha >= 0 or (cutmix_alpha and (not one_pass or fold != 2 or hidden)):
            raise ValueError(
                "adamix: cutmix_alpha must be 0, or above it with one_pass=True, fold=2 and "
                f"hidden=False; got {cutmix_alpha}"
            )
        self.intrusion_weight, self.hidden = intrusion_weight, hidden
        self.step = OnePass() if one_pass else TwoPasses()
        self.head_names = self._find_heads(head, example)
        self.policy = self._new_policy(example) if policy is None else policy
        start_near_zero(self.policy.get_submodule(layers.head_names(self.policy)[0]))
        last = self._last_layer()
        self.discriminator = nn.Linear(layers.inputs_of(last), 1) if intrusion_weight else None
        for part in self.policy, self.discriminator:
            if part is not None:
                part.to(last.weight.device, last.weight.dtype)

        options: Any = {"prob": prob, "generator": generator}
        clean_share = clean_share if one_pass else 0.0
        if cutmix_alpha:
            learned = LearnedMixer(self.policy, fold, one_pass, clean_share)
            self._hold_mixer(CutOrBlend(learned, cutmix_alpha, switch_prob, cut_axes, **options))
        else:
            self._hold_mixer(LearnedMixer(self.policy, fold, one_pass, clean_share, **options))
        self.stats: AdaMixUpStats | None = None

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
        if y is None or not self.training:
            return self._unmixed(x, y)
        main_input = main_input_of(x, self.roles)
        rows, device = main_input.size(0), main_input.device
        self._check_once(x, y, device)
        output, features, draw = self._run_hidden(x, rows) if self.hidden else self._run_mixed(x)

        # With a gradient through the labels, the policy would learn to stop mixing.
        plans = [Plan.identity(rows, device) if p is None else p.detach() for p in draw.plans]
        parts = _by_batch(scored_part(output, y, self.model), rows, len(plans))
        targets = self._targets(y, main_input, parts[0])
        clean_loss, *others = (targets.loss(*pair) for pair in zip(parts, plans, strict=True))
        mixed_loss = torch.stack(others).mean() if others else clean_loss
        logits = head_outputs(output, self.model)[0]
        intrusion_loss = self._intrusion_loss(features, logits, draw)

        self.plan, self.logits = None if others else plans[0], logits[:rows].detach()
        learned: Any = self.mixer.blender if isinstance(self.mixer, CutOrBlend) else self.mixer
        gamma, alpha, delta = learned.regions.unbind(1)
        losses = clean_loss.detach(), mixed_loss.detach(), intrusion_loss.detach()
        self.stats = AdaMixUpStats(*losses, alpha, delta, gamma, self.logits)
        return self.total(clean_loss, mixed_loss, intrusion_loss, objective)

    def total(
        self, clean: Tensor, mixed: Tensor, intrusion: Tensor, objective: Objective = "joint"
    ) -> Tensor:
        """A step's loss, from its three parts."""
        # A half that is left out gets weight 0, so that DDP still finds every parameter in use.
        class_weight = 0.0 if objective == "intrusion" else 0.5
        intrusion_weight = 0.0 if objective == "class" else self.intrusion_weight
        intrusion_weight *= self.step.intrusion_share
        return class_weight * (clean + mixed) + intrusion_weight * intrusion

    def idle_parameters(self, objective: Objective) -> Iterator[nn.Parameter]:
        """Those that take no part in `objective`, and so get a gradient of zeros.

        Set their `grad` to None before the optimiser's step, or its momentum would still move them.
        """
        if objective == "class" and self.discriminator is not None:
            yield from self.discriminator.parameters()
        if objective == "intrusion":
            heads = tuple(f"{name}." if name else "" for name in self.head_names)
            in_use = {
                parameter
                for name, parameter in self.model.named_parameters(remove_duplicate=False)
                if not (name.startswith(heads) or layers.is_auxiliary(name))
            }
            yield from (p for p in self.model.parameters() if p not in in_use)

    def _find_heads(self, head: str | None, example: Any) -> list[str]:
        names = layers.head_names(self.model, head)
        self._is_checked = head is not None
        if head is None and example is not None:
            found = probe.output_layers(self.model, example, self.roles, every_output=False)
            names, self._is_checked = names if names[0] in found else found or names, True
        found_layers = [self.model.get_submodule(name) for name in names]
        if self.hidden and (len(names) > 1 or not isinstance(found_layers[0], nn.Linear)):
            raise ValueError(
                f"adamix: hidden mixing needs one Linear last layer, got {found_layers}. Mix the "
                "inputs, or use ManifoldMixUp"
            )
        return names

    def _new_policy(self, example: Any) -> nn.Module:
        if self.hidden:
            return policy_for_layer(self._last_layer())
        if example is not None:
            return policy_for_batch(main_input_of(example, self.roles).shape)
        return policy_for_layer(next(iter(layers.layers_of(self.model).values())))

    def _check_model(self, x: Any, y: Any) -> None:
        found = probe.output_layers(self.model, x, self.roles, every_output=nested.is_branch(y))
        if found and self.head_names[0] not in found:
            raise ValueError(
                f"adamix: {self.head_names[0]!r} was taken for the model's last layer, but its "
                f"output comes from {found}. Name that layer: AdaMixUp(model, head={found[0]!r})"
            )

    def _last_layer(self) -> Any:
        """By name, so that a head that was replaced since is the one in use."""
        return self.model.get_submodule(self.head_names[0])

    def _run_mixed(self, x: Any) -> tuple[Any, Tensor | None, Draw]:
        """Runs the model once, over all batches joined. Also gives what enters its last layer."""
        batch = Batch(x, None, self.roles, self.num_classes, has_targets=False)
        main_input = batch.main_input
        draw = self.step.draw(self.mixer, main_input)

        def joined(field: Field, value: Any) -> Any:
            if field.role == "keep":
                return batch.repeat(field, value, len(draw.plans))
            # The policy learns through the input that it reads.
            learns = value is batch.values[batch.main_number]
            unmixed = None if field.role == "input" else Plan.identity(batch.rows, value.device)
            plans = [(p if learns else p.detach()) if p else unmixed for p in draw.plans]
            return _join([mix_field(field, value, p, main_input) if p else value for p in plans])

        seen: list[Tensor] = []
        hook = self._last_layer(), lambda _, inputs: seen.extend(inputs[:1])
        output = call_with_hooks(self.model, batch.map(joined), [hook], before=True)
        return output, seen[-1] if seen else None, draw

    def _run_hidden(self, x: Any, rows: int) -> tuple[Any, Tensor, Draw]:
        """Runs the model over the clean inputs, and its last layer over all batches joined."""
        seen: list[tuple[Tensor, Draw]] = []

        def joined(features: Tensor) -> Tensor:
            draw = self.step.draw(self.mixer, features)
            seen.append((_join([p.apply(features) if p else features for p in draw.plans]), draw))
            return seen[-1][0]

        output = mix_features(self.model, x, {self.head_names[0]: joined}, rows, before=True)
        if head_outputs(output, self.model)[0].size(0) != seen[0][0].size(0):
            raise ValueError(
                "adamix: for hidden mixing, the model must return as many rows as its last layer "
                "gives. Pass a trunk and a head, or mix the inputs"
            )
        return output, *seen[0]

    def _intrusion_loss(self, features: Tensor | None, logits: Tensor, draw: Draw) -> Tensor:
        if self.discriminator is None:
            return draw.mixed.new_zeros((), dtype=torch.float32)
        rows, width = len(draw.plans) * draw.mixed.size(0), self.discriminator.in_features
        if features is not None and not isinstance(self._last_layer(), nn.Linear):
            features = features.movedim(1, -1)
        if features is None or features.size(0) != rows or features.size(-1) != width:
            # The model doesn't call its last layer on a row for each sample, so its output serves.
            features = layers.fit_axis(logits.reshape(rows, -1), 1, width)
        if features.dim() > 2:
            features = features.flatten(1, -2).mean(1)
        outside = self.discriminator(features).float().view(len(draw.plans), -1)
        return self.step.intrusion_loss(outside, draw.mixed)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *more: Any) -> None:
        known = set(self.state_dict(prefix=prefix))
        for key in list(state):
            state[current_key(key, known)] = state.pop(key)
        super()._load_from_state_dict(state, prefix, *more)


def _join(batches: list[Tensor]) -> Tensor:
    return batches[0] if len(batches) == 1 else torch.cat(batches)


def _by_batch(output: Any, rows: int, count: int) -> list[Any]:
    """A model's output for each of the joined batches.

    An auxiliary head that comes before a hidden mix has only the first.
    """
    pieces = [
        tensor.split(rows) if tensor.shape[:1] == (count * rows,) else [tensor, *[None] * count]
        for tensor in nested.tensors_of(output)
    ]

    def part(number: int) -> Any:
        each = iter(pieces)
        return nested.map_leaves(output, lambda v: next(each)[number] if torch.is_tensor(v) else v)

    return [part(number) for number in range(count)]
