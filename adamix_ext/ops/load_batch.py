from typing import Any

import torch
from torch import Tensor

from adamix_ext import reference
from adamix_ext.keys import new_key
from adamix_ext.layout import empty_scores
from adamix_ext.ops import routing
from adamix_ext.reference.load_batch import default_dtype
from adamix_ext.tracing import needs_grad


@routing.public_op(
    "load_batch(Tensor images, Tensor? rows, Tensor mean, Tensor std, Tensor? key=None, int pad=0, "
    "bool flip=False, ScalarType? dtype=None, *, Tensor? index=None, Tensor? weights=None, "
    "Tensor? boxes=None, float erase=0.0, float? erase_value=None, float noise_std=0.0, "
    "bool channels_last=True) -> Tensor"
)
def load_batch(
    images: Tensor,
    rows: Tensor | None,
    mean: Tensor,
    std: Tensor,
    key: Tensor | None = None,
    pad: int = 0,
    flip: bool = False,
    dtype: torch.dtype | None = None,
    *,
    index: Tensor | None = None,
    weights: Tensor | None = None,
    boxes: Tensor | None = None,
    erase: float = 0.0,
    erase_value: float | None = None,
    noise_std: float = 0.0,
    channels_last: bool = True,
) -> Tensor:
    """Makes a model's input (B, C, H, W) from stored images, in one pass.

    It gathers, shifts and flips each source, mixes, normalises, erases, and adds noise. An image's
    shift and flip depend on the key and its place in `images` alone, not on its batch.

    Args:
        images: (N, H, W, C) uint8 or floating. A permuted view of (N, C, H, W) is read as it lies.
        rows: the images to take, or None for all.
        mean, std: (C,) in the units of the images, so grey levels for uint8.
        key: one int64 on the images' device; drawn from the default generator if None and needed.
        pad: black pixels added on each side, before a random crop back to (H, W).
        flip: whether to mirror half of the images.
        dtype: by default float32 for uint8, and else that of the images.
        index, weights, boxes: a plan over the images that are taken, as in `mix` and `cutmix`.
        erase: the chance that a row loses a box, of 2% to a third of its area.
        erase_value: what fills that box; by default unit Gaussian noise.
        noise_std: of Gaussian noise that is added last.
        channels_last: the result's memory format; otherwise it is contiguous.
    """
    if (
        routing.needs_reference(images)
        or images.dtype is torch.float64
        or dtype is torch.float64
        or needs_grad(images, mean, std, weights)
    ):
        options: Any = {"erase": erase, "erase_value": erase_value, "noise_std": noise_std}
        options |= {"index": index, "weights": weights, "boxes": boxes}
        return reference.load_batch(
            images, rows, mean, std, key, pad, flip, dtype, channels_last=channels_last, **options
        )
    if not (pad or flip or erase or noise_std):
        key = None
    elif key is None:
        key = new_key(images.device)
    steps = index, weights, boxes, erase, erase_value, noise_std, channels_last
    return _forward(images, rows, mean, std, key, pad, flip, dtype or default_dtype(images), *steps)


def _fake_forward(
    images: Tensor,
    rows: Tensor | None,
    mean: Tensor,
    std: Tensor,
    key: Tensor | None,
    pad: int,
    flip: bool,
    dtype: torch.dtype,
    index: Tensor | None,
    weights: Tensor | None,
    boxes: Tensor | None,
    erase: float,
    erase_value: float | None,
    noise_std: float,
    channels_last: bool,
) -> Tensor:
    count = next(tensor.size(0) for tensor in (index, rows, images) if tensor is not None)
    _, height, width, channels = images.shape
    like = images.new_empty(0, dtype=dtype)
    return empty_scores(like, (count, channels, height, width), channels_last)


_forward = routing.kernel("_load_batch", _fake_forward)
