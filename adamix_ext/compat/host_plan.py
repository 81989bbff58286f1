from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from adamix_ext.backends import has_kernels
from adamix_ext.compat.errors import BadLabel
from adamix_ext.nn import Plan
from adamix_ext.nn.mixing import mix_targets
from adamix_ext.reference.mix import gather


def two_row_plan(
    partners: np.ndarray,
    own: float | np.ndarray,
    device: torch.device,
    boxes: ArrayLike | None = None,
    shape: Sequence[int] = (),
) -> Plan:
    """The plan of draws made on the host. `own` (λ) and `boxes` broadcast over the rows."""

    rows = len(partners)
    index, weights = np.empty((rows, 2), np.int64), np.empty((rows, 2), np.float32)
    index[:, 0], index[:, 1] = np.arange(rows), partners
    if rows == 1:
        own = 1.0
    weights[:, 0], weights[:, 1] = own, 1 - own
    parts = [torch.from_numpy(index), torch.from_numpy(weights)]
    if boxes is not None:
        corners = np.empty((rows, 4), np.int32)
        corners[:] = boxes
        parts.append(torch.from_numpy(corners))
    if device.type != "cpu":
        parts = [part.to(device, non_blocking=True) for part in parts]
    if boxes is None:
        return Plan(parts[0], parts[1])
    return Plan(parts[0], parts[1], parts[2], (shape[-2], shape[-1]))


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
        if classes is not None and labels.ndim == 1 and not labels.is_floating_point():
            return plan.soft_labels(labels, classes, smoothing)
        return mix_targets(plan, labels, classes, smoothing)
    except ValueError as error:
        raise BadLabel(*error.args) from None
