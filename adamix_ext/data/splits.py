"""Which samples train, validate and test: by the names in the data, or by a draw."""

import re
from collections.abc import Iterable

import numpy as np

from adamix_ext.errors import UserError

TITLES = {"train": "training", "val": "validation", "test": "test"}
_WORDS = {
    "train": ("train", "training", "trainset"),
    "val": ("val", "valid", "validation", "dev"),
    "test": ("test", "testing", "testset"),
    "eval": ("eval", "evaluation"),
}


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
    """Takes shares of each class from the training rows, which start as all rows of `labels`."""

    def __init__(self, labels: np.ndarray, seed: int) -> None:
        self.labels, self.random = labels, np.random.default_rng(seed)
        self.training = np.arange(len(labels))

    def hold_out(self, split: str, share: float) -> np.ndarray:
        chosen = self._choose(share, least=0, spare=1)
        if not chosen.any():
            raise UserError(
                f"{len(chosen)} samples are too few to hold out a {TITLES[split]} split of "
                f"{share:.0%} of each class; raise --{split}-fraction"
            )
        rows, self.training = self.training[chosen], self.training[~chosen]
        return rows

    def thin(self, share: float) -> None:
        self.training = self.training[self._choose(share, least=1, spare=0)]

    def _choose(self, share: float, least: int, spare: int) -> np.ndarray:
        labels = self.labels[self.training]
        order = self.random.permutation(len(labels))
        order = order[np.argsort(labels[order], kind="stable")]
        chosen = np.zeros(len(labels), bool)
        for rows in np.split(order, np.unique(labels, return_counts=True)[1].cumsum()[:-1]):
            chosen[rows[: min(max(round(share * len(rows)), least), len(rows) - spare)]] = True
        return chosen
