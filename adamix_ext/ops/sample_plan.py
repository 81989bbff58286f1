from typing import Any

import torch
from torch import Tensor

from adamix_ext import reference
from adamix_ext.keys import new_key, with_stand_in
from adamix_ext.ops import routing


@routing.public_op(
    "sample_plan(SymInt n, int fold, float alpha, Tensor? key=None, *, bool per_sample=True, "
    "float prob=1.0, Tensor? prob_scale=None) -> (Tensor, Tensor)"
)
def sample_plan(
    n: int,
    fold: int,
    alpha: float,
    key: Tensor | None = None,
    *,
    per_sample: bool = True,
    prob: float = 1.0,
    prob_scale: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """A MixUp plan for `n` rows: int64 `index` and float32 `weights`, both (n, fold).

    Column 0 is each row itself and every other column is a permutation, with no row twice in a mix
    where n >= fold. The weights are Dirichlet(alpha), which is Beta(alpha, alpha) for fold 2.
    An alpha of math.inf makes them even.

    Args:
        key: one int64, whose device the plan takes; drawn on the default device if None.
        per_sample: whether each row has weights of its own, or all share one draw.
        prob: the chance that a draw mixes at all; otherwise its weights are (1, 0, ...).
        prob_scale: a tensor of no dimensions that multiplies `prob`. The kernel reads it, so it can
            change under torch.compile and in a CUDA graph.
    """
    key = with_stand_in(new_key(), None) if key is None else key
    if not routing.needs_reference(key):
        return sample_plan_kernel(n, fold, alpha, key, per_sample, prob, prob_scale)
    return reference.sample_plan(
        n, fold, alpha, key, per_sample=per_sample, prob=prob, prob_scale=prob_scale
    )


@routing.public_op(
    "sample_cutmix_plan(SymInt n, SymInt height, SymInt width, float alpha, Tensor? key=None, *, "
    "bool per_sample=True, float prob=1.0, float mixup_alpha=1.0, float cutmix_prob=1.0, "
    "SymInt depth=1, int cut_axes=2, Tensor? prob_scale=None) -> (Tensor, Tensor, Tensor)"
)
def sample_cutmix_plan(
    n: int,
    height: int,
    width: int,
    alpha: float,
    key: Tensor | None = None,
    *,
    per_sample: bool = True,
    prob: float = 1.0,
    mixup_alpha: float = 1.0,
    cutmix_prob: float = 1.0,
    depth: int = 1,
    cut_axes: int = 2,
    prob_scale: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """A fold-2 `sample_plan` with int32 `boxes` (n, 2 · cut_axes), for `cutmix`.

    A box has a Beta(alpha, alpha) share of the area and a uniform centre, and is clipped to the
    image. It spans an axis of length 1 whole. Its row's weights are the shares that remain.

    Args:
        cutmix_prob: the chance that a draw gets a box; otherwise it is MixUp with `mixup_alpha`.
        cut_axes: how many of (depth, height, width) are cut, from the last. The others must be 1.
    """
    key = with_stand_in(new_key(), None) if key is None else key
    if not routing.needs_reference(key):
        chances = per_sample, prob, mixup_alpha, cutmix_prob
        return _cutmix_plan(n, height, width, alpha, key, *chances, depth, cut_axes, prob_scale)
    options: Any = {"per_sample": per_sample, "prob": prob, "prob_scale": prob_scale}
    options |= {"mixup_alpha": mixup_alpha, "cutmix_prob": cutmix_prob}
    return reference.sample_cutmix_plan(
        n, height, width, alpha, key, depth=depth, cut_axes=cut_axes, **options
    )


def _fake_plan(n: int, fold: int, alpha: float, key: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return key.new_empty(n, fold), key.new_empty(n, fold, dtype=torch.float32)


def _fake_cutmix_plan(
    n: int, height: int, width: int, alpha: float, key: Tensor, *options: Any
) -> tuple[Tensor, ...]:
    *_, cut_axes, _prob_scale = options
    return *_fake_plan(n, 2, alpha, key), key.new_empty(n, 2 * cut_axes, dtype=torch.int32)


sample_plan_kernel = routing.kernel("_sample_plan", _fake_plan)
_cutmix_plan = routing.kernel("_sample_cutmix_plan", _fake_cutmix_plan)
