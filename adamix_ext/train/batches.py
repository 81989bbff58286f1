"""Batches of one split: from the device where it fits there, else through a DataLoader."""

import os
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from adamix_ext.data.dataset import Samples, Split
from adamix_ext.data.images import ImageFiles
from adamix_ext.data.preprocessing import Preprocessing
from adamix_ext.errors import UserError
from adamix_ext.train.config import Config


class _Reader(Dataset[tuple[Tensor, Tensor] | UserError]):
    def __init__(self, samples: Samples) -> None:
        self.samples = samples

    def __getitem__(self, rows: Tensor) -> tuple[Tensor, Tensor] | UserError:
        try:
            return rows, self.samples[rows]
        except UserError as error:
            return error  # raised in a worker, it would arrive wrapped in a traceback


class Batches:
    def __init__(
        self, split: Split, preprocessing: Preprocessing, config: Config, augmented: bool
    ) -> None:
        x, self.device, self.workers = split.x, preprocessing.mean.device, config.workers
        self.y, self.preprocessing = split.y.to(self.device), preprocessing
        self.pad, self.flip = (config.pad, config.flip) if augmented else (0, False)
        self.resident: Tensor | None = None
        if isinstance(x, ImageFiles):
            if augmented and config.fit == "random":
                x, self.pad = replace(x, random_crop=True), 0
        elif self.device.type == "cpu" or x.nbytes <= config.resident_gb * 2**30:
            self.resident = x.to(self.device)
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
            num_workers=min(self.workers, os.cpu_count() or 1),
            pin_memory=self.device.type == "cuda",
        )
        for batch in loader:
            if isinstance(batch, UserError):
                raise batch
            yield tuple(part.to(self.device, non_blocking=True) for part in batch)

    def prepare(self, rows: Tensor, loaded: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Inputs and labels. This is the part that a CUDA graph captures."""
        samples, chosen = self.resident, rows
        if loaded is not None:
            samples, chosen = loaded, torch.arange(len(rows), device=self.device)
        return self.preprocessing(samples, chosen, self.pad, self.flip), self.y[rows]
