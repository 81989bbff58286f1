import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from adamix_ext.layout import accumulation_type
from adamix_ext.tracing import is_capturing

Numbers = float | Sequence[float] | Tensor | None


class Normalisation:
    """A mean and a std for values from 0 to 1, as tensors in the units of each batch.

    They aren't buffers, which DDP would send at each step and `half()` would round.
    """

    def __init__(self, mean: Numbers, std: Numbers) -> None:
        self.mean, self.std = _as_list(mean, 0.0), _as_list(std, 1.0)
        self.channels = max(len(self.mean), len(self.std))  # 1 suits any number
        if {len(self.mean), len(self.std)} - {1, self.channels}:
            raise ValueError(
                f"adamix: mean and std must have one value, or one for each channel, got "
                f"{self.mean} and {self.std}"
            )
        if not (all(map(math.isfinite, self.mean)) and all(0 < s < math.inf for s in self.std)):
            raise ValueError(
                f"adamix: mean must be finite, and std finite and above 0, got {self.mean} and "
                f"{self.std}"
            )
        self._tensors: dict[Any, tuple[Tensor, Tensor]] = {}

    def tensors_for(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """For images (B, C, H, W)."""
        if torch.compiler.is_compiling() or type(images) is not Tensor:
            return self._new_tensors(images)
        signature = images.device, images.dtype, images.shape[1]
        if (known := self._tensors.get(signature)) is None:
            if is_capturing(images.device):  # its fills run only when the graph is replayed
                return self._new_tensors(images)
            with torch.inference_mode(False):
                known = self._tensors[signature] = self._new_tensors(images)
        return known

    def _new_tensors(self, images: Tensor) -> tuple[Tensor, Tensor]:
        white = 255 if images.dtype == torch.uint8 else 1
        if white > 1 and max(*self.mean, *self.std) > 1:
            raise ValueError(
                f"adamix: mean and std are for values from 0 to 1, also for uint8 images, got "
                f"{self.mean} and {self.std}. Divide grey levels by 255"
            )
        # By fills, which unlike a copy from the host wait for nothing.
        both = images.new_empty(2, images.size(1), dtype=accumulation_type(images.dtype))
        for row, values in enumerate((self.mean, self.std)):
            for channel, value in enumerate(values):
                both[row, channel if len(values) > 1 else slice(None)].fill_(value * white)
        return both[0], both[1]

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_tensors": {}}


def _as_list(numbers: Numbers, default: float) -> list[float]:
    values = default if numbers is None else numbers
    return torch.as_tensor(values, dtype=torch.float64, device="cpu").flatten().tolist()
