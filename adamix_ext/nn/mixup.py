from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import increment_version
from torch.compiler import is_dynamo_compiling

from adamix_ext.nn.geometry import CutAxes, axes_to_cut, checked_cut_axes, sides
from adamix_ext.nn.mixer import Mixer
from adamix_ext.nn.plan import Plan
from adamix_ext.nn.roles import Roles
from adamix_ext.nn.schema import Classes
from adamix_ext.ops.cutmix import cutmix_into_kernel, cutmix_kernel
from adamix_ext.ops.mix import mix_into_kernel, mix_kernel
from adamix_ext.ops.routing import needs_reference
from adamix_ext.ops.sample_plan import sample_cutmix_plan, sample_plan, sample_plan_kernel
from adamix_ext.ops.soft_labels import soft_labels_kernel

_USUAL_DTYPES = frozenset((torch.float32, torch.bfloat16, torch.float16, torch.uint8))


class MixUp(Mixer):
    """MixUp and CutMix: `x, y = mixup(x, y)`. Its other arguments are those of `Mixer`.

    Args:
        alpha: the weights are Dirichlet(alpha); 0 leaves CutMix alone.
        fold: how many samples each mix has.
        per_sample: a draw for each sample, or one for the batch.
        cutmix_alpha: above 0, CutMix with boxes of a Beta(cutmix_alpha) share of the area.
        switch_prob: the chance of CutMix, where both alphas are above 0.
        cut_axes: how many of the last axes CutMix cuts: 1 for signals, 2 for images, which is the
            default, and 3 for volumes. Or a tuple that names them: (1, 2) for (B, H, W, C).
    """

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
        cut_axes: CutAxes = None,
        roles: Roles | None = None,
        ignore_index: int = -100,
        inplace: bool = False,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__(
            num_classes,
            prob=prob,
            smoothing=smoothing,
            roles=roles,
            ignore_index=ignore_index,
            inplace=inplace,
            generator=generator,
        )
        if not (alpha >= 0 and cutmix_alpha >= 0 and alpha + cutmix_alpha > 0):
            raise ValueError(
                "adamix: alpha and cutmix_alpha must be at least 0, and one above 0, "
                f"got {alpha} and {cutmix_alpha}"
            )
        if fold < 2 or (cutmix_alpha and fold != 2):
            raise ValueError(f"adamix: fold must be at least 2, and 2 with CutMix, got {fold}")
        if not 0 <= switch_prob <= 1:
            raise ValueError(f"adamix: switch_prob must lie in [0, 1], got {switch_prob}")
        self.alpha, self.fold, self.per_sample = alpha, fold, per_sample
        self.cutmix_alpha, self.switch_prob = cutmix_alpha, switch_prob
        self.cut_axes = checked_cut_axes(cut_axes)

    @property
    def blends(self) -> bool:
        return self.alpha > 0 and (self.cutmix_alpha == 0 or self.switch_prob < 1)

    @property
    def reads_samples(self) -> bool:
        return type(self).draw is not MixUp.draw

    def forward(
        self, x: Any, y: Any = None, *, plan: Plan | None = None, partner: Any = None
    ) -> Any:
        if plan is not None or partner is not None or not self._is_usual_call(x, y):
            return super().forward(x, y, plan=plan, partner=partner)
        # A small batch is all host time, so the usual call goes straight to the kernels.
        key, prob = self.key_and_prob(x.device)
        boxes = None
        if self.cutmix_alpha:
            plan = self._draw(x, key, prob)
            index, weights, boxes = plan.index, plan.weights, plan.boxes
        else:
            index, weights = sample_plan_kernel(
                x.shape[0], self.fold, self.alpha, key, self.per_sample, 1.0, prob
            )
        soft = soft_labels_kernel(
            y, index, weights, None, self.num_classes, self.smoothing, self.ignore_index
        )
        if not self.inplace:
            if boxes is None:
                return mix_kernel(x, index, weights), soft
            return cutmix_kernel(x, index, weights, boxes), soft
        if boxes is None:
            mix_into_kernel(x, index, weights, x)
        else:
            cutmix_into_kernel(x, index, weights, boxes, x)
        increment_version(x)
        return x, soft

    def _is_usual_call(self, x: Any, y: Any) -> bool:
        """A plain batch that needs no gradient, and a class index for each of its samples."""
        if type(x) is not Tensor or type(y) is not Tensor or is_dynamo_compiling():
            return False
        shape = x.shape
        return (
            y.dtype is torch.int64
            and x.dtype in _USUAL_DTYPES
            and len(shape) > 1
            and shape[0] > 1
            and y.shape == (shape[0],)
            and (y.is_cpu if x.is_cpu else x.device == y.device)
            and type(self.num_classes) is int
            and type(self).draw is MixUp.draw
            and type(self.cut_axes) is not tuple
            and not (self.roles or x.requires_grad or needs_reference(x))
            and self._is_training()
        )

    def draw(self, x: Tensor, y: Any, key: Tensor) -> Plan:
        return self._draw(x, key, None)

    def draw_with_prob(self, x: Tensor, y: Any, key: Tensor, prob: Tensor) -> Plan:
        if type(self).draw is not MixUp.draw:
            return super().draw_with_prob(x, y, key, prob)
        return self._draw(x, key, prob)  # the kernel tosses the coins too

    def _draw(self, x: Tensor, key: Tensor, prob: Tensor | None) -> Plan:
        shape, per_sample = x.shape, self.per_sample
        if not self.cutmix_alpha:
            index, weights = sample_plan(
                shape[0], self.fold, self.alpha, key, per_sample=per_sample, prob_scale=prob
            )
            return Plan(index, weights)
        axes = axes_to_cut(shape, self.cut_axes)
        size = sides(x, axes)
        depth, height, width = (1, 1, *size)[-3:]
        index, weights, boxes = sample_cutmix_plan(
            shape[0],
            height,
            width,
            self.cutmix_alpha,
            key,
            per_sample=per_sample,
            mixup_alpha=self.alpha or 1.0,
            cutmix_prob=self.switch_prob if self.alpha else 1.0,
            depth=depth,
            cut_axes=len(axes),
            prob_scale=prob,
        )
        are_last = axes[0] + len(axes) == len(shape)
        return Plan(index, weights, boxes, size, None if are_last else axes, len(shape))

    def extra_repr(self) -> str:
        names = "num_classes", "alpha", "fold", "cutmix_alpha"
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)
