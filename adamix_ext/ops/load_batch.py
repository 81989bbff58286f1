from typing import Any

import torch
from torch import Tensor

from adamix_ext import reference
from adamix_ext.keys import new_key
from adamix_ext.layout import empty_rows
from adamix_ext.ops import routing
from adamix_ext.tracing import needs_grad


@routing.public_op(
    "load_batch(Tensor images, Tensor rows, Tensor mean, Tensor std, Tensor? key=None, int pad=0, "
    "bool flip=False, ScalarType? dtype=None) -> Tensor"
)
def load_batch(
    images: Tensor,
    rows: Tensor,
    mean: Tensor,
    std: Tensor,
    key: Tensor | None = None,
    pad: int = 0,
    flip: bool = False,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """Gathers, pads, crops, flips and normalises images into a channels-last (B, C, H, W) batch.

    An image's crop and flip depend on the key and its row alone, not on the batch that it is in.

    Args:
        images: (N, H, W, C) uint8.
        rows: (B,) the images to take.
        mean, std: (C,) in grey levels.
        key: one int64 on the images' device; drawn from the default generator if None and needed.
        pad: black pixels added on each side, before a random crop back to (H, W).
        flip: whether to mirror half of the images.
        dtype: float32 (the default), float16 or bfloat16.
    """
    if routing.needs_reference(images) or needs_grad(mean, std):
        return reference.load_batch(images, rows, mean, std, key, pad, flip, dtype)
    if not (pad or flip):
        key = None
    elif key is None:
        key = new_key(images.device)
    return _forward(images, rows, mean, std, key, pad, flip, dtype or torch.float32)


def _fake_forward(images: Tensor, rows: Tensor, *options: Any) -> Tensor:
    *_, dtype = options
    return empty_rows(images.permute(0, 3, 1, 2).to(dtype), rows.size(0), channels_last=True)


_forward = routing.kernel("_load_batch", _fake_forward)
