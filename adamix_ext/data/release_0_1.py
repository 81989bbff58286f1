"""What release 0.1 took from a folder or an .npz, which its checkpoints need to resume."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from adamix_ext.data.arrays import Splits
from adamix_ext.data.folders import EXTENSIONS
from adamix_ext.errors import UserError

ARRAYS = frozenset(f"{role}_{split}" for role in "xy" for split in ("train", "val", "test"))
RANGES = {"8-bit": (0.0, 256.0), "16-bit": (0.0, 65536.0), "float": (0.0, 256.0)}
_SPLITS = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}


def _entries(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__")))


def _subfolders(folder: Path) -> list[Path]:
    return [path for path in _entries(folder) if path.is_dir()]


def _images(folder: Path) -> Iterator[str]:
    for path in _entries(folder):
        if path.is_dir():
            yield from _images(path)
        elif path.suffix.lower() in EXTENSIONS:
            yield str(path)


def folder_splits(root: Path) -> Splits:
    roots = {_SPLITS.get(path.name.lower(), path.name.lower()): path for path in _subfolders(root)}
    if "train" not in roots or not _subfolders(roots["train"]):
        roots = {"train": root}
    splits = {}
    for split in roots.keys() & {"train", "val", "test"}:
        groups = _subfolders(roots[split])
        pairs = np.array([(file, group.name) for group in groups for file in _images(group)])
        if not len(pairs):
            raise UserError(f"{roots[split]} holds no class folders with images")
        splits[split] = pairs[:, 0], pairs[:, 1]
    return splits
