from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from adamix_ext import sample_cutmix_plan, sample_plan
from adamix_ext.nn import nested
from adamix_ext.nn.plan import Plan
from adamix_ext.nn.streams import RandomModule, online_key


class MixUp(RandomModule):
    """MixUp and CutMix: `x, y = mixup(x, y)`. In eval() it returns its arguments as they are.

    Args:
        num_classes: needed for class indices. For several heads, a tuple or dict shaped as `y`.
        alpha: the weights are Dirichlet(alpha); 0 leaves CutMix alone.
        fold: how many samples each mix has.
        per_sample: a draw for each sample, or one for the batch.
        prob: the chance that a draw mixes at all.
        smoothing: label smoothing.
        cutmix_alpha: above 0, CutMix with boxes of a Beta(cutmix_alpha) share of the area.
        switch_prob: the chance of CutMix, where both alphas are above 0.
        ignore_index: a label that carries no mass.
        inplace: whether to overwrite the inputs.
        generator: the source of the keys, in place of the default generator.
    """

    def __init__(
        self,
        num_classes: int | Sequence[Any] | Mapping[Any, Any] | None = None,
        alpha: float = 1.0,
        fold: int = 2,
        *,
        per_sample: bool = True,
        prob: float = 1.0,
        smoothing: float = 0.0,
        cutmix_alpha: float = 0.0,
        switch_prob: float = 0.5,
        ignore_index: int = -100,
        inplace: bool = False,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__(generator)
        if not (alpha >= 0 and cutmix_alpha >= 0 and alpha + cutmix_alpha > 0):
            raise ValueError(
                "adamix: alpha and cutmix_alpha must be at least 0, and one above 0, "
                f"got {alpha} and {cutmix_alpha}"
            )
        if fold < 2 or (cutmix_alpha and fold != 2):
            raise ValueError(f"adamix: fold must be at least 2, and 2 with CutMix, got {fold}")
        for name, value in ("prob", prob), ("switch_prob", switch_prob), ("smoothing", smoothing):
            if not 0 <= value <= 1:
                raise ValueError(f"adamix: {name} must lie in [0, 1], got {value}")
        if smoothing and num_classes is None:
            raise ValueError("adamix: smoothing needs num_classes, got None")
        self.num_classes, self.alpha, self.fold = num_classes, alpha, fold
        self.per_sample, self.prob, self.smoothing = per_sample, prob, smoothing
        self.cutmix_alpha, self.switch_prob = cutmix_alpha, switch_prob
        self.ignore_index, self.inplace = ignore_index, inplace

    def sample(self, x: Any) -> Plan:
        """Draws a plan for the batch `x`; in eval(), the plan that mixes nothing."""
        lead = nested.lead_input(x)
        rows = lead.size(0)
        if not self.training or rows <= 1:
            return Plan.identity(rows, lead.device)
        key = online_key(lead.device, self.generator)
        if not self.cutmix_alpha:
            return Plan(
                *sample_plan(
                    rows, self.fold, self.alpha, key, per_sample=self.per_sample, prob=self.prob
                )
            )
        if lead.dim() < 3:
            raise ValueError(
                f"adamix: CutMix needs x of shape (B, ..., H, W), got {tuple(lead.shape)}"
            )
        size = lead.size(-2), lead.size(-1)
        index, weights, boxes = sample_cutmix_plan(
            rows,
            *size,
            self.cutmix_alpha,
            key,
            per_sample=self.per_sample,
            prob=self.prob,
            mixup_alpha=self.alpha or 1.0,
            cutmix_prob=self.switch_prob if self.alpha else 1.0,
        )
        return Plan(index, weights, boxes, size)

    def forward(self, x: Any, y: Any = None, *, plan: Plan | None = None) -> Any:
        """Returns (x, y) mixed by one plan; without `y`, a mixed `x` alone."""
        if not self.training:
            return x if y is None else (x, y)
        drawn = self.sample(x) if plan is None else plan
        rows = drawn.index.size(0)
        overwritten: dict[int, Tensor] = {}

        def mix_input(tensor: Tensor, path: tuple[Any, ...]) -> Tensor:
            nested.expect_rows(tensor, rows, path)
            if not tensor.is_floating_point() and tensor.dtype != torch.uint8:
                raise ValueError(
                    f"adamix: {nested.describe(path)} in x must be floating or uint8, got "
                    f"{tensor.dtype}. Pass labels as y, and mix tokens after their embedding"
                )
            if not self.inplace:
                return drawn.apply(tensor)
            overwritten[id(tensor)] = tensor
            return tensor

        def mix_target(tensor: Tensor, path: tuple[Any, ...]) -> Tensor:
            nested.expect_rows(tensor, rows, path)
            return drawn.targets(tensor, self._classes_at(path), self.smoothing, self.ignore_index)

        mixed = nested.map_batch(x, y, mix_input, mix_target)
        # Last, so that a refused batch stays whole; and once, however often a tensor comes in it.
        for tensor in overwritten.values():
            drawn.apply(tensor, inplace=True)
        return mixed

    def _classes_at(self, path: tuple[Any, ...]) -> int | None:
        classes: Any = self.num_classes
        keys = list(path)
        try:
            while isinstance(classes, tuple | list | Mapping):
                classes = classes[keys.pop(0)]
        except (LookupError, TypeError):
            raise ValueError(
                f"adamix: num_classes must have an entry for {nested.describe(path)}, "
                f"got {self.num_classes}"
            ) from None
        return classes

    def extra_repr(self) -> str:
        names = "num_classes", "alpha", "fold", "cutmix_alpha"
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)
