"""From raw samples to a model's input. Training and prediction share this one object."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from adamix_ext.data.array_form import ArrayForm
from adamix_ext.data.columns import Column
from adamix_ext.data.images import ImageFiles, ImageReading
from adamix_ext.nn import BatchAugment


class Preprocessing(nn.Module):
    """Its parts read arrays, image files or tables as samples, and it normalises those.

    Args:
        files: how the training images were read, if they came from files.
        columns: the features, if they came from a table.
        input_size: the (H, W) that the model needs, if the samples have another.
    """

    mean: Tensor  # by channel or feature
    std: Tensor

    def __init__(
        self,
        arrays: ArrayForm,
        files: ImageReading | None = None,
        columns: Sequence[Column] = (),
        input_size: Sequence[int] | None = None,
    ) -> None:
        super().__init__()
        self.arrays, self.files, self.columns, self.input_size = arrays, files, columns, input_size
        self.register_buffer("mean", torch.zeros(arrays.shape[-1]))
        self.register_buffer("std", torch.ones(arrays.shape[-1]))

    @classmethod
    def of_table(cls, columns: Sequence[Column]) -> "Preprocessing":
        return cls(ArrayForm([sum(len(column.features) for column in columns)]), columns=columns)

    @classmethod
    def from_facts(cls, facts: dict[str, Any]) -> "Preprocessing":
        files = facts["files"] and ImageReading(**facts["files"])
        columns = [Column(**column) for column in facts["columns"]]
        return cls(ArrayForm(**facts["arrays"]), files, columns, facts["input_size"])

    def facts(self) -> dict[str, Any]:
        """All but the state dict, for JSON."""
        return {
            "arrays": dataclasses.asdict(self.arrays),
            "files": self.files and dataclasses.asdict(self.files),
            "columns": [dataclasses.asdict(column) for column in self.columns],
            "input_size": self.input_size,
        }

    @property
    def input_shape(self) -> tuple[int, ...]:
        """(H, W, C) or (F,)."""
        *size, channels = self.arrays.shape
        return *(self.input_size or size), channels

    @property
    def feature_origins(self) -> list[float]:
        """What is taken from each of a table's features, before they are rounded to float32."""
        return [column.origin or 0 for column in self.columns for _ in column.features]

    def standardise_by(self, x: Tensor | ImageFiles) -> "Preprocessing":
        """By all rows of vectors, and by up to 32 million values of images."""
        if len(x.shape) > 2:
            count = min(x.shape[0], max(2**25 // math.prod(x.shape[1:]), 1))
            x = x[torch.linspace(0, x.shape[0] - 1, count, dtype=torch.float64).round().long()]
        assert isinstance(x, Tensor)
        std, self.mean = torch.std_mean(x.flatten(0, -2).float(), 0, correction=0)
        # Scaled up, a rare category would outweigh all else.
        is_category = [bool(column.categories) for column in self.columns for _ in column.features]
        self.std = std.masked_fill((std == 0) | torch.tensor(is_category or False), 1)
        return self

    def samples(self, x: Tensor) -> Tensor:
        """From raw values. A table's are a number for each feature, and NaN for an empty cell."""
        if not self.columns:
            return self.arrays.samples(x)
        fills = [c.fill * (not c.categories) for c in self.columns for _ in c.features]
        origin, fill = torch.tensor(
            [self.feature_origins, fills], dtype=torch.float64, device=x.device
        )
        offsets = self.arrays.samples(x - origin)
        return torch.where(offsets.isnan(), fill.float(), offsets)

    def augmentation(self, is_uint8: bool, **options: Any) -> BatchAugment:
        """For images (B, C, H, W) in the samples' units. The options are its own."""
        white = 255 if is_uint8 else 1
        mean, std = (values.double() / white for values in (self.mean, self.std))
        return BatchAugment(mean, std, memory_format=torch.channels_last, **options)

    def normalise(self, samples: Tensor) -> Tensor:
        """(N, H, W, C) or (N, F) as (N, C, H, W) or (N, F), in plain operators."""
        x = (samples - self.mean) / self.std
        return x if x.dim() == 2 else self.resized(x.permute(0, 3, 1, 2))

    def resized(self, x: Tensor) -> Tensor:
        return F.interpolate(x, tuple(self.input_size), mode="bilinear") if self.input_size else x
