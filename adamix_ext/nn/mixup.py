from types import MappingProxyType
from typing import Any

import torch
from torch import Tensor

from adamix_ext import sample_plan
from adamix_ext.nn.batch import Batch, Classes, Leaf, lead_of
from adamix_ext.nn.chance import ScheduledModule
from adamix_ext.nn.cuts import check_cut_options, sample_cuts
from adamix_ext.nn.mixing import mix_leaf
from adamix_ext.nn.plan import Plan
from adamix_ext.nn.randomness import online_key
from adamix_ext.nn.roles import Roles, checked_roles, named_roles


class MixUp(ScheduledModule):
    """MixUp and CutMix: `x, y = mixup(x, y)`. In eval() it returns its arguments as they are.

    Args:
        num_classes: needed for class indices. For several heads, a tuple or dict shaped as `y`.
        alpha: the weights are Dirichlet(alpha); 0 leaves CutMix alone.
        fold: how many samples each mix has.
        per_sample: a draw for each sample, or one for the batch.
        prob: the chance that a draw mixes at all. It can be set between steps.
        smoothing: label smoothing.
        cutmix_alpha: above 0, CutMix with boxes of a Beta(cutmix_alpha) share of the area.
        switch_prob: the chance of CutMix, where both alphas are above 0.
        cut_axes: how many trailing axes CutMix cuts: 1 for signals, 2 for images, 3 for volumes.
        roles: by key, the role of tensors that have several readings; "x" and "y" name the
            arguments. One of input, classes, values, multilabel, union, dominant and keep.
        ignore_index: a label that carries no mass.
        inplace: whether to overwrite the inputs.
        generator: the source of the keys, in place of the default generator.
    """

    # For a module that release 0.1 stored whole.
    roles: Roles = MappingProxyType({})
    cut_axes = 2

    def __init__(
        self,
        num_classes: Classes = None,
        alpha: float = 1.0,
        fold: int = 2,
        *,
        per_sample: bool = True,
        prob: float = 1.0,
        smoothing: float = 0.0,
        cutmix_alpha: float = 0.0,
        switch_prob: float = 0.5,
        cut_axes: int = 2,
        roles: Roles | None = None,
        ignore_index: int = -100,
        inplace: bool = False,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__(prob, generator)
        if not (alpha >= 0 and cutmix_alpha >= 0 and alpha + cutmix_alpha > 0):
            raise ValueError(
                "adamix: alpha and cutmix_alpha must be at least 0, and one above 0, "
                f"got {alpha} and {cutmix_alpha}"
            )
        if fold < 2 or (cutmix_alpha and fold != 2):
            raise ValueError(f"adamix: fold must be at least 2, and 2 with CutMix, got {fold}")
        if not 0 <= smoothing <= 1:
            raise ValueError(f"adamix: smoothing must lie in [0, 1], got {smoothing}")
        check_cut_options(switch_prob, cut_axes)
        self.roles, self.cut_axes = checked_roles(roles), cut_axes
        if smoothing and num_classes is None and "multilabel" not in named_roles(self.roles):
            raise ValueError("adamix: smoothing needs num_classes, or the role 'multilabel'")
        self.num_classes, self.alpha, self.fold = num_classes, alpha, fold
        self.per_sample, self.smoothing = per_sample, smoothing
        self.cutmix_alpha, self.switch_prob = cutmix_alpha, switch_prob
        self.ignore_index, self.inplace = ignore_index, inplace

    def sample(self, x: Any) -> Plan:
        """Draws a plan for the batch `x`; in eval(), the plan that mixes nothing."""
        return self._sample(x if isinstance(x, Tensor) and x.dim() else lead_of(x, self.roles))

    def _sample(self, lead: Tensor) -> Plan:
        rows = lead.size(0)
        if not self.training or rows <= 1:
            return Plan.identity(rows, lead.device)
        key = online_key(lead.device, self.generator)
        chances: dict[str, Any] = {
            "per_sample": self.per_sample,
            "prob_scale": self._prob_on(lead.device),
        }
        if not self.cutmix_alpha:
            return Plan(*sample_plan(rows, self.fold, self.alpha, key, **chances))
        switch = {"mixup_alpha": self.alpha, "cutmix_prob": self.switch_prob} if self.alpha else {}
        return sample_cuts(lead, self.cut_axes, self.cutmix_alpha, key, **chances, **switch)

    def forward(self, x: Any, y: Any = None, *, plan: Plan | None = None) -> Any:
        """Returns (x, y) mixed by one plan; without `y`, a mixed `x` alone."""
        if not self.training:
            return x if y is None else (x, y)
        batch = Batch(x, y, self.roles, self.num_classes)
        batch.expect_classes_in_use(without_targets=plan is None)
        drawn = self._sample(batch.lead) if plan is None else plan
        overwritten: list[Tensor] = []

        def mix_one(leaf: Leaf) -> Any:
            if not (self.inplace and leaf.role == "input"):
                return mix_leaf(leaf, drawn, batch.lead, self.smoothing, self.ignore_index)
            if not any(leaf.value is tensor for tensor in overwritten):
                overwritten.append(leaf.value)
            return leaf.value

        mixed = batch.map(mix_one)
        # Last, so that a refused batch stays whole; and once, however often a tensor comes in it.
        for tensor in overwritten:
            drawn.to(tensor.device).apply(tensor, inplace=True)
        return mixed

    def extra_repr(self) -> str:
        names = "num_classes", "alpha", "fold", "cutmix_alpha"
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)
