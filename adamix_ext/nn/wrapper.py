from typing import Any

import torch
from torch import Tensor, nn

from adamix_ext.nn.hooks import call_model
from adamix_ext.nn.layers import expect_plain
from adamix_ext.nn.mixer import Mixer
from adamix_ext.nn.plan import Plan
from adamix_ext.nn.probe import can_probe
from adamix_ext.nn.roles import Roles, checked_roles
from adamix_ext.nn.schema import Classes, main_input_of
from adamix_ext.nn.supervision import (
    FUSED_LOSSES,
    Criterion,
    Supervision,
    Targets,
    head_outputs,
    scored_part,
)


class Wrapper(nn.Module):
    """Holds a model, and gives the loss of a step on mixes: `loss = wrapper(x, y)`.

    In eval() the loss is the plain one, and `wrapper(x)` always gives the model's output. `plan`
    and `logits` are those of the last training step, detached.
    """

    mixer: Mixer

    def __init__(
        self,
        model: nn.Module,
        criterion: Criterion | None,
        roles: Roles | None,
        num_classes: Classes,
        smoothing: float,
        ignore_index: int,
    ) -> None:
        super().__init__()
        expect_plain(model)
        if not 0 <= smoothing <= 1:
            raise ValueError(f"adamix: smoothing must lie in [0, 1], got {smoothing}")
        if isinstance(criterion, FUSED_LOSSES) and (smoothing or ignore_index != -100):
            raise ValueError("adamix: give smoothing and ignore_index to the criterion itself")
        self.model, self.criterion = model, criterion
        self.roles, self.num_classes = checked_roles(roles), num_classes
        self.smoothing, self.ignore_index = smoothing, ignore_index
        self.plan: Plan | None = None
        self.logits: Tensor | None = None
        self._is_checked = False

    @property
    def prob(self) -> float:
        """The chance that a draw mixes. It can be set between steps."""
        return self.mixer.prob

    @prob.setter
    def prob(self, value: float) -> None:
        self.mixer.prob = value

    @property
    def generator(self) -> torch.Generator | None:
        return self.mixer.generator

    def _hold_mixer(self, mixer: Mixer) -> None:
        self.mixer = mixer
        if (parameter := next(self.model.parameters(), None)) is not None:
            mixer.to(parameter.device)

    def _check_model(self, x: Any, y: Any) -> None:
        """Refuses a model that this wrapper would train wrongly, by one extra call of it."""
        raise NotImplementedError

    def _check_once(self, x: Any, y: Any, device: torch.device) -> None:
        if can_probe(device) and not self._is_checked:
            self._check_model(x, y)
            self._is_checked = True

    def _unmixed(self, x: Any, y: Any) -> Any:
        """The model's output or, with `y`, its plain loss."""
        output = call_model(self.model, x)
        if y is None:
            return head_outputs(output, self.model)[0]
        main_input, output = main_input_of(x, self.roles), scored_part(output, y, self.model)
        plan = Plan.identity(main_input.size(0), main_input.device)
        return self._targets(y, main_input, output).loss(output, plan)

    def _targets(self, y: Any, main_input: Tensor, output: Any) -> Targets:
        smoothing = self.smoothing if self.training else 0.0
        options = self.criterion, self.roles, self.num_classes, smoothing, self.ignore_index
        return Targets(y, main_input, output, Supervision(*options))
