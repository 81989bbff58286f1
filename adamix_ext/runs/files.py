"""Files that are whole or absent."""

import csv
import io
import json
import os
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from adamix_ext.errors import UserError, printable

_FORMULA_STARTS = "=", "+", "-", "@", "\t", "\r"


def write_atomically(path: Path, content: bytes | str) -> None:
    """A file that is replaced keeps its permissions, and a link to it stays a link."""
    real = path.resolve()
    partial = real.with_name(f".{real.name}.partial")
    try:
        with partial.open("wb") as file:
            if real.exists():
                shutil.copymode(real, partial)
            file.write(printable(content).encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(real)
    except OSError as error:
        raise UserError(
            f"cannot write {path}: {error.strerror}. The files written before are intact"
        ) from error
    finally:
        partial.unlink(missing_ok=True)


def expect_free(out: Path, overwrite: bool, *needed: Path) -> None:
    """`out` must be new or, with `overwrite`, a file that is none of those `needed`."""
    if out.exists() and any(path.exists() and out.samefile(path) for path in needed):
        raise UserError(f"{out} is an input, or a file of the run; choose another --out")
    if out.exists() and not (overwrite and out.is_file()):
        advice = ", or add --overwrite" if out.is_file() else ""
        raise UserError(f"{out} exists; choose another --out{advice}")
    out.parent.mkdir(parents=True, exist_ok=True)


def write_json(path: Path, values: Any) -> None:
    write_atomically(path, json.dumps(values, indent=2) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}") from error


def as_csv(rows: Iterable[Sequence[Any]]) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [f"'{v}" if isinstance(v, str) and v.startswith(_FORMULA_STARTS) else v for v in row]
        for row in rows
    )
    return printable(text.getvalue())
