"""Lets several processes compile their cases at once, while each is timed with all others idle."""

import contextlib
import fcntl
import tempfile
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def _lock(name: str, kind: int) -> Iterator[None]:
    with (Path(tempfile.gettempdir()) / f"adamix-bench-{name}.lock").open("a") as file:
        fcntl.flock(file, kind)
        yield


@contextlib.contextmanager
def together() -> Iterator[None]:
    """It starts only when no process waits to be alone."""
    with contextlib.ExitStack() as stack:
        with _lock("waiting", fcntl.LOCK_EX):
            stack.enter_context(_lock("machine", fcntl.LOCK_SH))
        yield


@contextlib.contextmanager
def alone() -> Iterator[None]:
    with _lock("waiting", fcntl.LOCK_SH), _lock("machine", fcntl.LOCK_EX):
        yield
