"""From a wrapped model's output and a batch's targets to the loss of a mix."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from adamix_ext.nn import checks, nested
from adamix_ext.nn.batch import Batch, Classes, Leaf
from adamix_ext.nn.layers import Layer, outputs_of
from adamix_ext.nn.loss import MixCrossEntropyLoss, cross_entropy
from adamix_ext.nn.mixing import class_ids, mix_leaf
from adamix_ext.nn.plan import Plan
from adamix_ext.nn.roles import Roles, described, refusal

Criterion = Callable[..., Tensor]
_ASK = "For a regression, pass a criterion, such as F.mse_loss"


def expect_no_rival_options(
    criterion: Criterion | None, smoothing: float, ignore_index: int
) -> None:
    if isinstance(criterion, MixCrossEntropyLoss) and (smoothing or ignore_index != -100):
        raise ValueError("adamix: give smoothing and ignore_index to the criterion itself")


def call_model(model: nn.Module, x: Any) -> Any:
    if isinstance(x, Mapping):
        return model(**x)
    return model(*x) if isinstance(x, tuple | list) else model(x)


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

    def __init__(
        self,
        y: Any,
        lead: Tensor,
        output: Any,
        criterion: Criterion | None,
        roles: Roles,
        num_classes: Classes,
        smoothing: float = 0.0,
        ignore_index: int = -100,
    ) -> None:
        self.criterion = criterion
        self.smoothing, self.ignore_index = smoothing, ignore_index
        self.is_nested, self.classes_last = nested.is_branch(y), False
        roles = {**roles, "x": "keep"}
        if self.is_nested:
            if criterion is None or isinstance(criterion, MixCrossEntropyLoss):
                raise ValueError(
                    "adamix: nested targets need a criterion, which gets the model's whole output "
                    "and the mixed targets"
                )
            self.batch = Batch(lead, y, roles, num_classes)
            self.batch.expect_classes_in_use(without_targets=False)
            return
        y = torch.as_tensor(y).to(lead.device, non_blocking=True)
        logits = output[0]
        role = roles.get("y")
        if role == "classes" or (role is None and not y.is_floating_point()):
            role = self._read_integers(y, logits, role == "classes")
        if role is not None:
            roles["y"] = role
        if num_classes is None and logits.dim() > 1:
            num_classes = logits.size(-1 if self.classes_last else 1)
        self.batch = Batch(lead, y, roles, num_classes)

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
            return self.criterion(output, self.batch.map(lambda leaf: self._mixed(leaf, plan))[1])
        losses = [self._head_loss(logits, plan) for logits in output if logits is not None]
        return losses[0] if len(losses) == 1 else torch.stack(losses).mean()

    def _mixed(self, leaf: Leaf, plan: Plan) -> Any:
        return mix_leaf(leaf, plan, self.batch.lead, self.smoothing, self.ignore_index)

    def _head_loss(self, logits: Tensor, plan: Plan) -> Tensor:
        leaf, criterion = self.batch.leaves[-1], self.criterion
        if criterion is None and leaf.role == "multilabel":
            criterion = F.binary_cross_entropy_with_logits
            logits = logits.float() if logits.element_size() == 2 else logits
        if criterion is None or isinstance(criterion, MixCrossEntropyLoss):
            return self._cross_entropy(logits, leaf, plan)
        target = self._mixed(leaf, plan)
        if self.classes_last:
            return criterion(logits, target.movedim(1, -1))
        # (B,) against (B, 1) would broadcast into a square.
        if target.dim() != logits.dim() and target.squeeze().shape == logits.squeeze().shape:
            target = target.reshape(logits.shape)
        return criterion(logits, target.to(logits.dtype) if self.criterion is None else target)

    def _cross_entropy(self, logits: Tensor, leaf: Leaf, plan: Plan) -> Tensor:
        def criterion(logits: Tensor, target: Tensor) -> Tensor:
            if self.criterion is not None:
                return self.criterion(logits, target, plan)
            return cross_entropy(logits, target, plan, None, self.smoothing, self.ignore_index)

        if leaf.role == "classes":
            logits = logits.movedim(-1, 1) if self.classes_last else logits
            return criterion(logits, class_ids(leaf, self.batch.lead))
        target = leaf.value
        if logits.dim() < 2 or logits.size(1) == 1 or target.shape[1:] != logits.shape[1:]:
            raise refusal(
                leaf.where,
                f"is {described(target)}, which an output {tuple(logits.shape)} can't have as its "
                f"soft labels. {_ASK}",
                multilabel="binary labels",
                classes="class ids",
            )
        checks.expect_probabilities(
            target,
            "y must hold probabilities for a softmax over the model's outputs. For independent "
            f"tags, give it the role 'multilabel'. {_ASK}",
        )
        return criterion(logits, target)
