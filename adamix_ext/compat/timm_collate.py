"""timm's FastCollateMixup. `adamix_ext.compat.timm` imports it on request, as it needs timm."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import timm.data
import torch
from torch import Tensor
from torch.utils.data import default_collate, get_worker_info

from adamix_ext import backends, binaries
from adamix_ext.compat.errors import FailedAssertion
from adamix_ext.compat.timm_mixup import Mixup
from adamix_ext.private_torch import shared_bytes


class FastCollateMixup(Mixup, timm.data.FastCollateMixup):
    """Collates (uint8 image, label) samples and mixes them, as timm.data.FastCollateMixup.

    It is one of those, so timm's loader can switch it off, through the flag that its workers share.
    """

    _MODES = (*Mixup._MODES, "half")

    def __call__(self, batch: Sequence[Any], _: Any = None) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        kept = len(batch) // 2 if self.mode == "half" else len(batch)
        if self.mode == "half" and len(batch) % 2:
            raise FailedAssertion(
                f"adamix: Batch size should be even in half mode, got {len(batch)}"
            )
        images = _stack([sample[0] for sample in batch])
        images, target = super().__call__(images, default_collate([sample[1] for sample in batch]))
        return images[:kept], target[:kept]


def _stack(samples: list[Any]) -> Tensor:
    """Contiguous, as timm's. In a worker, it goes straight into shared memory."""
    images = [sample.numpy() if isinstance(sample, Tensor) else sample for sample in samples]
    shape = len(images), *images[0].shape
    if get_worker_info():
        stacked = shared_bytes(math.prod(shape)).view(shape)
    else:
        stacked = torch.empty(shape, dtype=torch.uint8)
    has_kernels = backends.has_kernels(stacked.device)
    for image, place in zip(images, stacked.numpy(), strict=True):
        if image.dtype != np.uint8:
            raise ValueError(
                f"adamix: FastCollateMixup needs uint8 images, got {image.dtype}. Create the "
                "loader with use_prefetcher=True, or call Mixup on its batches"
            )
        if image.shape != place.shape:
            raise RuntimeError(
                f"adamix: the images must have one size, got {shape[1:]} and {image.shape}"
            )
        # As timm's transforms leave a picture: PIL's pixels, viewed with the channels first.
        is_rgb = image.ndim == 3 and len(image) == 3
        if has_kernels and is_rgb and image.strides == (1, 3 * image.shape[2], 3):
            binaries.split_colours(image.transpose(1, 2, 0), place)
        else:
            place[...] = image
    return stacked
