"""From raw samples to a model's input. Training and prediction share this one object."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from adamix_ext.data.array_form import ArrayForm
from adamix_ext.data.images import ImageFiles, ImageReading
from adamix_ext.data.schema import Column
from adamix_ext.errors import counted
from adamix_ext.nn import BatchAugment


class Preprocessing(nn.Module):
    """Its parts read arrays, image files or tables as samples, and it normalises those.

    Args:
        files: how the training images were read, if they came from files.
        columns: the features, if they came from a table.
        id_column: the name of that table's identifier, if it has one.
        input_size: the (H, W) that the model needs, if the samples have another.
    """

    mean: Tensor  # by channel or feature
    std: Tensor

    def __init__(
        self,
        arrays: ArrayForm,
        files: ImageReading | None = None,
        columns: Sequence[Column] = (),
        id_column: str | None = None,
        input_size: Sequence[int] | None = None,
    ) -> None:
        super().__init__()
        self.arrays, self.files, self.columns = arrays, files, columns
        self.id_column, self.input_size = id_column, input_size
        self.register_buffer("mean", torch.zeros(arrays.shape[-1]))
        self.register_buffer("std", torch.ones(arrays.shape[-1]))

    @classmethod
    def from_metadata(cls, stored: dict[str, Any]) -> "Preprocessing":
        files = stored["files"] and ImageReading(**stored["files"])
        columns = [Column(**column) for column in stored["columns"]]
        arrays = ArrayForm(**stored["arrays"])
        return cls(arrays, files, columns, stored["id_column"], stored["input_size"])

    def metadata(self) -> dict[str, Any]:
        """All but the state dict, for JSON."""
        return {
            "arrays": vars(self.arrays),
            "files": self.files and vars(self.files),
            "columns": [vars(column) for column in self.columns],
            "id_column": self.id_column,
            "input_size": self.input_size,
        }

    def describe(self) -> str:
        *size, last = self.arrays.shape
        if self.columns:
            return f"{counted(last, 'feature')} from {counted(len(self.columns), 'column')}"
        if not size:
            return counted(last, "feature")
        how = (self.files or self.arrays).describe()
        return f"an image {size[0]} high and {size[1]} wide, of {counted(last, 'channel')}; {how}"

    @property
    def input_shape(self) -> tuple[int, ...]:
        """(H, W, C) or (F,)."""
        *size, channels = self.arrays.shape
        return *(self.input_size or size), channels

    @property
    def origins(self) -> Tensor:
        """What is taken from each feature of vectors, before they are rounded to float32."""
        of_columns = [column.origin or 0 for column in self.columns for _ in column.features]
        return torch.tensor(of_columns or self.arrays.origin or [0], dtype=torch.float64)

    def standardise_by(self, x: Tensor | ImageFiles) -> None:
        """By all rows of vectors, and by up to 32 million values of images."""
        if len(x.shape) > 2:
            count = min(x.shape[0], max(2**25 // math.prod(x.shape[1:]), 1))
            x = x[torch.linspace(0, x.shape[0] - 1, count, dtype=torch.float64).round().long()]
        assert isinstance(x, Tensor)
        std, self.mean = torch.std_mean(x.flatten(0, -2).float(), 0, correction=0)
        # Scaled up, a rare category would outweigh all else, and so would mere rounding.
        is_category = [bool(column.categories) for column in self.columns for _ in column.features]
        is_constant = std <= 1e-15 * self.origins.abs()
        self.std = std.masked_fill(is_constant | torch.tensor(is_category or False), 1)

    def samples(self, x: Tensor) -> Tensor:
        """From raw values. A table's are a number for each feature, and NaN for an empty cell."""
        if not self.columns:
            return self.arrays.samples(x)
        fills = [0 if c.categories else c.fill for c in self.columns for _ in c.features]
        offsets = self.arrays.samples(x - self.origins.to(x.device))
        return torch.where(offsets.isnan(), torch.tensor(fills, device=x.device).float(), offsets)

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
