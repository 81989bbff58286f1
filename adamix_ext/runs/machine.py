"""The device that a run uses, and the terminal that it talks to."""

import os

import torch
from rich.console import Console
from rich.progress import Progress

from adamix_ext.errors import UserError


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, number = name.partition(":")
    if name == "cpu":
        return torch.device("cpu")
    number = number or os.environ.get("LOCAL_RANK", "0")
    if kind != "cuda" or not number.isdigit() or int(number) >= torch.cuda.device_count():
        raise UserError(
            f"device must be cpu or one of the {torch.cuda.device_count()} GPUs here, got {name!r}"
        )
    return torch.device("cuda", int(number))


def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def new_console(quiet: bool = False) -> Console:
    """For stderr. It takes users' names as plain text, and leaves the wrapping to the terminal."""
    plain = {"markup": False, "emoji": False, "highlight": False, "soft_wrap": True}
    return Console(stderr=True, quiet=quiet, **plain)  # type: ignore[arg-type]


def progress_bars(console: Console) -> Progress:
    return Progress(console=console, transient=True, disable=not console.is_terminal)
