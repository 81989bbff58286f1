"""Batches of one split: from the device where it fits there, else through a DataLoader."""

import os
import zlib
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from adamix_ext.data.dataset import Split
from adamix_ext.data.images import ImageFiles
from adamix_ext.data.preprocessing import Preprocessing
from adamix_ext.data.sources import Samples
from adamix_ext.errors import UserError
from adamix_ext.nn import BatchAugment, Plan
from adamix_ext.train.config import Config
from adamix_ext.train.learners import Learner


class _Reader(Dataset[tuple[Tensor, Tensor] | UserError]):
    def __init__(self, samples: Samples) -> None:
        self.samples = samples

    def __getitem__(self, rows: Tensor) -> tuple[Tensor, Tensor] | UserError:
        try:
            # Random crops follow from the batch, and not from the worker, so that runs resume.
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(zlib.crc32(rows.numpy().data))
                return rows, self.samples[rows]
        except UserError as error:
            return error  # raised in a worker, it would arrive wrapped in a traceback


class Batches:
    """One split on `device`.

    Args:
        learner: the one that trains on it, if any. The batches are then augmented.
    """

    def __init__(
        self,
        split: Split,
        preprocessing: Preprocessing,
        config: Config,
        device: torch.device,
        learner: Learner | None = None,
    ) -> None:
        x, self.device = split.x, device
        self.y, self.preprocessing = split.y.to(device), preprocessing
        self.pad, self.flip = (0, False) if learner is None else (config.pad, config.flip)
        self.resident: Tensor | None = None
        if isinstance(x, ImageFiles):
            if learner is not None and config.fit == "random":
                x, self.pad = replace(x, random_crop=True), 0
        elif self.device.type == "cpu" or x.nbytes <= config.resident_gb * 2**30:
            self.resident = x.to(self.device)
        self.order: list[Tensor] = []  # the loader's batches, which change in each epoch
        workers = min(config.workers, os.cpu_count() or 1)
        self.loader = DataLoader(
            _Reader(x),
            batch_size=None,
            sampler=self.order,
            num_workers=workers,
            persistent_workers=workers > 0,
            pin_memory=device.type == "cuda",
            generator=torch.Generator(),
        )
        self.augment: BatchAugment | None = None
        if len(x.shape) == 4:
            # Where the model reads the images as they are made, one kernel mixes and rounds them.
            is_final = learner is not None and learner.takes_finished_inputs()
            is_final = is_final and not preprocessing.input_size
            is_rounded = is_final and config.precision == "bfloat16"
            self.augment = preprocessing.augmentation(
                isinstance(x, ImageFiles) or x.dtype == torch.uint8,
                mixer=learner.mixer if learner and is_final else None,
                flip=self.flip,
                pad=self.pad,
                dtype=torch.bfloat16 if is_rounded else torch.float32,
            )

    @property
    def plan(self) -> Plan | None:
        """By which the last batch was mixed, if it was."""
        return None if self.augment is None else self.augment.plan

    def __len__(self) -> int:
        return len(self.y)

    def fetch(self, rows: Tensor, size: int) -> Iterator[tuple[Tensor, ...]]:
        """The arguments of `prepare`, for each batch of `size` of `rows`."""
        if len(rows) == 0:
            return
        if self.resident is not None:
            yield from zip(rows.to(self.device).split(size))
            return
        self.order[:] = [part.clone() for part in rows.split(size)]
        for batch in self.loader:
            if isinstance(batch, UserError):
                raise batch
            yield tuple(part.to(self.device, non_blocking=True) for part in batch)

    def prepare(self, rows: Tensor, loaded: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Inputs and labels. This is the part that a CUDA graph captures."""
        samples, chosen = (self.resident, rows) if loaded is None else (loaded, None)
        assert samples is not None
        if self.augment is None:
            x = self.preprocessing.normalise(samples if chosen is None else samples[chosen])
        else:
            x = self.preprocessing.resized(self.augment(samples.permute(0, 3, 1, 2), rows=chosen))
        return x, self.y[rows]
