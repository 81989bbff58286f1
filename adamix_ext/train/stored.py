"""A run's folder as --resume finds it: whose it is, and how far the run came."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from adamix_ext import migrations
from adamix_ext.data.dataset import Dataset, Loader
from adamix_ext.errors import UserError
from adamix_ext.runs.files import read_json
from adamix_ext.runs.folders import earlier_folders
from adamix_ext.runs.options import Options, checked, defaults, read_toml
from adamix_ext.train.checkpoint import Checkpoint
from adamix_ext.train.config import MACHINE_OPTIONS, Config
from adamix_ext.train.methods import options_of_other_methods
from adamix_ext.train.predictor import model_files
from adamix_ext.train.recipes import as_options, data_options, resolve

CHECKPOINT, CONFIG, SUMMARY = "checkpoint.safetensors", "config.toml", "summary.json"
HELD_OUT, METRICS, REPORT = "held-out.csv", "metrics.csv", "report.png"


@dataclass(frozen=True)
class StoredRun:
    """Empty where no run has started."""

    folder: Path = Path()
    options: dict[str, Any] = field(default_factory=dict)
    checkpoint: Checkpoint | None = None
    summary: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def read(cls, folder: Path, given: Options, loader: Loader) -> "StoredRun":
        """Refuses a run of other options than those `given`."""
        if not (options := stored_options(folder, loader, given.get("data"))):
            return cls()
        expect_same(folder / CONFIG, defaults(Config) | options, given)
        path = folder / CHECKPOINT
        checkpoint = Checkpoint.load(path) if path.exists() else None
        summary = read_summary(folder) if (folder / SUMMARY).exists() else {}
        if not checkpoint and model_files(folder) and "skipped_files" not in summary:
            raise UserError(
                f"{folder} holds a finished run, but no checkpoint that tells its data. Choose "
                "another --out"
            )
        return cls(folder, options, checkpoint, summary)

    def expect_same_run(self, identity: Options, data: Dataset) -> list[str]:
        """Returns the notes of `expect_same_data`."""
        if not self.summary and not self.checkpoint:
            return []
        if not self.checkpoint:
            return expect_same_data(self.folder / SUMMARY, self.summary, data)
        notes = expect_same_data(self.folder / CHECKPOINT, self.checkpoint.identity, data)
        expect_same(self.folder / CHECKPOINT, self.checkpoint.identity, identity)
        return notes

    def is_finished(self) -> bool:
        """Results that are missing are made again, where a checkpoint allows that."""
        has_tables = all((self.folder / name).exists() for name in (HELD_OUT, METRICS, REPORT))
        is_whole = has_tables and model_files(self.folder)
        return bool(self.summary and (is_whole or not self.checkpoint))


def stored_options(
    folder: Path, loader: Loader | None = None, data: str | None = None
) -> dict[str, Any]:
    """With a `loader`, they include what only the data tells, which may have moved to `data`."""
    if not (path := folder / CONFIG).exists():
        return {}
    options = checked(Config, migrations.upgraded_options(path, read_toml(path), is_of_a_run=True))
    if loader is None:
        return options
    reading = data_options(options | {"data": data or options["data"]})
    return migrations.with_kept_columns(
        options, lambda: loader.source(reading).samples["train"].cells
    )


def files_of_run(run: Path) -> list[Path]:
    """By its folder, or by its model's file."""
    folder = run if run.is_dir() else run.parent
    names = CHECKPOINT, CONFIG, SUMMARY, HELD_OUT, METRICS, REPORT
    return [run, *model_files(folder), *(folder / name for name in names)]


def read_summary(folder: Path) -> dict[str, Any]:
    return migrations.upgraded_summary(read_json(folder / SUMMARY))


def differences(stored: Options, wanted: Options) -> list[str]:
    """Those that would make a resumed run another run. Data that only moved makes none."""
    idle = options_of_other_methods(stored["method"]) if "method" in stored else set()
    names = sorted((stored.keys() & wanted.keys()) - MACHINE_OPTIONS - idle - {"data"})
    changed = [name for name in names if wanted[name] not in (stored[name], "auto")]
    return [f"{name} was {stored[name]!r}, not {wanted[name]!r}" for name in changed]


def expect_same(path: Path, stored: Options, wanted: Options) -> None:
    if changed := "; ".join(differences(stored, wanted)):
        raise UserError(f"{path} belongs to another configuration: {changed}. Choose another --out")


def expect_same_data(path: Path, stored: Mapping[str, Any], data: Dataset) -> list[str]:
    """Returns notes on what reads differently than when `path` was written."""
    changes: list[str] | None
    if "data_checksum" in stored:
        changes, cause = [] if stored["data_checksum"] == data.checksum else None, ""
    else:
        changes = migrations.reading_changes(stored, data)
        cause = ", or a mended misread gives it other classes or features (see the changelog)"
    if changes is None:
        raise UserError(
            f"since {path} was written, the data has changed{cause}. Choose another --out"
        )
    return [f"note: unlike when this run began, {change}" for change in changes]


def find_run(stem: str, given: Options, loader: Loader, device: torch.device) -> Path | None:
    """The last folder under runs/ that this same command started."""
    for folder in earlier_folders(f"{stem}-"):
        stored = stored_options(folder)
        options = {**migrations.earlier_defaults(stored), **given}
        is_named_so = folder.name.rpartition("-")[0] == f"{stem}-{stored.get('method')}"
        if is_named_so and not differences(defaults(Config) | stored, options):
            config = resolve(options, loader.load(data_options(options)), device)
            if not differences(stored, as_options(config)):
                return folder
    return None
