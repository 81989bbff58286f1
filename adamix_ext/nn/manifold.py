import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from adamix_ext.nn import nested
from adamix_ext.nn.batch import Batch, Classes, Leaf, lead_of
from adamix_ext.nn.layers import expect_plain
from adamix_ext.nn.mixing import mix_leaf
from adamix_ext.nn.mixup import MixUp
from adamix_ext.nn.plan import Plan
from adamix_ext.nn.randomness import online_key
from adamix_ext.nn.supervision import (
    Criterion,
    Targets,
    call_model,
    expect_no_rival_options,
    head_outputs,
    scored_part,
)
from adamix_ext.private_torch import hooked, in_backward_pass, when_backward_ends

_BACKWARD_HOOKS: WeakKeyDictionary[nn.Module, list[Any]] = WeakKeyDictionary()


class ManifoldMixUp(nn.Module):
    """Mixes at a layer drawn for each batch (Verma et al., 2019): `loss = manifold(x, y)`.

    In eval() the loss is the plain one, and `manifold(x)` always gives the model's output.

    Args:
        model: held as it is, and called as in `AdaMixUp`.
        layers: the names of submodules, whose outputs are where a batch may be mixed.
        mix_input: whether the input is such a place too. Token ids never are.
        criterion, num_classes: as in `AdaMixUp`.
        options: those of `MixUp`, but for `inplace`.
    """

    def __init__(
        self,
        model: nn.Module,
        layers: Sequence[str],
        *,
        mix_input: bool = True,
        criterion: Criterion | None = None,
        num_classes: Classes = None,
        smoothing: float = 0.0,
        **options: Any,
    ) -> None:
        super().__init__()
        expect_plain(model)
        names = [layers] if isinstance(layers, str) else list(layers)
        known = dict(model.named_modules(remove_duplicate=False))
        if not names or any(not name or name not in known for name in names):
            raise ValueError(
                f"adamix: layers must name submodules of the model, such as "
                f"{[name for name, _ in model.named_children()]}, got {names}"
            )
        if len({known[name] for name in names}) < len(names):
            raise ValueError(f"adamix: layers must name each submodule once, got {names}")
        if options.get("inplace"):
            raise ValueError(
                "adamix: ManifoldMixUp can't mix in place, as backward needs the features"
            )
        if not 0 <= smoothing <= 1:
            raise ValueError(f"adamix: smoothing must lie in [0, 1], got {smoothing}")
        expect_no_rival_options(criterion, smoothing, options.get("ignore_index", -100))
        self.model, self.layers, self.mix_input = model, names, mix_input
        self.criterion, self.num_classes, self.smoothing = criterion, num_classes, smoothing
        self.mixup = MixUp(**options)
        if (parameter := next(model.parameters(), None)) is not None:
            self.mixup.to(parameter.device)

    @property
    def prob(self) -> float:
        """The chance that a draw mixes. It can be set between steps."""
        return self.mixup.prob

    @prob.setter
    def prob(self, value: float) -> None:
        self.mixup.prob = value

    def forward(self, x: Any, y: Any = None) -> Any:
        if y is None:
            return head_outputs(call_model(self.model, x), self.model)[0]
        roles = self.mixup.roles
        lead = lead_of(x, roles)
        if self.training:
            step = _Step(
                self, Batch(x, None, roles, self.num_classes, tokens=True, has_targets=False)
            )
            output, plan = step.run()
        else:
            output, plan = call_model(self.model, x), Plan.identity(lead.size(0), lead.device)
        options = self.smoothing if self.training else 0.0, self.mixup.ignore_index
        output = scored_part(output, y, self.model)
        targets = Targets(y, lead, output, self.criterion, roles, self.num_classes, *options)
        loss = targets.loss(output, plan)
        if self.training and loss.requires_grad and not torch.compiler.is_compiling():
            loss.register_hook(step.hook_for_backward)
        return loss


def _remove_backward_hooks(owner: nn.Module) -> None:
    for handle in _BACKWARD_HOOKS.pop(owner, ()):
        handle.remove()


