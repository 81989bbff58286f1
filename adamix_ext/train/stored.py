"""A run's folder as --resume finds it: whose it is, and how far the run came."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from adamix_ext.errors import UserError
from adamix_ext.runs.files import read_json
from adamix_ext.runs.folders import numbered_folders
from adamix_ext.runs.options import Options, checked, defaults, read_toml
from adamix_ext.train import classifier
from adamix_ext.train.checkpoint import Checkpoint
from adamix_ext.train.config import MACHINE_OPTIONS, Config
from adamix_ext.train.recipes import own_options

CHECKPOINT, CONFIG, SUMMARY = "checkpoint.safetensors", "config.toml", "summary.json"
_DATA = "data_fingerprint", "files_fingerprint"


def stored_options(folder: Path) -> dict[str, Any]:
    """None of them, where no run has started."""
    if not (folder / CONFIG).exists():
        return {}
    return {"as_release": "0.1"} | checked(Config, read_toml(folder / CONFIG))


def differences(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> list[str]:
    """Those that would make a resumed run another run. Data that only moved makes none."""
    names = sorted((stored.keys() & wanted.keys()) - MACHINE_OPTIONS - {"data"})
    return [
        "the data has changed"
        if name in _DATA
        else f"{name} was {stored[name]!r}, not {wanted[name]!r}"
        for name in names
        if stored[name] != wanted[name]
    ]


def expect_same(path: Path, stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
    if changed := dict.fromkeys(differences(stored, wanted)):
        raise UserError(
            f"{path} belongs to another configuration: {'; '.join(changed)}. Choose another --out"
        )


def default_folder(given: Options, resume: bool, resolve: Callable[[Options], Config]) -> Path:
    """The last one that this same command started, if it is to resume; or else a new one."""
    named = defaults(Config) | dict(given)
    *used, free = numbered_folders(f"{Path(named['data']).absolute().stem}-{named['method']}")
    for folder in reversed(used) if resume else ():
        if stored := stored_options(folder):
            options = own_options({"as_release": stored["as_release"]} | dict(given))
            agrees = not differences(stored, options)
            if agrees and not differences(stored, dataclasses.asdict(resolve(options))):
                return folder
    return free


def progress(folder: Path, identity: Mapping[str, Any]) -> tuple[Checkpoint | None, dict[str, Any]]:
    """The checkpoint and the summary, as far as they exist. Refuses those of another run."""
    checkpoint = Checkpoint.load(folder / CHECKPOINT) if (folder / CHECKPOINT).exists() else None
    summary = read_json(folder / SUMMARY) if (folder / SUMMARY).exists() else {}
    if checkpoint:
        expect_same(folder / CHECKPOINT, checkpoint.identity, identity)
    elif _DATA[0] in summary:
        expect_same(folder / SUMMARY, {name: summary[name] for name in _DATA}, identity)
    elif summary or (folder / classifier.FILE).exists():
        raise UserError(
            f"{folder} holds a finished run, but no checkpoint that tells its data. Choose another "
            "--out"
        )
    return checkpoint, summary
