"""Batches of one split: from the device where it fits there, else through a DataLoader."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from adamix_ext import load_batch, new_key, reference
from adamix_ext.data.dataset import Data
from adamix_ext.data.folders import ImageFiles
from adamix_ext.errors import UserError
from adamix_ext.train.config import Config


def model_input(
    samples: Tensor, rows: Tensor, mean: Tensor, std: Tensor, pad: int = 0, flip: bool = False
) -> Tensor:
    """The chosen rows of (N, H, W, C) or (N, F), augmented and normalised."""
    if samples.dim() == 2:
        return (samples[rows] - mean) / std
    if samples.dtype == torch.uint8:
        return load_batch(samples, rows, mean, std, None, pad, flip)
    key = new_key(samples.device) if pad or flip else None
    return reference.load_batch(samples, rows, mean, std, key, pad, flip)


class _Reader(Dataset[tuple[Tensor, Tensor] | UserError]):
    def __init__(self, samples: Tensor | ImageFiles) -> None:
        self.samples = samples

    def __getitem__(self, rows: Tensor) -> tuple[Tensor, Tensor] | UserError:
        try:
            return rows, self.samples[rows]
        except UserError as error:
            return error  # raised in a worker, it would arrive wrapped in a traceback


class Batches:
    def __init__(self, data: Data, name: str, config: Config, device: torch.device) -> None:
        x, self.device, self.workers = data.splits[name].x, device, config.workers
        self.y = data.splits[name].y.to(device)
        self.mean, self.std = data.mean.to(device), data.std.to(device)
        self.pad, self.flip = (
            (config.pad or 0, bool(config.flip)) if name == "train" else (0, False)
        )
        self.resident: Tensor | None = None
        if isinstance(x, Tensor) and (
            device.type == "cpu" or x.nbytes <= config.resident_gb * 2**30
        ):
            self.resident = x.to(device)
        elif isinstance(x, ImageFiles) and name == "train":
            x, self.pad = x.cropping(), 0
        self.reader = _Reader(x)

    def __len__(self) -> int:
        return len(self.y)

    def fetch(self, rows: Tensor, size: int) -> Iterator[tuple[Tensor, ...]]:
        """The arguments of `prepare`, for each batch of `size` of `rows`."""
        if len(rows) == 0:
            return
        if self.resident is not None:
            yield from zip(rows.to(self.device).split(size))
            return
        loader = DataLoader(
            self.reader,
            batch_size=None,
            sampler=[part.clone() for part in rows.split(size)],
            num_workers=self.workers,
            pin_memory=self.device.type == "cuda",
        )
        for batch in loader:
            if isinstance(batch, UserError):
                raise batch
            yield tuple(part.to(self.device, non_blocking=True) for part in batch)

    def prepare(self, rows: Tensor, streamed: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Inputs and labels. This is the part that a CUDA graph captures."""
        samples, chosen = self.resident, rows
        if streamed is not None:
            samples, chosen = streamed, torch.arange(len(rows), device=self.device)
        assert samples is not None
        return model_input(samples, chosen, self.mean, self.std, self.pad, self.flip), self.y[rows]
