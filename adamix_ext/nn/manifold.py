import functools
from collections.abc import Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from adamix_ext.nn import geometry, probe
from adamix_ext.nn.batch import Batch
from adamix_ext.nn.hooks import Change, Hook, feature_hook, mix_features
from adamix_ext.nn.mixer import Mixer
from adamix_ext.nn.mixing import mix_field
from adamix_ext.nn.mixup import MixUp
from adamix_ext.nn.plan import Plan
from adamix_ext.nn.randomness import online_key
from adamix_ext.nn.schema import Classes, Field, main_input_of
from adamix_ext.nn.supervision import Criterion, head_outputs, scored_part
from adamix_ext.nn.wrapper import Wrapper
from adamix_ext.private_torch import in_backward_pass, when_backward_ends

_BACKWARD_HOOKS: WeakKeyDictionary[nn.Module, list[Any]] = WeakKeyDictionary()


class ManifoldMixUp(Wrapper):
    """Mixes at a layer drawn for each batch (Verma et al., 2019): `loss = manifold(x, y)`.

    Args:
        model: held as it is, and called as in `AdaMixUp`.
        layers: the names of submodules, whose outputs are where a batch may be mixed. A dict gives
            each the `cut_axes` of its output, where its shape doesn't tell them.
        mixer: draws the plans, and has the roles, the smoothing and the other settings.
        mix_input: whether the input is such a place too. Token ids never are.
        example: a batch of inputs, to check the layers on now. Else the first call does that,
            unless it is compiled.
        criterion, num_classes: as in `AdaMixUp`.
        options: with no `mixer`, those of the `MixUp` that takes its place.
    """

    def __init__(
        self,
        model: nn.Module,
        layers: Sequence[str] | Mapping[str, geometry.CutAxes],
        *,
        mixer: Mixer | None = None,
        mix_input: bool = True,
        example: Any = None,
        criterion: Criterion | None = None,
        num_classes: Classes = None,
        smoothing: float = 0.0,
        **options: Any,
    ) -> None:
        mixer = _checked_mixer(mixer, options)
        if smoothing and mixer.smoothing:
            raise ValueError("adamix: give smoothing to the mixer or to ManifoldMixUp, not to both")
        num_classes = mixer.num_classes if num_classes is None else num_classes
        smoothing = smoothing or mixer.smoothing
        super().__init__(model, criterion, mixer.roles, num_classes, smoothing, mixer.ignore_index)
        names = [layers] if isinstance(layers, str) else list(layers)
        known = dict(model.named_modules(remove_duplicate=False))
        if not names or any(not name or name not in known for name in names):
            raise ValueError(
                f"adamix: layers must name submodules of the model, such as "
                f"{[name for name, _ in model.named_children()]}, got {names}"
            )
        if len({known[name] for name in names}) < len(names):
            raise ValueError(f"adamix: layers must name each submodule once, got {names}")
        self.layers, self.mix_input = names, mix_input
        named_axes = layers.items() if isinstance(layers, Mapping) else ()
        self.cut_axes = {name: geometry.checked_cut_axes(axes) for name, axes in named_axes}
        # Maps with their channels last come of layers that normalise or project the last axis.
        self.is_convolutional = not any(
            isinstance(layer, nn.LayerNorm | nn.RMSNorm) for layer in known.values()
        ) and any(isinstance(layer, nn.Conv1d | nn.Conv2d | nn.Conv3d) for layer in known.values())
        self._hold_mixer(mixer)
        if example is not None:
            self._check_once(example, None, main_input_of(example, self.roles).device)

    def forward(self, x: Any, y: Any = None) -> Any:
        if y is None or not self.training:
            return self._unmixed(x, y)
        batch = Batch(x, None, self.roles, self.num_classes, "features", has_targets=False)
        self._check_once(x, y, batch.main_input.device)
        step = _Step(self, batch, y)
        output, plan = step.run()
        self.plan, self.logits = plan.detach(), head_outputs(output, self.model)[0].detach()
        output = scored_part(output, y, self.model)
        loss = self._targets(y, batch.main_input, output).loss(output, plan)
        if loss.requires_grad and not torch.compiler.is_compiling():
            loss.register_hook(step.hook_for_backward)
        return loss

    def _check_model(self, x: Any, y: Any) -> None:
        if bypassed := probe.bypassed_layers(self.model, x, self.roles, self.layers):
            raise ValueError(
                f"adamix: the model has a path around {bypassed}, such as a skip connection, so "
                "its output would be mixed less than the labels. Name a layer that all of the "
                "signal passes through, such as a whole block"
            )


