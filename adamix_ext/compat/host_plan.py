from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from adamix_ext.backends import has_kernels
from adamix_ext.compat.errors import BadLabel
from adamix_ext.nn import Plan
from adamix_ext.reference.mix import gather


def two_row_plan(
    partners: np.ndarray,
    own: ArrayLike,
    device: torch.device,
    boxes: ArrayLike | None = None,
    shape: Sequence[int] = (),
) -> Plan:
    """The plan of draws made on the host. `own` (λ) and `boxes` broadcast over the rows."""

    def send(values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(device, non_blocking=True)

    rows = len(partners)
    index, weights = np.empty((rows, 2), np.int64), np.empty((rows, 2), np.float32)
    index[:, 0], index[:, 1] = np.arange(rows), partners
    weights[:, 0], weights[:, 1] = own, np.subtract(1, own)
    if rows == 1:
        weights[0] = 1, 0
    if boxes is None:
        return Plan(send(index), send(weights))
    corners = np.empty((rows, 4), np.int32)
    corners[:] = boxes
    return Plan(send(index), send(weights), send(corners), (shape[-2], shape[-1]))


def suits_plain_ops(x: Tensor) -> bool:
    """With no kernels, one draw that the host knows is quicker in plain ops than by a plan."""
    return not has_kernels(x.device) and x.is_floating_point() and len(x) > 1


def mix_by_one_draw(
    x: Tensor, partners: np.ndarray, own: float, box: Sequence[int] | None, inplace: bool = False
) -> Tensor:
    rows = torch.from_numpy(partners).to(x.device, non_blocking=True)
    if box is None:
        others = gather(x, rows)
        return (x.mul_(own) if inplace else x * own).add_(others, alpha=1 - own)
    top, left, bottom, right = box
    patch = x[..., top:bottom, left:right][rows]
    out = x if inplace else x.clone()
    out[..., top:bottom, left:right] = patch
    return out


def mixed_labels(plan: Plan, labels: Tensor, classes: int | None, smoothing: float = 0.0) -> Tensor:
    """Both originals raise a RuntimeError for a label that is out of range."""
    try:
        return plan.targets(labels, classes, smoothing)
    except ValueError as error:
        raise BadLabel(*error.args) from None
