import math
from typing import Any

import torch
from torch import Tensor

from adamix_ext.keys import subkey
from adamix_ext.nn.augmentation import Augmentation
from adamix_ext.nn.batch import Batch
from adamix_ext.nn.detection_targets import stacked
from adamix_ext.nn.mixing import mix_field, overwrite
from adamix_ext.nn.plan import Plan
from adamix_ext.nn.randomness import online_key
from adamix_ext.nn.roles import Roles, checked_roles, named_roles
from adamix_ext.nn.schema import Classes, Suspects, Use, main_input_of
from adamix_ext.ops.sample_plan import sample_plan

# Subkeys count down from here for a mixer's own use, and up from 1 for that of its `draw`.
OWN_SUBKEYS = 2**32


class Mixer(Augmentation):
    """The base of every way of mixing: `x, y = mixer(x, y)`. A new method writes `draw`.

    In eval() it returns its arguments as they are.

    Args:
        num_classes: needed for class indices. For several heads, a tuple or dict shaped as `y`.
        prob: the chance that a sample is mixed at all. It can be set between steps.
        smoothing: label smoothing.
        roles: by key, the role of tensors that have several readings; "x" and "y" name the
            arguments. One of input, classes, values, multilabel, union, dominant and keep.
        ignore_index: a label that carries no mass.
        inplace: whether to overwrite the inputs.
        generator: the source of the keys, in place of the default generator.
    """

    least_rows = 2  # a smaller batch stays as it is

    def __init__(
        self,
        num_classes: Classes = None,
        *,
        prob: float = 1.0,
        smoothing: float = 0.0,
        roles: Roles | None = None,
        ignore_index: int = -100,
        inplace: bool = False,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__(generator, prob)
        if not 0 <= smoothing <= 1:
            raise ValueError(f"adamix: smoothing must lie in [0, 1], got {smoothing}")
        self.roles = checked_roles(roles)
        if smoothing and num_classes is None and "multilabel" not in named_roles(self.roles):
            raise ValueError("adamix: smoothing needs num_classes, or the role 'multilabel'")
        self.num_classes, self.smoothing = num_classes, smoothing
        self.ignore_index, self.inplace = ignore_index, inplace

    @property
    def blends(self) -> bool:
        """Whether a plan may average samples. A method that only cuts says False."""
        return True

    @property
    def reads_samples(self) -> bool:
        """Whether `draw` may look at the values of `x`, and not only at its shape."""
        return True

    @property
    def prob(self) -> float:
        """The chance that a draw mixes."""
        return self._get_prob()

    @prob.setter
    def prob(self, value: float) -> None:
        self._set_prob(value)

    def draw(self, x: Tensor, y: Any, key: Tensor) -> Plan:
        """A plan that mixes every row. Its column 0 must be each row itself.

        Args:
            x: the main input of the batch that the other columns draw from, which is any partner.
            y: that batch's targets as they were given, or None.
            key: for one random op. `subkey(key, 1)` and so on serve further ones.
        """
        raise NotImplementedError(f"adamix: {type(self).__name__} must define draw(x, y, key)")

    def targets_to_draw_from(self, x: Any, y: Any) -> Any:
        """What `draw` gets as `y`, out of a batch as it was given."""
        return y

    def draw_with_prob(self, x: Tensor, y: Any, key: Tensor, prob: Tensor) -> Plan:
        """`draw`, but each row is mixed only with the chance `prob`."""
        plan = self.draw(x, y, key)
        if not isinstance(plan, Plan) or plan.index.shape[:1] != x.shape[:1]:
            raise TypeError(
                f"adamix: {type(self).__name__}.draw must return a Plan of the batch's "
                f"{x.size(0)} rows, got {type(plan).__name__}"
            )
        _, mixed = sample_partners(x.size(0), 2, subkey(key, OWN_SUBKEYS), 1.0, prob)
        return plan.drawn_for(x).only_where(mixed)

    def sample(self, x: Any, y: Any = None, *, partner: Any = None) -> Plan:
        """Draws a plan for a batch; in eval(), the plan that mixes nothing."""
        main_input = main_input_of(stacked(x, y), self.roles)
        if not self._is_training():
            return Plan.identity(main_input.size(0), main_input.device)
        if partner is None:
            return self._sample(main_input, self.targets_to_draw_from(x, y))
        x, y = split_partner(partner, x, y)
        other, y = main_input_of(stacked(x, y), self.roles), self.targets_to_draw_from(x, y)
        return self.draw_for_partner(main_input, other, y, *self.key_and_prob(main_input.device))

    def forward(
        self, x: Any, y: Any = None, *, plan: Plan | None = None, partner: Any = None
    ) -> Any:
        """Returns (x, y) mixed by one plan; without `y`, a mixed `x` alone.

        Args:
            partner: a second batch to mix this one with: (x2, y2), or without `y` x2.
        """
        if not self._is_training():
            return x if y is None else (x, y)
        suspects: Suspects = "all" if plan is None else "targets"
        batch = self.read(x, y, suspects)
        main_input, others = batch.main_input, None
        if partner is not None:
            x2, y2 = split_partner(partner, x, y)
            other = self.read(x2, y2, suspects)
            others = paired_values(batch, other)
            if plan is None:
                key, prob = self.key_and_prob(main_input.device)
                y2 = self.targets_to_draw_from(x2, y2)
                plan = self.draw_for_partner(main_input, other.main_input, y2, key, prob)
        elif plan is None:
            plan = self._sample(main_input, self.targets_to_draw_from(x, y))
        plan = plan.drawn_for(main_input)
        smoothing, ignore_index, mixed, overwritten = self.smoothing, self.ignore_index, [], []
        for number, field in enumerate(batch.fields):
            value, second = batch.values[number], others[number] if others else None
            if self.inplace and field.role == "input":
                overwritten.append((value, second))
            else:
                value = mix_field(field, value, plan, main_input, smoothing, ignore_index, second)
            mixed.append(value)
        if overwritten:  # last, so that a refused batch stays whole
            overwrite(overwritten, plan)
        return batch.rebuilt(mixed)

    def read(self, x: Any, y: Any, suspects: Suspects = "all") -> Batch:
        """The batch, with the role that each of its values has under this mixer."""
        use: Use = "blend" if self.blends else "cut"
        return Batch(x, y, self.roles, self.num_classes, use, True, suspects)

    def key_and_prob(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """For `draw_with_prob`: a fresh key, and `prob` as a tensor."""
        return online_key(device, self.generator), self.prob_on(device)

    def _sample(self, x: Tensor, y: Any) -> Plan:
        if x.shape[0] < self.least_rows:
            return Plan.identity(x.size(0), x.device)
        return self.draw_with_prob(x, y, *self.key_and_prob(x.device))

    def draw_for_partner(self, x: Tensor, other: Tensor, y: Any, key: Tensor, prob: Tensor) -> Plan:
        """`draw_with_prob` on the partner `other` and its targets `y`, for the rows of `x`."""
        rows, device = x.size(0), x.device
        if (other.shape, other.device) != (x.shape, device):
            raise ValueError(
                f"adamix: the partner must have shape {tuple(x.shape)} on {device}, as x has, got "
                f"{tuple(other.shape)} on {other.device}"
            )
        plan = self.draw_with_prob(other, y, key, prob)
        index = torch.cat((plan.index[:, :1], plan.index[:, 1:] + rows), 1)
        return plan.replace(index=index, has_partner=True)


def sample_partners(
    rows: int, fold: int, key: Tensor, share: float, prob: Tensor
) -> tuple[Tensor, Tensor]:
    """A plan's index, and which of its rows are mixed: each with the chance `share` · `prob`."""
    index, even_weights = sample_plan(rows, fold, math.inf, key, prob=share, prob_scale=prob)
    return index, even_weights[:, 1] > 0


def split_partner(partner: Any, x: Any, y: Any) -> tuple[Any, Any]:
    is_pair = isinstance(partner, tuple | list) and len(partner) == 2
    if y is None:
        has_targets = is_pair and not isinstance(x, tuple | list)
        return tuple(partner) if has_targets else (partner, None)
    if not is_pair or partner[1] is None:
        raise ValueError(
            "adamix: with y, partner must be (x2, y2). For unlabelled data, make y2 the model's "
            "predictions, or fill it with ignore_index"
        )
    return tuple(partner)


def paired_values(batch: Batch, other: Batch) -> list[Any]:
    """For each value of `batch`, that of `other` at the same place; None for one that is kept."""
    by_place = {field.where: (field, other.values[i]) for i, field in enumerate(other.fields)}
    for field in batch.fields:
        if field.role != "keep" and by_place.get(field.where, (None,))[0] != field:
            raise ValueError(
                f"adamix: the partner must be laid out as the first batch is, but has nothing like "
                f"{field.where}"
            )
    return [None if field.role == "keep" else by_place[field.where][1] for field in batch.fields]
