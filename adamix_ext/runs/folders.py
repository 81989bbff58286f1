"""The folder that a run writes to."""

import fcntl
import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from adamix_ext.errors import UserError

RUNS = Path("runs")


def new_folder(stem: str) -> Path:
    """Makes the first free one of runs/STEM-1, runs/STEM-2, ..."""
    for number in itertools.count(1):
        with suppress(FileExistsError):
            (folder := RUNS / f"{stem}-{number}").mkdir(parents=True)
            return folder
    raise AssertionError


def earlier_folders(stem: str) -> list[Path]:
    """Those under runs/ whose name starts with `stem` and ends in a number, the last first."""
    folders = [path for path in RUNS.glob("*-*/") if path.name.startswith(stem)]
    numbered = [(path.name.rpartition("-")[2], path) for path in folders]
    return [path for _, path in sorted((-int(n), path) for n, path in numbered if n.isdecimal())]


@contextmanager
def claim_folder(folder: Path, *resume_markers: str) -> Iterator[Path]:
    """Locks `folder` for one run. It must be empty, or hold one of the files `resume_markers`."""
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / ".lock").open("a") as lock:
        try:
            # Unlike flock, this is not inherited by DataLoader workers, which can outlive a kill.
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not os.fstat(lock.fileno()).st_nlink:  # its last holder has just removed it
                raise BlockingIOError
        except (BlockingIOError, PermissionError) as error:
            raise UserError(f"another run is writing to {folder}") from error
        try:
            names = {path.name for path in folder.iterdir() if not path.name.startswith(".")}
            if names and names.isdisjoint(resume_markers):
                can_resume = not resume_markers and names & {"config.toml", "plan.json"}
                advice = ", or add --resume" if can_resume else ""
                raise UserError(f"{folder} is not empty; choose another --out{advice}")
            yield folder
        finally:
            (folder / ".lock").unlink()
            if is_new and not any(folder.iterdir()):
                folder.rmdir()