def _checked_mixer(mixer: Mixer | None, options: dict[str, Any]) -> Mixer:
    if mixer is None:
        mixer = MixUp(**options)
    elif not isinstance(mixer, Mixer):
        raise TypeError(f"adamix: mixer must be an adamix_ext.nn.Mixer, got {type(mixer).__name__}")
    elif options:
        raise ValueError(f"adamix: give {', '.join(options)} to the mixer itself")
    if mixer.inplace:
        raise ValueError("adamix: ManifoldMixUp can't mix in place, as backward needs the features")
    return mixer


def _remove_backward_hooks(owner: nn.Module) -> None:
    for handle in _BACKWARD_HOOKS.pop(owner, ()):
        handle.remove()


class _Step:
    """One call. The layer is drawn on the device, so those that weren't drawn make a plain copy."""

    def __init__(self, owner: ManifoldMixUp, batch: Batch, y: Any) -> None:
        self.owner, self.batch, main_input = owner, batch, batch.main_input
        self.plan = owner.mixer.sample(main_input, y)
        if self.plan.masks is not None or self.plan.windows is not None:
            raise ValueError(
                "adamix: ManifoldMixUp blends or cuts, and takes no mixer of masks or windows"
            )
        self.mixes_input = owner.mix_input and any(field.role == "input" for field in batch.fields)
        places = len(owner.layers) + int(self.mixes_input)
        self.chosen = online_key(main_input.device, owner.generator) % places
        self.layer_plans: dict[int, Plan] = {}

    def run(self) -> tuple[Any, Plan]:
        """The model's output, and the plan that its targets follow."""
        inputs = self.batch.map(self._enter)
        output = mix_features(self.owner.model, inputs, self._changes(), self.batch.rows)
        weights, boxes = self.plan.weights, self.plan.boxes
        if boxes is None:
            return output, self.plan
        # A layer's scaled boxes cover slightly other shares, and a blended layer has none.
        for number, plan in self.layer_plans.items():
            weights = torch.where(self.chosen == number, plan.weights, weights)
            if plan.boxes is None:
                boxes = boxes * (self.chosen != number)
        return output, self.plan.replace(weights=weights, boxes=boxes)

    def hook_for_backward(self, _: Tensor) -> None:
        """Activation checkpointing runs layers again in the backward pass, and must mix again.

        Autograd finishes with one call's graph before it starts on an earlier call's.
        """

        def mix_again(hook: Hook, *call: Any) -> Any:
            return hook(*call) if in_backward_pass() else None

        _remove_backward_hooks(self.owner)
        _BACKWARD_HOOKS[self.owner] = [
            self.owner.model.get_submodule(name).register_forward_hook(
                functools.partial(mix_again, feature_hook(name, change, self.batch.rows))
            )
            for name, change in self._changes().items()
        ]
        when_backward_ends(functools.partial(_remove_backward_hooks, self.owner))

    def _changes(self) -> dict[str, Change]:
        names = enumerate(self.owner.layers)
        return {name: functools.partial(self._mix_features, number) for number, name in names}

    def _enter(self, field: Field, value: Any) -> Any:
        # A mask must let the partner's positions through wherever the mix comes.
        if field.role == "union":
            return mix_field(field, value, self.plan, self.batch.main_input)
        if field.role == "keep" or not self.mixes_input:
            return value
        plan = self.plan.only_where(self.chosen == len(self.owner.layers))
        return mix_field(field, value, plan, self.batch.main_input)

    def _mix_features(self, number: int, features: Tensor) -> Tensor:
        plan = self.layer_plans[number] = self._plan_for(self.owner.layers[number], features)
        return plan.only_where(self.chosen == number).to(features.device).apply(features)

    def _plan_for(self, name: str, features: Tensor) -> Plan:
        """A map of the input's rank is cut. Tokens and vectors are blended, by the shares."""
        plan, named = self.plan, self.owner.cut_axes.get(name)
        if plan.boxes is None or (named is None and features.dim() != self.batch.main_input.dim()):
            return plan.blend()
        size = plan.size or self.batch.main_input.shape[-(plan.boxes.size(1) // 2) :]
        axes: geometry.Axes | None
        if named is not None:
            axes = geometry.axes_to_cut(features.shape, named)
        else:
            channels_first = self.owner.is_convolutional and plan.axes is None
            axes = geometry.feature_axes(features, size, channels_first)
        if axes is None or len(axes) != len(size):
            raise ValueError(
                f"adamix: {name} gives shape {tuple(features.shape)}, and it is unclear which "
                f"{len(size)} of its axes are the input's {tuple(size)}. Name them: "
                f"layers={{{name!r}: {len(size)}}} for the last, or a tuple such as "
                f"{tuple(range(1, len(size) + 1))}"
            )
        return plan.replace(size=tuple(size)).scaled_to(features, axes)
