"""Which samples train, validate and test: by the names in the data, or by a draw."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from adamix_ext.data.options import DataOptions
from adamix_ext.errors import UserError

TITLES = {"train": "training", "stop": "early stopping", "val": "validation", "test": "test"}
_WORDS = {
    "train": ("train", "training", "trainset"),
    "val": ("val", "valid", "validation", "dev"),
    "test": ("test", "testing", "testset"),
    "eval": ("eval", "evaluation"),
}


class Pick(NamedTuple):
    """The samples of a split."""

    part: str  # the source's own split that has them
    rows: np.ndarray
    is_drawn: bool


def split_in(name: str) -> str | None:
    """The one split that a name such as seg_train, TrainImages or val2017 speaks of."""
    words = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}
    found = [split for split, spellings in _WORDS.items() if words.intersection(spellings)]
    return found[0] if len(found) == 1 else None


def by_split(names: Iterable[str], remedy: str) -> dict[str, str]:
    """The name of each split. One for evaluation validates, or tests where another validates."""
    found: dict[str, str] = {}
    for name in sorted(names, key=lambda name: split_in(name) == "eval"):
        if (split := split_in(name)) is None:
            continue
        if split == "eval":
            split = "test" if "val" in found else "val"
        if found.setdefault(split, name) != name:
            raise UserError(
                f"both {found[split]!r} and {name!r} look like the {TITLES[split]} split. {remedy}"
            )
    return found


class Draw:
    """Takes shares of each class from the training rows, which start as all rows of `labels`.

    Args:
        groups: a number for each row. Rows that share one stay together.
    """

    def __init__(self, labels: np.ndarray, groups: np.ndarray, seed: int) -> None:
        self.labels, self.groups, self.random = labels, groups, np.random.default_rng(seed)
        self.training = np.arange(len(labels))

    def hold_out(self, share: float) -> np.ndarray:
        chosen = self._choose(share, least=0, spare=1)
        rows, self.training = self.training[chosen], self.training[~chosen]
        return rows

    def thin(self, share: float) -> None:
        self.training = self.training[self._choose(share, least=1, spare=0)]

    def _choose(self, share: float, least: int, spare: int) -> np.ndarray:
        """Of each class, at least `least` groups are chosen, and `spare` are not."""
        group_of = pd.factorize(self.groups[self.training])[0]
        _, firsts, sizes = np.unique(group_of, return_index=True, return_counts=True)
        labels = self.labels[self.training][firsts]
        order = self.random.permutation(len(labels))
        order = order[np.argsort(labels[order], kind="stable")]
        chosen = np.zeros(len(labels), bool)
        for groups in np.split(order, np.unique(labels, return_counts=True)[1].cumsum()[:-1]):
            ends = sizes[groups].cumsum()
            count = (ends - sizes[groups] / 2 <= round(share * ends[-1])).sum()
            chosen[groups[: min(max(count, least), len(groups) - spare)]] = True
        return chosen[group_of]


def draw_splits(
    parts: Mapping[str, np.ndarray], groups: np.ndarray, options: DataOptions, stop_share: float
) -> dict[str, Pick]:
    """`parts` has the labels of the source's own splits, and `groups` is of its training rows."""
    picks = {name: Pick(name, np.arange(len(labels)), False) for name, labels in parts.items()}
    shares = {"test": options.test_fraction if len(picks) == 1 else 0, "val": options.val_fraction}
    if options.val_fraction and "val" in picks:
        if "test" in picks:
            raise UserError("the data has a validation split of its own; leave out --val-fraction")
        picks["test"] = picks.pop("val")
    draw = Draw(parts["train"], groups, options.split_seed)
    for name, share in shares.items():
        if share:
            picks[name] = Pick("train", draw.hold_out(share), True)
        if share and not len(picks[name].rows):
            raise UserError(
                f"{len(np.unique(groups))} different samples are too few to hold out a "
                f"{TITLES[name]} split of {share:.0%} of each class. Raise --{name}-fraction, or "
                "add --no-group-duplicates if equal samples are separate observations"
            )
    if options.fraction < 1:
        draw.thin(options.fraction)
    if stop_share and len(rows := draw.hold_out(stop_share)):
        picks["stop"] = Pick("train", rows, True)
    picks["train"] = Pick("train", draw.training, options.fraction < 1)
    return {name: picks[name] for name in TITLES if name in picks}
