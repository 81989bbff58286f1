"""Safetensors files with a kind, a format version, metadata in JSON, and a checksum."""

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

from adamix_ext import migrations
from adamix_ext.errors import UserError
from adamix_ext.runs.files import write_atomically


def save_tensors(path: Path, kind: str, tensors: Mapping[str, Tensor], metadata: Any) -> None:
    # Copies, since safetensors refuses weights that share their memory.
    layout: Any = {"copy": True, "memory_format": torch.contiguous_format}
    dense = {name: tensor.detach().to("cpu", **layout) for name, tensor in tensors.items()}
    text, version = json.dumps(metadata), str(migrations.FORMAT_VERSION)
    header = {"adamix_kind": kind, "format_version": version, "facts": text}
    write_atomically(
        path, safetensors.torch.save(dense, header | {"crc32": _checksum(dense, text)})
    )


def load_tensors(path: Path, *kinds: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors and the metadata of a file of one of `kinds`, in today's format."""
    with _opened(path) as file, as_corrupt_file_error(path):
        header, names = file.metadata() or {}, file.keys()
        if (kind := header.get("adamix_kind")) not in kinds:
            raise UserError(f"{path} is not an adamix {' or '.join(kinds)}")
        version = migrations.readable_version(path, int(header["format_version"]))
        tensors = {name: file.get_tensor(name).clone() for name in names}
        has_checksum = version >= migrations.FIRST_WITH_CHECKSUM or "crc32" in header
        if has_checksum and header["crc32"] != _checksum(tensors, header["facts"]):
            raise UserError(f"{path} is damaged: its content doesn't match its checksum")
        return migrations.upgraded_file(kind, version, tensors, json.loads(header["facts"]))


@contextmanager
def as_corrupt_file_error(path: Path, problem: str = "is damaged") -> Iterator[None]:
    """For damage that shows only when a file's content is put to use."""
    try:
        yield
    except (UserError, torch.OutOfMemoryError):
        raise
    except (KeyError, ValueError, TypeError, RuntimeError) as error:
        raise UserError(f"{path} {problem}: {' '.join(repr(error).split())[:300]}") from error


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


def _checksum(tensors: Mapping[str, Tensor], metadata: str) -> str:
    value = zlib.crc32(metadata.encode())
    for name, tensor in sorted(tensors.items()):
        value = zlib.crc32(f"{name} {tensor.dtype} {[*tensor.shape]}".encode(), value)
        value = zlib.crc32(tensor.flatten().view(torch.uint8).numpy().data, value)
    return f"{value:08x}"
