"""Turns what earlier releases stored into today's form. No other module knows of a release.

Format 1 is release 0.1's, and format 2 is release 0.2's.
"""

import zlib
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from adamix_ext.errors import UserError

Stored = dict[str, Any]
FORMAT_VERSION, FIRST_WITH_CHECKSUM = 3, 2
_CHANGED_DEFAULTS = "pad", "flip", "fit", "precision"
_AS_BEFORE_FORMAT_3 = {
    "task": "classes",
    "fill": "commonest",
    "stop_fraction": 0.0,
    "group_duplicates": False,
    "pace": False,
}


def readable_version(path: Path, version: int) -> int:
    if not 1 <= version <= FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {version}, and this release reads up to {FORMAT_VERSION}; "
            "upgrade adamix-ext"
        )
    return version


def current_key(key: str, known: Collection[str]) -> str:
    """Of a state_dict. Release 0.1 called AdaMixUp's last layer fc.layer, and not fc."""
    before, found, after = key.rpartition(".layer.")
    plain = f"{before}.{after}"
    return plain if found and key not in known and plain in known else key


def upgraded_file(
    kind: str, version: int, tensors: dict[str, Tensor], metadata: Stored
) -> tuple[dict[str, Tensor], Stored]:
    if version == FORMAT_VERSION:
        return tensors, metadata
    if kind == "checkpoint":  # whose run must work out its preparation again
        metadata["identity"]["format_version"] = version
        return tensors, metadata | {"preparation": None}
    if "preprocessing" not in metadata:
        shape, channels = metadata["sample_shape"], metadata["channels"] or "last"
        ranges = {"8-bit": (0.0, 256.0), "16-bit": (0.0, 65536.0), "float": (0.0, 256.0)}
        files = {"shape": shape, "ranges": ranges, "centre_crop": True, "draft": False}
        metadata["preprocessing"] = {
            "arrays": {"shape": shape, "channels": channels, "scale": metadata["float_scale"]},
            "files": files if shape[1:] == [shape[0], 3] else None,
            "columns": [],
            "input_size": None,
        }
        tensors |= {f"preprocessing.{name}": tensors.pop(name) for name in ("mean", "std")}
    metadata["preprocessing"]["id_column"] = None
    for column in metadata["preprocessing"]["columns"]:
        column["merges_missing"] = False
    if kind == "regressor":
        name = {"linear": "linear", "mlp": "tanh"}[metadata["model"]]
        metadata |= {"model": name, "width": 1.0, "classes": None}
    return tensors, metadata


def upgraded_options(path: Path, options: Stored, is_of_a_run: bool) -> Stored:
    """Of a TOML file. One that a user wrote, and that names no release, stays as it is."""
    if "format_version" in options:
        readable_version(path, options.pop("format_version"))
        return options
    release = options.pop("as_release", "0.1" if is_of_a_run else None)
    if release == "0.1":
        options = {"fit": "centre"} | options
    return options if release is None else _AS_BEFORE_FORMAT_3 | options


def with_kept_columns(options: Stored, read_cells: Callable[[], Any]) -> Stored:
    """Of a run. Release 0.2 left out no numbers but a first column that rose, or had no name."""
    if "keep" in options or not options.get("target"):
        return options
    keep = [
        name
        for place, (name, cells) in enumerate(read_cells().items())
        if cells.dtype.kind in "iuf" and cells.dropna().is_unique and not (cells % 1 > 0).any()
        if place or not (name == "column 1" or cells.is_monotonic_increasing)
    ]
    return options | {"keep": ",".join(name for name in keep if "," not in name)}


def earlier_defaults(options: Stored) -> Stored:
    """What the stored run's command may have left open, and is chosen otherwise today."""
    if options.get("group_duplicates", True):
        return {}
    names = *_CHANGED_DEFAULTS, *_AS_BEFORE_FORMAT_3, "intrusion_weight", "keep"
    return {"method": "adamixup"} | {name: options[name] for name in names if name in options}


def upgraded_plan(plan: Stored, methods: list[str], run_options: Stored) -> Stored:
    """Of a comparison, whose further runs must match its first.

    Args:
        plan: empty for release 0.1, which stored only its results, for these `methods`.
        run_options: of any run that it has started with no settings of a method's own.
    """
    if "format_version" in plan or not (plan or run_options):
        return plan
    if not plan:
        options = {"split_seed": 0, "intrusion_weight": 1.0}
        plan = {"options": options, "methods": ["none", "mixup", "adamixup"], "started": methods}
    if plan["options"].pop("as_release", "") == "0.1":
        plan["options"].setdefault("intrusion_weight", 1.0)
    shared = {*_CHANGED_DEFAULTS, "keep"} & run_options.keys()
    options = _AS_BEFORE_FORMAT_3 | {name: run_options[name] for name in shared} | plan["options"]
    return plan | {"options": options}


def upgraded_summary(summary: Stored) -> Stored:
    """Release 0.1 had fewer keys, and called a lone validation split test."""
    return {"task": "classes", "samples": {"test": None}, "untested_classes": []} | summary


def upgraded_history(history: list[Stored], held_out: Collection[str]) -> list[Stored]:
    if "val" not in held_out or any("val_" in name for row in history for name in row):
        return history
    return [
        {name.replace("test_", "val_"): value for name, value in row.items()} for row in history
    ]


def reading_changes(stored: Mapping[str, Any], data: Any) -> list[str] | None:
    """Formats 1 and 2 have a checksum of the samples as read, and not of their source.

    Returns how today's reading of the Dataset `data` differs; None where that can't explain it.
    """
    samples = files = 0
    for name in ("test", "train", "val") if "test" in data.splits else ("val", "train"):
        if split := data.splits.get(name):
            x = split.x if isinstance(split.x, Tensor) else split.x[torch.tensor([0, -1])]
            samples = zlib.crc32(split.y.numpy().data, zlib.crc32(x.numpy().data, samples))
            if not isinstance(split.x, Tensor):
                each = [zlib.crc32(Path(file).read_bytes()) for file in split.x.files]
                packed = b"".join(value.to_bytes(4, "little") for value in each)
                files = zlib.crc32(zlib.crc32(packed).to_bytes(4), files)
    if stored.get("files_fingerprint", files) != files:
        return None
    if stored.get("data_fingerprint", samples) == samples:
        return []
    reading, is_first = data.preprocessing.files, stored.get("format_version") == 1
    has_jpeg = any(
        str(name).lower().endswith(("jpg", "jpeg")) for name in data.splits["train"].names
    )
    changes = {
        "deep images get the training split's range": reading and {*reading.ranges} != {"8-bit"},
        "large JPEGs are decoded at a reduced size": is_first and has_jpeg,
        "splits such as x_valid and eval/ are used": is_first and "val" in data.splits,
        "large numbers keep their digits": is_first and data.preprocessing.arrays.origin,
    }
    return [change for change, applies in changes.items() if applies] or None
