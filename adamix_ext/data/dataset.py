"""From a source to splits that a model can train on."""

import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from adamix_ext.data.folders import describe_skipped
from adamix_ext.data.options import CHANNELS, DRAW, TABLE, TEST_DRAW, DataOptions
from adamix_ext.data.preprocessing import Preprocessing
from adamix_ext.data.sources import Samples, Source, asked_task, read_source
from adamix_ext.data.splits import TITLES, Pick, draw_splits
from adamix_ext.data.targets import Target, holds_measurements
from adamix_ext.errors import counted, listed

_TABLE_STOP_SHARE = 0.15
_SPLITTING = "test_fraction", "val_fraction", "stop_fraction", "fraction", "split_seed"


@dataclass(frozen=True)
class Preparation:
    """All that is decided from the data. A checkpoint stores it, and a resumed run reuses it."""

    preprocessing: Preprocessing
    target: Target
    picks: dict[str, Pick]

    def stored(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        rows = {f"rows.{name}": torch.from_numpy(pick.rows) for name, pick in self.picks.items()}
        return rows | self.preprocessing.state_dict(), {
            "preprocessing": self.preprocessing.metadata(),
            "target": vars(self.target),
            "picks": {name: (pick.part, pick.is_drawn) for name, pick in self.picks.items()},
        }

    @classmethod
    def from_stored(cls, tensors: Mapping[str, Tensor], metadata: Any) -> "Preparation":
        preprocessing = Preprocessing.from_metadata(metadata["preprocessing"])
        preprocessing.mean, preprocessing.std = tensors["mean"], tensors["std"]
        picks = {
            name: Pick(part, tensors[f"rows.{name}"].numpy(), is_drawn)
            for name, (part, is_drawn) in metadata["picks"].items()
        }
        return cls(preprocessing, Target(**metadata["target"]), picks)


@dataclass(frozen=True)
class Split:
    x: Samples
    y: Tensor  # class ids, or standardised values
    labels: np.ndarray  # as the source has them
    names: np.ndarray  # of each sample: its file, or its row in the source


@dataclass(frozen=True)
class Dataset(Preparation):
    splits: dict[str, Split]  # train, and val or test or both, and perhaps stop
    kind: str
    checksum: int
    skipped: Mapping[str, int]  # files, by the reason
    notes: list[str]

    @property
    def held_out(self) -> list[str]:
        """The splits whose metrics are reported. The last one is final."""
        return [name for name in ("val", "test") if name in self.splits]

    @property
    def traits(self) -> set[str]:
        """Those that options may need."""
        drawn = [name for name, pick in self.picks.items() if pick.is_drawn]
        has_channels = not self.preprocessing.files and self.preprocessing.arrays.channels != "none"
        holds = {
            DRAW: drawn,
            TEST_DRAW: "test" in drawn,
            CHANNELS: has_channels and self.kind != TABLE,
        }
        return {self.kind, *(trait for trait, is_true in holds.items() if is_true)}

    def describe(self) -> list[str]:
        sizes = (
            f"{len(pick.rows):,} {TITLES[name]}{' (drawn)' if pick.is_drawn else ''}"
            for name, pick in self.picks.items()
        )
        target = f"a regression on values of {self.target.mean:.6g} ± {self.target.std:.4g}"
        if classes := self.target.classes:
            target = f"classes: {len(classes)}: {listed(classes, 12)}"
        lines = [
            f"samples: {', '.join(sizes)}",
            target,
            f"a sample: {self.preprocessing.describe()}",
        ]
        if self.skipped:
            lines.append(f"skipped files: {describe_skipped(self.skipped)}")
        return lines + [f"note: {note}" for note in dict.fromkeys(self.notes)]


class Loader:
    """It keeps what it read last, so that a pipe serves several runs."""

    def __init__(self) -> None:
        self._read = functools.lru_cache(1)(read_source)
        self._load = functools.lru_cache(1)(lambda options: _dataset(self.source(options), options))

    def source(self, options: DataOptions) -> Source:
        same_for_any_split: Any = dict.fromkeys(_SPLITTING, 0)
        return self._read(dataclasses.replace(options, **same_for_any_split))

    def load(self, options: DataOptions, stored: Preparation | None = None) -> Dataset:
        return _dataset(self.source(options), options, stored) if stored else self._load(options)


def _dataset(source: Source, options: DataOptions, stored: Preparation | None = None) -> Dataset:
    notes = list(source.notes)
    how = stored or _prepare(source, options, notes)
    splits = {}
    for name, (part, rows, _) in how.picks.items():
        # A slice copies nothing.
        taken = rows if len(rows) < len(source.labels[part]) else slice(None)
        x = source.encode(part, taken, how.preprocessing, options)
        labels = source.labels[part][taken]
        y = how.target.encode(labels, f"the {TITLES[name]} split")
        splits[name] = Split(x, y, labels, source.names(part)[taken])
    if not stored:
        how.preprocessing.standardise_by(splits["train"].x)
    about = source.kind, source.checksum(), source.skipped, notes
    return Dataset(how.preprocessing, how.target, how.picks, splits, *about)


def _prepare(source: Source, options: DataOptions, notes: list[str]) -> Preparation:
    labels, name, is_table = source.labels["train"], source.label_name, source.kind == TABLE
    is_regression = (task := asked_task(options, name)) == "regression"
    if task == "auto":
        is_regression = holds_measurements(labels, name, is_table, len(source.labels) > 1)
    target = Target(None) if is_regression else Target.of_classes(labels)
    ids = target.encode(labels, "the training split").numpy()

    digests, stop_share = source.digests, options.stop_fraction
    if stop_share is None:
        stop_share = _TABLE_STOP_SHARE if is_table else 0
    groups = digests["train"] if options.group_duplicates else np.arange(len(labels))
    strata = source.labels | {"train": np.zeros(len(labels)) if is_regression else ids}
    picks = draw_splits(strata, groups, options, stop_share)
    rows = picks["train"].rows
    if len(rows) < len(labels) and (repeats := len(labels) - len(np.unique(groups))):
        notes.append(f"{counted(repeats, 'repeated sample')}, kept with the first in one split")
    for split, pick in picks.items():
        seen = np.isin(digests[pick.part][pick.rows], digests["train"][rows]).sum()
        if split in ("val", "test") and seen:
            notes.append(f"also in the training split: {counted(seen, f'{TITLES[split]} sample')}")
        if pick.part == "val" != split:
            notes.append("the data's own validation split tests, as another is drawn")
    if is_regression:
        target = Target(None, float(labels[rows].mean()), float(labels[rows].std()) or 1.0)
    return Preparation(source.fit(rows, options, notes), target, picks)