class _Step:
    """One call. The layer is drawn on the device, so those that weren't drawn make a plain copy."""

    def __init__(self, owner: ManifoldMixUp, batch: Batch) -> None:
        self.owner, self.batch, lead = owner, batch, batch.lead
        self.plan = owner.mixup.sample(lead)
        self.mixes_input = owner.mix_input and any(leaf.role == "input" for leaf in batch.leaves)
        places = len(owner.layers) + int(self.mixes_input)
        self.chosen = online_key(lead.device, owner.mixup.generator) % places
        self.weights: list[tuple[int, Tensor]] = []  # that each layer has used, by its number

    def run(self) -> tuple[Any, Plan]:
        """The model's output, and the plan that its targets follow."""
        with self._hooks():
            output = call_model(self.owner.model, self.batch.map(self._enter))
        if sorted(number for number, _ in self.weights) != list(range(len(self.owner.layers))):
            called = [self.owner.layers[number] for number, _ in self.weights]
            raise ValueError(
                f"adamix: the model must call each of {self.owner.layers} once, but called {called}"
            )
        # Boxes that are scaled to a layer's resolution cover slightly other shares.
        weights = self.plan.weights
        for number, used in self.weights if self.plan.boxes is not None else ():
            weights = torch.where(self.chosen == number, used, weights)
        return output, Plan(self.plan.index, weights, self.plan.boxes, self.plan.size)

    def hook_for_backward(self, _: Tensor) -> None:
        """Activation checkpointing runs layers again in the backward pass, and must mix again.

        Autograd finishes with one call's graph before it starts on an earlier call's.
        """

        def mix_again(number: int, *call: Any) -> Any:
            return self._mix_output(number, *call) if in_backward_pass() else None

        _remove_backward_hooks(self.owner)
        _BACKWARD_HOOKS[self.owner] = [
            self._layer(number).register_forward_hook(functools.partial(mix_again, number))
            for number in range(len(self.owner.layers))
        ]
        when_backward_ends(functools.partial(_remove_backward_hooks, self.owner))

    def _layer(self, number: int) -> nn.Module:
        return self.owner.model.get_submodule(self.owner.layers[number])

    def _enter(self, leaf: Leaf) -> Any:
        # A mask must let the partner's positions through wherever the mix comes.
        if leaf.role == "union":
            return mix_leaf(leaf, self.plan, self.batch.lead)
        if leaf.role == "keep" or not self.mixes_input:
            return leaf.value
        return mix_leaf(leaf, self._only_at(len(self.owner.layers), self.plan), self.batch.lead)

    def _only_at(self, number: int, plan: Plan) -> Plan:
        here = self.chosen == number
        own_alone = torch.arange(plan.index.size(1), device=here.device) == 0
        boxes = None if plan.boxes is None else plan.boxes * here
        return Plan(plan.index, torch.where(here, plan.weights, own_alone), boxes, plan.size)

    def _mix_output(self, number: int, _layer: nn.Module, _inputs: Any, output: Any) -> Any:
        tensors, rows = nested.tensors_of(output), self.batch.rows
        if len(tensors) != 1 or tensors[0].dim() == 0 or tensors[0].size(0) != rows:
            raise ValueError(
                f"adamix: {self.owner.layers[number]} must return one tensor with the batch's "
                f"{rows} rows, got shapes {[tuple(tensor.shape) for tensor in tensors]}"
            )
        features, plan = tensors[0], self.plan
        # A map of the input's rank is cut. Tokens and vectors are blended, by the boxes' shares.
        is_map = features.dim() == self.batch.lead.dim()
        plan = plan.scaled_to(features) if is_map else Plan(plan.index, plan.weights)
        self.weights.append((number, plan.weights))
        mixed = self._only_at(number, plan).to(features.device).apply(features)
        return nested.map_leaves(output, lambda value: mixed if value is features else value)

    @contextmanager
    def _hooks(self, number: int = 0) -> Iterator[None]:
        if number == len(self.owner.layers):
            yield
            return
        hook = functools.partial(self._mix_output, number)
        with hooked(self._layer(number), hook), self._hooks(number + 1):
            yield
