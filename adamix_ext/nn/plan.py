from typing import NamedTuple

import torch
from torch import Tensor

from adamix_ext import cutmix, mix, soft_labels
from adamix_ext.nn.nested import expect_rows


class Plan(NamedTuple):
    """One draw of a mix, which any number of inputs, targets and losses can share."""

    index: Tensor  # type: ignore[assignment]  # (B, k); hides tuple.index
    weights: Tensor  # (B, k)
    boxes: Tensor | None = None  # (B, 4), for CutMix
    size: tuple[int, int] | None = None  # the (H, W) that the boxes lie in

    @classmethod
    def identity(cls, rows: int, device: torch.device) -> "Plan":
        index = torch.arange(rows, device=device).unsqueeze(1)
        return cls(index, torch.ones(rows, 1, device=device, dtype=torch.float32))

    def apply(self, x: Tensor, inplace: bool = False) -> Tensor:
        """Mixes `x`: by the boxes where its last two axes have their size, else by the weights."""
        expect_rows(x, self.index.size(0))
        out = x if inplace else None
        if self.boxes is not None and x.dim() >= 3 and x.shape[-2:] == self.size:
            return cutmix(x, self.index, self.weights, self.boxes, out=out)
        return mix(x, self.index, self.weights, out=out)

    def targets(
        self,
        y: Tensor,
        num_classes: int | None = None,
        smoothing: float = 0.0,
        ignore_index: int = -100,
    ) -> Tensor:
        """Mixes class indices (B,), masks (B, H, W), one-hot or multi-hot rows, or real numbers."""
        expect_rows(y, self.index.size(0))
        if y.is_floating_point() or (y.dim() == 2 and num_classes in (None, y.size(1))):
            mixed = self.apply(y if y.is_floating_point() else y.float())
            if smoothing and y.dim() > 1 and y.size(1) == num_classes:
                return mixed * (1 - smoothing) + smoothing / y.size(1)
            return mixed
        if num_classes is None:
            raise ValueError(
                f"adamix: targets of {y.dtype} and shape {tuple(y.shape)} are class indices, which "
                "need num_classes. Give real-valued targets a floating dtype"
            )
        if y.dim() == 2 and y.size(1) != 1:
            raise ValueError(
                f"adamix: one-hot targets must have {num_classes} columns, "
                f"got shape {tuple(y.shape)}"
            )
        labels = y.flatten() if y.dtype in (torch.int64, torch.int32) else y.flatten().long()
        options = num_classes, smoothing, ignore_index
        if y.dim() <= 2:
            return soft_labels(labels, self.index, self.weights, *options)
        unmixed = Plan.identity(labels.size(0), y.device)
        pixels = soft_labels(labels, unmixed.index, unmixed.weights, *options)
        return self.apply(pixels.unflatten(0, y.shape).movedim(-1, 1))
