"""What a saved result says of where it was measured."""

import os
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import torch

from adamix_ext import binaries

RESULTS = Path(os.environ.get("ADAMIX_RESULTS", Path(__file__).parent / "results"))
# With these, glibc reuses memory for every contender, so none pays for page faults.
LIKE_FOR_LIKE = {"MALLOC_TRIM_THRESHOLD_": "8000000000", "MALLOC_MMAP_MAX_": "0"}


def describe_machine(device: str) -> dict[str, str]:
    threads = torch.get_num_threads()
    cpu = f"{torch.cpu.get_capabilities()['cpu_name']}, {binaries.INSTRUCTION_SET}"
    hardware = f"{cpu}, {threads} thread{'s' * (threads > 1)}"
    names = "torch", "timm", "torchvision", "kornia", "albumentations"
    return {"hardware": hardware if device == "cpu" else torch.cuda.get_device_name()} | {
        name: version(name) for name in names if find_spec(name)
    }


def setting(device: str) -> str:
    """Names the results of this process's device, kernels, threads and allocator."""
    if device != "cpu":
        return device
    allocator = "like-for-like" if LIKE_FOR_LIKE.items() <= os.environ.items() else "default"
    return f"cpu-{binaries.INSTRUCTION_SET}-{torch.get_num_threads()}-{allocator}"
