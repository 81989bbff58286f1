"""The folder that a run writes to."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from adamix_ext.errors import UserError


def numbered_folders(stem: str) -> list[Path]:
    """runs/STEM-1, runs/STEM-2, ... as far as they exist, and then the first free one."""
    folders = [Path("runs", f"{stem}-1")]
    while folders[-1].exists():
        folders.append(Path("runs", f"{stem}-{len(folders) + 1}"))
    return folders


@contextmanager
def claim_folder(folder: Path, resume_marker: str | None = None) -> Iterator[None]:
    """Locks `folder` for one run. It must be empty, or hold the file `resume_marker`."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / ".lock").open("a") as lock:
        try:
            # Unlike flock, this is not inherited by DataLoader workers, which can outlive a kill.
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError) as error:
            raise UserError(f"another run is writing to {folder}") from error
        names = {path.name for path in folder.iterdir() if not path.name.startswith(".")}
        if names and resume_marker not in names:
            can_resume = resume_marker is None and names & {"config.toml", "compare.json"}
            raise UserError(
                f"{folder} is not empty; choose another --out"
                + (", or add --resume" if can_resume else "")
            )
        yield
