"""The processes of a run: one, or those that torchrun started."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from adamix_ext.runs.machine import choose_device


@dataclass(frozen=True)
class World:
    device: torch.device
    rank: int = 0
    size: int = 1
    # For waits on a process that reads data or a checkpoint, which can outlast NCCL's ten minutes.
    long_timeout_group: dist.ProcessGroup | None = None

    def can_capture(self) -> bool:
        """Whether a step can be a CUDA graph."""
        return self.device.type == "cuda" and self.size == 1

    def leader_first[T](self, work: Callable[[], T]) -> T:
        """Each process does `work`, the others after the leader, so that one downloads."""
        if self.size == 1:
            return work()
        done = [work()] if self.rank == 0 else []
        dist.barrier(self.long_timeout_group)
        done = done or [work()]
        dist.barrier(self.long_timeout_group)
        return done[0]

    def sum(self, values: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(values)
        return values

    def from_leader[T](self, value: T) -> T:
        box = [value]
        if self.size > 1:
            dist.broadcast_object_list(box, group=self.long_timeout_group)
        return box[0]

    def share_buffers(self, model: nn.Module) -> None:
        """So that every process evaluates the model that the leader saves."""
        for buffer in model.buffers() if self.size > 1 else ():
            dist.broadcast(buffer, 0)

    def replicate(self, model: nn.Module) -> nn.Module:
        return nn.parallel.DistributedDataParallel(model) if self.size > 1 else model


@contextmanager
def join_world(device_name: str) -> Iterator[World]:
    device = choose_device(device_name)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield World(device)
        return
    if not (joined := dist.is_initialized()):
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    long_timeout_group: Any = dist.new_group(backend="gloo", timeout=timedelta(days=7))
    yield World(device, dist.get_rank(), dist.get_world_size(), long_timeout_group)
    # Not after a failure: it could wait for ever for the others, whom torchrun stops.
    dist.destroy_process_group(long_timeout_group if joined else None)
