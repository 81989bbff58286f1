"""What serves each device: the kernels, or the reference in plain PyTorch."""

import hashlib
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from adamix_ext import binaries, private_torch

NAMES = "auto", "kernels", "reference"

_choice = "auto"
_has_kernels: dict[torch.device, bool] = {}
_warned_of: set[str] = set()
_cache_tag = ""


class SlowBackendWarning(UserWarning):
    """A device has no kernels, so the reference serves it."""


@contextmanager
def use(name: str) -> Iterator[None]:
    """Chooses the back end for a block, in every thread. Compiled code keeps the one it had.

    Args:
        name: "auto" takes the kernels where they run, and else the reference, with a warning.
            "kernels" raises there. "reference" serves every device.
    """
    before = _choice
    _choose(name, "the back end")
    try:
        yield
    finally:
        _choose(before, "the back end")


def has_kernels(device: torch.device) -> bool:
    if (known := _has_kernels.get(device)) is None:
        known = _has_kernels[device] = _decide(device)
        if not known:
            _tag_compile_cache()
    return known


def describe(device: torch.device) -> str:
    if _choice == "reference":
        return "the reference, by choice"
    obstacle = binaries.obstacle(device)
    return f"the reference, since {obstacle}" if obstacle else "the kernels"


def devices() -> list[torch.device]:
    found = [torch.device("cpu")]
    if kind := torch.accelerator.current_accelerator(check_available=True):
        found += [torch.device(kind.type, i) for i in range(torch.accelerator.device_count())]
    return found


def _decide(device: torch.device) -> bool:
    if _choice == "reference":
        return False
    if not (obstacle := binaries.obstacle(device)):
        return True
    if _choice == "kernels":
        raise RuntimeError(f"adamix: the kernels were asked for on {device}, but {obstacle}")
    # A worker would repeat its parent's warning in every epoch.
    if obstacle not in _warned_of and not torch.utils.data.get_worker_info():
        warnings.warn_explicit(
            f"adamix: {device} runs the slower plain PyTorch ops, since {obstacle}\n"
            "ADAMIX_BACKEND=reference chooses those ops with no warning.",
            SlowBackendWarning,
            filename="adamix_ext",  # no one line is to blame
            lineno=0,
        )
        _warned_of.add(obstacle)
    return False


def _source_digest() -> str:
    package = Path(__file__).parent
    files = [path for part in ("", "ops", "reference") for path in (package / part).glob("*.py")]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(files))).hexdigest()[:16]


def _tag_compile_cache() -> None:
    """The compiler's disk cache knows an op by its name, but stores what its body was traced into.

    That depends on the source, and on the devices that the reference serves. Tracing an op decides
    on its device, before the cache is asked.
    """
    global _cache_tag
    slow = {device.type for device, served in _has_kernels.items() if not served}
    slow = {"all"} if _choice == "reference" else slow
    tag = f"adamix({','.join([_DIGEST, *sorted(slow)])})"
    private_torch.replace_in_compile_cache_tag(_cache_tag, tag)
    _cache_tag = tag


def _choose(name: str, source: str) -> None:
    global _choice
    if name not in NAMES:
        raise ValueError(f"adamix: {source} must be one of {NAMES}, got {name!r}")
    _choice = name
    _has_kernels.clear()
    _tag_compile_cache()


_DIGEST = _source_digest()
_choose(os.environ.get("ADAMIX_BACKEND", "").lower() or "auto", "ADAMIX_BACKEND")
