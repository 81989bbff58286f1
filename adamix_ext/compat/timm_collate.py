"""timm's FastCollateMixup. `adamix_ext.compat.timm` imports it on request, as it needs timm."""

from collections.abc import Sequence
from typing import Any

import timm.data
import torch
from torch import Tensor
from torch.utils.data import default_collate

from adamix_ext.compat.errors import FailedAssertion
from adamix_ext.compat.timm import Mixup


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
        # In a worker, this stacks straight into the memory that the main process reads.
        images = default_collate([torch.as_tensor(sample[0]) for sample in batch])
        if images.dtype != torch.uint8:
            raise ValueError(
                f"adamix: FastCollateMixup needs uint8 images, got {images.dtype}. Create the loader "
                "with use_prefetcher=True, or call Mixup on its batches"
            )
        images, target = super().__call__(images, default_collate([sample[1] for sample in batch]))
        return images[:kept], target[:kept]
