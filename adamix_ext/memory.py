"""Refuses work that can't fit in memory, before it starts."""

import os
from pathlib import Path

import torch

from adamix_ext.errors import UserError

CPU = torch.device("cpu")
_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"
# The rest is for the system, the libraries, and what the allocator can't reuse.
_USABLE = {"cpu": 0.75, "cuda": 0.95}


def capacity(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    limits = [path.read_text().strip() for path in map(Path, _CONTAINER_LIMITS) if path.exists()]
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([physical, *(int(limit) for limit in limits if limit.isdigit())])


def expect_room(needed: float, what: str, remedy: str, device: torch.device = CPU) -> None:
    usable = capacity(device) * _USABLE[device.type]
    if needed > usable:
        raise UserError(
            f"{what} would need about {needed / 1e9:,.1f} GB of memory on {device}, which has "
            f"{usable / 1e9:,.1f} GB to spare. {remedy}"
        )
