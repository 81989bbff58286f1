"""Files that are whole or absent, and tensor files that carry a format version."""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from adamix_ext.errors import UserError

FORMAT_VERSION = 2


def write_atomically(path: Path, content: bytes | str) -> None:
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise UserError(
            f"cannot write {path}: {error.strerror}. The files written before are intact"
        ) from error
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, values: Any) -> None:
    write_atomically(path, json.dumps(values, indent=2) + "\n")


def save_tensors(path: Path, kind: str, tensors: dict[str, Tensor], facts: dict[str, Any]) -> None:
    metadata = {
        "adamix_kind": kind,
        "format_version": str(FORMAT_VERSION),
        "facts": json.dumps(facts),
    }
    dense = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    write_atomically(path, safetensors.torch.save(dense, metadata))


def load_tensors(path: Path, kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata, names = file.metadata() or {}, file.keys()
            if metadata.get("adamix_kind") != kind:
                raise UserError(f"{path} is not an adamix {kind}")
            if metadata["format_version"] not in map(str, range(1, FORMAT_VERSION + 1)):
                raise UserError(
                    f"{path} has format version {metadata['format_version']}, and this release "
                    f"reads up to {FORMAT_VERSION}; upgrade adamix-ext"
                )
            return {name: file.get_tensor(name).clone() for name in names}, json.loads(
                metadata["facts"]
            )
    except safetensors.SafetensorError as error:
        raise UserError(f"{path} is truncated or damaged: {error}") from error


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
