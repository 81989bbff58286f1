"""From a wrapped model's output and a batch's targets to the loss of a mix."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from adamix_ext.nn import checks, nested, tv_types
from adamix_ext.nn.batch import Batch
from adamix_ext.nn.layers import Layer, outputs_of
from adamix_ext.nn.loss import MixBinaryCrossEntropyLoss, MixCrossEntropyLoss, cross_entropy
from adamix_ext.nn.mixing import class_ids, mix_field
from adamix_ext.nn.plan import Plan
from adamix_ext.nn.roles import Roles, described, refusal
from adamix_ext.nn.schema import Classes, Field

Criterion = Callable[..., Tensor]
# These take the plain targets and a plan, and any other criterion the mixed targets.
FUSED_LOSSES = MixCrossEntropyLoss, MixBinaryCrossEntropyLoss
_ASK = "For a regression, pass a criterion, such as F.mse_loss"


class Supervision(NamedTuple):
    """How a wrapper reads its targets, and scores an output against them."""

    criterion: Criterion | None
    roles: Roles
    num_classes: Classes
    smoothing: float
    ignore_index: int


def head_outputs(output: Any, model: nn.Module) -> list[Tensor]:
    """The main output, and then those of any auxiliary or distillation heads."""
    if isinstance(output, Tensor):
        return [output]
    if isinstance(logits := getattr(output, "logits", None), Tensor) and isinstance(
        output, Mapping
    ):
        return [logits]  # Hugging Face's
    if not (tensors := nested.tensors_of(output)):
        raise TypeError(f"adamix: the model must return tensors, got {type(output).__name__}")
    main = tensors[0]
    alike = [tensor for tensor in tensors if tensor.shape[1:] == main.shape[1:]]
    if len(alike) == 1 or main.dim() < 2:
        return [main]
    # With fewer such layers, the rest are made from the main output, as probabilities are.
    widths = [outputs_of(layer) for layer in model.modules() if isinstance(layer, Layer)]
    return alike if widths.count(main.size(1)) >= len(alike) else [main]


def scored_part(output: Any, y: Any, model: nn.Module) -> Any:
    """What a loss is taken of: each head's output or, for nested targets, the output as it is."""
    return output if nested.is_branch(y) else head_outputs(output, model)


class Targets:
    """The targets `y` of one batch, read against the `scored_part` of the model's output."""

    def __init__(self, y: Any, main_input: Tensor, output: Any, supervision: Supervision) -> None:
        criterion, roles, num_classes, self.smoothing, self.ignore_index = supervision
        self.criterion = criterion
        self.is_nested, self.classes_last = nested.is_branch(y), False
        roles = {**roles, "x": "keep"}
        if self.is_nested:
            if criterion is None or isinstance(criterion, FUSED_LOSSES):
                raise ValueError(
                    "adamix: nested targets need a criterion, which gets the model's whole output "
                    "and the mixed targets"
                )
            self.batch = Batch(main_input, y, roles, num_classes, suspects="targets")
            return
        if tv_types.kind_of(y) not in tv_types.COORDINATES:
            y = tv_types.plain(torch.as_tensor(y)).to(main_input.device, non_blocking=True)
        logits = output[0]
        role = roles.get("y")
        if role == "classes" or (role is None and not y.is_floating_point()):
            role = self._read_integers(y, logits, role == "classes")
        if role is not None:
            roles["y"] = role
        if num_classes is None and logits.dim() > 1:
            num_classes = logits.size(-1 if self.classes_last else 1)
        self.batch = Batch(main_input, y, roles, num_classes)

    def _read_integers(self, y: Tensor, logits: Tensor, are_ids: bool) -> str | None:
        """Their role, where the output's shape tells it."""
        places = [y.shape[1:], *([y.shape[2:]] if y.dim() > 1 and y.size(1) == 1 else [])]
        first, last = logits.shape[2:] in places, logits.shape[1:-1] in places
        if logits.dim() == 1 or (first and logits.size(1) == 1) or (last and logits.size(-1) == 1):
            return "multilabel"
        if logits.dim() > 2 and first and last and self.criterion is None:
            raise ValueError(
                f"adamix: the classes of an output {tuple(logits.shape)} may lie on axis 1 or on "
                "the last. Have the model put them on axis 1, and pass "
                "criterion=MixCrossEntropyLoss()"
            )
        self.classes_last = last and not first
        return "classes" if first or last or are_ids else None

    def loss(self, output: Any, plan: Plan) -> Tensor:
        """The mean over the model's heads. With nested targets, the criterion sees them all."""
        if self.is_nested:
            assert self.criterion is not None
            return self.criterion(
                output, self.batch.map(lambda field, y: self._mixed(field, y, plan))[1]
            )
        losses = [self._head_loss(logits, plan) for logits in output if logits is not None]
        return losses[0] if len(losses) == 1 else torch.stack(losses).mean()

    def _mixed(self, field: Field, value: Any, plan: Plan) -> Any:
        options = self.batch.main_input, self.smoothing, self.ignore_index
        return mix_field(field, value, plan, *options)

    def _head_loss(self, logits: Tensor, plan: Plan) -> Tensor:
        field, y, criterion = self.batch.fields[-1], self.batch.values[-1], self.criterion
        if criterion is None and field.role == "multilabel":
            criterion = F.binary_cross_entropy_with_logits
            logits = logits.float() if logits.element_size() == 2 else logits
        if criterion is None or isinstance(criterion, FUSED_LOSSES):
            return self._fused_loss(logits, field, y, plan)
        target = self._mixed(field, y, plan)
        if self.classes_last:
            return criterion(logits, target.movedim(1, -1))
        # (B,) against (B, 1) would broadcast into a square.
        if target.dim() != logits.dim() and target.squeeze().shape == logits.squeeze().shape:
            target = target.reshape(logits.shape)
        return criterion(logits, target.to(logits.dtype) if self.criterion is None else target)

    def _fused_loss(self, logits: Tensor, field: Field, y: Tensor, plan: Plan) -> Tensor:
        if field.role == "classes":
            logits = logits.movedim(-1, 1) if self.classes_last else logits
            y = class_ids(field, y, self.batch.main_input)
        elif not isinstance(self.criterion, MixBinaryCrossEntropyLoss):
            _expect_soft_labels(logits, field, y)
        if self.criterion is not None:
            return self.criterion(logits, y, plan)
        return cross_entropy(logits, y, plan, None, self.smoothing, self.ignore_index)


def _expect_soft_labels(logits: Tensor, field: Field, y: Tensor) -> None:
    if logits.dim() < 2 or logits.size(1) == 1 or y.shape[1:] != logits.shape[1:]:
        raise refusal(
            field.where,
            f"is {described(y)}, which an output {tuple(logits.shape)} can't have as its soft "
            f"labels. {_ASK}",
            multilabel="binary labels",
            classes="class ids",
        )
    checks.expect_probabilities(
        y,
        "y must hold probabilities for a softmax over the model's outputs. For independent "
        f"tags, give it the role 'multilabel'. {_ASK}",
    )
