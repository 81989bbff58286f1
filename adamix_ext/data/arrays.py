"""Readers of data that fits in memory. Each returns (samples, labels) by split, as stored."""

import gzip
import math
import os
import re
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np

from adamix_ext.data.splits import by_split
from adamix_ext.errors import UserError, listed
from adamix_ext.memory import expect_room

Splits = dict[str, tuple[np.ndarray, np.ndarray]]

_IN_TORCHVISION = {
    "mnist": "MNIST",
    "fashion": "FashionMNIST",
    "svhn": "SVHN",
    "cifar10": "CIFAR10",
    "cifar100": "CIFAR100",
}
DIGITS_SCALE = 15.0  # from their 17 levels to grey levels
_IDX_NAME = re.compile(r"(train|t10k|test).(images|labels).idx\d.\w+(\.gz)?$", re.IGNORECASE)
_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_DAMAGED = EOFError, OSError, ValueError, zlib.error, zipfile.BadZipFile


def read_named(name: str) -> Splits:
    """Through torchvision, which downloads into $ADAMIX_DATA on first use."""
    if name == "digits":
        from sklearn.datasets import load_digits

        x, y = load_digits(return_X_y=True)
        return {"train": (x.reshape(-1, 8, 8), y)}
    from torchvision import datasets

    kind = getattr(datasets, _IN_TORCHVISION[name])
    cache = Path(os.environ.get("ADAMIX_DATA", "~/.cache/adamix")).expanduser()
    splits = {}
    for split in "train", "test":
        which = {"split": split} if name == "svhn" else {"train": split == "train"}
        try:
            part = kind(cache, download=True, **which)
        except (RuntimeError, AssertionError, *_DAMAGED) as error:
            if name == "svhn":
                wanted = f"train_32x32.mat and test_32x32.mat in {cache}"
            elif name.startswith("cifar"):
                wanted = f"{kind.filename} in {cache}"
            else:
                wanted = f"its four unpacked IDX files in {cache / kind.__name__ / 'raw'}"
            raise UserError(
                f"could not download or read {name} ({' '.join(str(error).split())}). Put {wanted}"
            ) from error
        labels = part.labels if name == "svhn" else part.targets
        splits[split] = np.asarray(part.data), np.asarray(labels)
    return splits


def idx_files(folder: Path) -> dict[tuple[str, str], Path]:
    """By (split, "images" or "labels"). An unpacked file wins over its .gz."""
    found: dict[tuple[str, str], Path] = {}
    for path in sorted(folder.iterdir()):
        if path.is_file() and path.name[0] != "." and (match := _IDX_NAME.search(path.name)):
            role = "train" if match[1].lower() == "train" else "test", match[2].lower()
            first = found.setdefault(role, path)
            if first != path and first.name != path.stem:
                raise UserError(
                    f"both {first.name} and {path.name} in {folder} hold {' '.join(role)}; keep one"
                )
    return found


def read_idx_folder(folder: Path) -> Splits:
    files, splits = idx_files(folder), {}
    for split in {"train"} | {split for split, _ in files}:
        for role in "images", "labels":
            if (split, role) not in files:
                raise UserError(f"{folder} has no IDX file of {split} {role}")
        splits[split] = _read_idx(files[split, "images"]), _read_idx(files[split, "labels"])
    return splits


def _read_idx(path: Path) -> np.ndarray:
    content = path.read_bytes()
    try:
        content = gzip.decompress(content) if content[:2] == b"\x1f\x8b" else content
        if len(content) < 4 or content[:2] != b"\0\0" or content[2] not in _IDX_TYPES:
            raise ValueError("it has no IDX header")
        shape = np.frombuffer(content, ">u4", content[3], 4).tolist()
        dtype, start = np.dtype(_IDX_TYPES[content[2]]), 4 + 4 * len(shape)
        if len(content) - start != (size := math.prod(shape) * dtype.itemsize):
            raise ValueError(f"its header promises {size} bytes, and {len(content) - start} follow")
    except _DAMAGED as error:
        raise UserError(f"{path} is truncated or damaged: {error}") from error
    values = np.frombuffer(content, dtype, offset=start).reshape(shape)
    return values.astype(dtype.newbyteorder("="))


def read_npz(path: Path, wanted: Callable[[list[str]], list[str]]) -> dict[str, np.ndarray]:
    """The arrays that `wanted` picks from the names in the file."""
    arrays = {}
    with path.open("rb") as file:
        if file.read(2) != b"PK":
            raise UserError(
                f"{path} is not an .npz file, as numpy.savez writes. For a CSV table, name the "
                "column to predict with --target"
            )
        try:
            with np.lib.npyio.NpzFile(file) as archive:
                names = wanted(archive.files)
                parts = zipfile.ZipFile(file).infolist()
                sizes = {Path(part.filename).stem: part.file_size for part in parts}
                needed = 2 * sum(sizes.get(name, 0) for name in names)  # with the samples from them
                expect_room(needed, f"reading {path}", "Use fewer samples, or a folder of images")
                for name in names:
                    arrays[name] = np.asarray(archive[name])
        except UserError:
            raise
        except (MemoryError, *_DAMAGED) as error:  # a damaged header may promise any size
            if "allow_pickle" not in str(error):
                raise UserError(f"{path} is truncated or damaged: {error}") from error
            raise UserError(
                f"{name} in {path} holds Python objects, whose loading could run any code. Save "
                "it as a plain array: np.asarray(values, str) for text, or float for numbers"
            ) from error
    return arrays


def read_npz_splits(path: Path) -> tuple[Splits, str, list[str]]:
    """Pairs such as x_train and y_train; the name of those labels; and any other arrays."""
    pairs: dict[str, list[str]] = {}
    unused: list[str] = []

    def wanted(names: list[str]) -> list[str]:
        spelled = {name.lower(): name for name in names}
        endings = {name[2:] for name in spelled if re.fullmatch("[xy]_[a-z]+", name)}
        found = {"train": "train"} | by_split(sorted(endings), f"Keep one of them in {path}")
        for split, ending in found.items():
            for name in f"x_{ending}", f"y_{ending}":
                if name not in spelled:
                    raise UserError(f"{path} has no array {name}; it has {listed(names) or 'none'}")
                pairs.setdefault(split, []).append(spelled.pop(name))
        unused.extend(spelled.values())
        return [name for pair in pairs.values() for name in pair]

    arrays = read_npz(path, wanted)
    splits = {name: (arrays[x], arrays[y]) for name, (x, y) in pairs.items()}
    return splits, pairs["train"][1], unused
