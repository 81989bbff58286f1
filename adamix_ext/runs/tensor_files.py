"""Safetensors files with a kind, a format version, facts in JSON, and a checksum."""

import json
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from adamix_ext.errors import UserError
from adamix_ext.runs.files import write_atomically

FORMAT_VERSION = 2


def save_tensors(path: Path, kind: str, tensors: Mapping[str, Tensor], facts: Any) -> None:
    dense = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    text = json.dumps(facts)
    metadata = {"adamix_kind": kind, "format_version": str(FORMAT_VERSION), "facts": text}
    metadata["crc32"] = _checksum(dense, text)
    write_atomically(path, safetensors.torch.save(dense, metadata))


def kind_of(path: Path) -> str | None:
    with _opened(path) as file:
        return (file.metadata() or {}).get("adamix_kind")


def load_tensors(path: Path, kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    if kind_of(path) != kind:
        raise UserError(f"{path} is not an adamix {kind}")
    with _opened(path) as file, blaming(path):
        metadata, names = file.metadata(), file.keys()
        if not 1 <= (version := int(metadata["format_version"])) <= FORMAT_VERSION:
            raise UserError(
                f"{path} has format version {version}, and this release reads up to "
                f"{FORMAT_VERSION}; upgrade adamix-ext"
            )
        tensors = {name: file.get_tensor(name).clone() for name in names}
        has_checksum = version > 1 or "crc32" in metadata
        if has_checksum and metadata["crc32"] != _checksum(tensors, metadata["facts"]):
            raise UserError(f"{path} is damaged: its content doesn't match its checksum")
        return tensors, json.loads(metadata["facts"])


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Format 1 has no checksum, so damage shows only when its content is put to use."""
    try:
        yield
    except (UserError, torch.OutOfMemoryError):
        raise
    except (KeyError, ValueError, TypeError, RuntimeError) as error:
        raise UserError(f"{path} is damaged: {' '.join(repr(error).split())[:300]}") from error


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    if not path.is_file():
        raise UserError(f"{path} does not exist")
    try:
        with safetensors.safe_open(path, "pt") as file:
            yield file
    except safetensors.SafetensorError as error:
        raise UserError(
            f"{path} is truncated or damaged, or no safetensors file: {error}"
        ) from error


def _checksum(tensors: Mapping[str, Tensor], facts: str) -> str:
    value = zlib.crc32(facts.encode())
    for name, tensor in sorted(tensors.items()):
        value = zlib.crc32(f"{name} {tensor.dtype} {[*tensor.shape]}".encode(), value)
        value = zlib.crc32(tensor.flatten().view(torch.uint8).numpy().data, value)
    return f"{value:08x}"
