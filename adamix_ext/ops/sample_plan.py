import math
from typing import Any

import torch
from torch import Tensor

from adamix_ext import reference
from adamix_ext.ops import checks, routing
from adamix_ext.ops.keys import new_key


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

    Args:
        key: one int64, whose device the plan takes; drawn on the default device if None.
        per_sample: whether each row has weights of its own, or all share one draw.
        prob: the chance that a draw mixes at all; otherwise its weights are (1, 0, ...).
        prob_scale: a tensor of no dimensions that multiplies `prob`. The kernel reads it, so it can
            change under torch.compile and in a CUDA graph.
    """
    key = new_key() if key is None else key
    if not routing.needs_reference(key):
        return _plan(n, fold, alpha, key, per_sample, prob, prob_scale)
    _check_draw(n, alpha, key, prob, prob_scale)
    checks.expect_between("fold", fold, 1, 2**31 - 1, "[1, 2^31)")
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
    key = new_key() if key is None else key
    if not routing.needs_reference(key):
        chances = per_sample, prob, mixup_alpha, cutmix_prob
        return _cutmix_plan(n, height, width, alpha, key, *chances, depth, cut_axes, prob_scale)
    _check_draw(n, alpha, key, prob, prob_scale)
    _check_concentration("mixup_alpha", mixup_alpha)
    checks.expect_between("cutmix_prob", cutmix_prob, 0, 1)
    _check_sizes((depth, height, width), cut_axes)
    options: Any = {"per_sample": per_sample, "prob": prob, "prob_scale": prob_scale}
    options |= {"mixup_alpha": mixup_alpha, "cutmix_prob": cutmix_prob}
    return reference.sample_cutmix_plan(
        n, height, width, alpha, key, depth=depth, cut_axes=cut_axes, **options
    )


def _check_concentration(name: str, alpha: float) -> None:
    if not 0 < alpha < math.inf:
        checks.fail(f"{name} must be finite and above 0, got {alpha}")


def _check_draw(n: int, alpha: float, key: Tensor, prob: float, prob_scale: Tensor | None) -> None:
    checks.expect_between("n", n, 0, 2**31 - 1, "[0, 2^31)")
    checks.expect_between("prob", prob, 0, 1)
    _check_concentration("alpha", alpha)
    checks.expect_key(key)
    if prob_scale is not None:
        checks.expect_dtype("prob_scale", prob_scale, checks.FLOATING)
        checks.expect_shape("prob_scale", prob_scale, ())
        checks.expect_one_device({"key": key, "prob_scale": prob_scale}.items())


def _check_sizes(sizes: tuple[int, int, int], cut_axes: int) -> None:
    if not all(1 <= size <= 2**23 for size in sizes):
        checks.fail(f"depth, height and width must lie in [1, 2^23], got {sizes}")
    if cut_axes not in (1, 2, 3):
        checks.fail(f"cut_axes must be 1, 2 or 3, got {cut_axes}")
    if any(size != 1 for size in sizes[:-cut_axes]):
        checks.fail(
            "a depth above 1 needs cut_axes=3, and a height above 1 at least 2, "
            f"got cut_axes={cut_axes} for {sizes}"
        )


def _fake_plan(n: int, fold: int, alpha: float, key: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return key.new_empty(n, fold), key.new_empty(n, fold, dtype=torch.float32)


def _fake_cutmix_plan(
    n: int, height: int, width: int, alpha: float, key: Tensor, *options: Any
) -> tuple[Tensor, ...]:
    *_, cut_axes, _prob_scale = options
    return *_fake_plan(n, 2, alpha, key), key.new_empty(n, 2 * cut_axes, dtype=torch.int32)


_plan = routing.kernel("_sample_plan", _fake_plan)
_cutmix_plan = routing.kernel("_sample_cutmix_plan", _fake_cutmix_plan)
