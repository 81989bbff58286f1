"""CutMix plans for a batch, and the choice between cutting and blending it."""

from typing import Any

import torch
from torch import Tensor

from adamix_ext import sample_cutmix_plan
from adamix_ext.nn.plan import Plan


def check_cut_options(switch_prob: float, cut_axes: int) -> None:
    if not 0 <= switch_prob <= 1:
        raise ValueError(f"adamix: switch_prob must lie in [0, 1], got {switch_prob}")
    if cut_axes not in (1, 2, 3):
        raise ValueError(f"adamix: cut_axes must be 1, 2 or 3, got {cut_axes}")


def sample_cuts(x: Tensor, cut_axes: int, alpha: float, key: Tensor, **options: Any) -> Plan:
    """For the last axes of `x`. The options are those of `sample_cutmix_plan`."""
    size = tuple(x.shape[-cut_axes:])
    if x.dim() <= cut_axes or all(extent == 1 for extent in size):
        raise ValueError(
            f"adamix: CutMix needs x of shape (B, ...) with {cut_axes} more axes to cut, "
            f"got {tuple(x.shape)}. For signals (B, T), set cut_axes=1"
        )
    depth, height, width = (1, 1, *size)[-3:]
    parts = sample_cutmix_plan(
        x.size(0), height, width, alpha, key, depth=depth, cut_axes=cut_axes, **options
    )
    return Plan(*parts, size)


def cut_or_blend(chance: float, cut: Plan, blend: Plan) -> tuple[Plan, Tensor]:
    """One of two plans of fold 2, and whether it is `cut`.

    The coin is tossed on the device, so that one graph serves both outcomes.
    """
    assert cut.boxes is not None
    is_cut = torch.rand((), device=cut.index.device) < chance
    index, weights = (torch.where(is_cut, *pair) for pair in zip(cut[:2], blend[:2], strict=True))
    return Plan(index, weights, cut.boxes * is_cut, cut.size), is_cut
