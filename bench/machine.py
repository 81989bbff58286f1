"""What a saved result says of where it was measured."""

from importlib.metadata import version
from pathlib import Path

import torch

from adamix_ext import binaries

RESULTS = Path(__file__).parent / "results"


def describe_machine(device: str) -> dict[str, str]:
    threads = torch.get_num_threads()
    cpu = f"{torch.cpu.get_capabilities()['cpu_name']}, {binaries.INSTRUCTION_SET}"
    hardware = f"{cpu}, {threads} thread{'s' * (threads > 1)}"
    return {
        "hardware": hardware if device == "cpu" else torch.cuda.get_device_name(),
        "torch": version("torch"),
    }
