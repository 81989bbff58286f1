"""Finds the splits, classes and image files of a folder, and counts what it passes over."""

import itertools
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import numpy as np

from adamix_ext.data.arrays import Splits
from adamix_ext.data.splits import TITLES, by_split, split_in
from adamix_ext.errors import UserError, listed, printable

EXTENSIONS = {".jpg", ".jpeg", ".jfif", ".webp", ".avif", ".gif"}
EXTENSIONS |= {".png", ".bmp", ".tif", ".tiff", ".ppm", ".pgm"}
# Hidden in all but their name: by archivers, Python, and file servers with thumbnails and a bin.
_CLUTTER = "__MACOSX", "__pycache__", "@eaDir", "@Recycle", "#recycle", "$RECYCLE.BIN"
# A folder with one of these sets of files holds a command's results, pictures among them.
_RESULTS = (
    ("summary.json", "report.png"),
    ("compare.json",),
    ("plan.json", "none"),
    ("config.toml", "metrics.csv"),
)


class Listing:
    def __init__(self, ignore: Collection[str] = ()) -> None:
        self.ignore = ignore
        self.skipped: Counter[str] = Counter()  # files, by the reason
        self.notes: list[str] = []

    def splits(self, root: Path, layout: str) -> Splits:
        """(file names, class names) by split. `layout` says what the root's subfolders are."""
        top = self._unwrapped(root)
        if unknown := [name for name in self.ignore if not any(root.glob(f"**/{name}/"))]:
            raise UserError(f"{root} has no folder {unknown[0]!r} to ignore")
        folders = self._split_folders(top, layout)
        if not folders:
            return {"train": self._classes(top)}
        splits, used = {}, set(folders.values())
        for split, folder in folders.items():
            if split == "train" or self._subfolders(self._unwrapped(folder)):
                splits[split] = self._classes(self._unwrapped(folder))
            else:
                self._skip(folder, f"in {folder.name}/, which has no class folders")
        for path in sorted(set(top.iterdir()) - used):
            self._skip(path, f"in {path.name}/, which is no split" if path.is_dir() else "loose")
        named = (f"{split}: {folders[split].name}/" for split in TITLES if split in splits)
        self.notes.append(f"splits from folders: {', '.join(named)}")
        return splits

    def images_in(self, folder: Path) -> list[str]:
        images = []
        for path in self._files(folder):
            if path.name.startswith("."):
                self.skipped["hidden"] += 1
            elif path.suffix.lower() not in EXTENSIONS:
                self.skipped[f"of the unread type {path.suffix.lower() or '(none)'}"] += 1
            else:
                images.append(str(path))
        return images

    def _classes(self, root: Path) -> tuple[np.ndarray, np.ndarray]:
        pairs, groups = [], self._subfolders(root)
        for path in sorted(set(root.iterdir()) - set(groups)):
            self._skip(path, "ignored" if path.is_dir() else "outside the class folders")
        for group in groups:
            images = self.images_in(group)
            others = [] if images else [f for f in self._files(group) if f.name[0] != "."]
            if others:
                raise UserError(
                    f"the class folder {group} has no image of a type that is read, only files "
                    f"such as {others[0].name}. Convert them to PNG or JPEG, or, if it is no "
                    f"class, add --ignore {group.name!r}"
                )
            if not images:
                self.notes.append(f"{group} has no images, and is no class")
            pairs += [(file, printable(group.name)) for file in images]
        if not pairs:
            raise UserError(
                f"{root} holds neither IDX files nor class folders with images. For a folder with "
                "train.csv, name the column to predict with --target"
            )
        files, names = zip(*pairs, strict=True)
        return np.array(files), np.array(names)

    def _split_folders(self, root: Path, layout: str) -> dict[str, Path]:
        """The folder of each split; none where the root's subfolders are classes."""
        if layout == "classes":
            return {}
        inner = {
            folder.name: {path.name for path in self._subfolders(self._unwrapped(folder))}
            for folder in self._subfolders(root)
            if self._has_images(folder)
        }
        kinds = {name: split_in(name) for name in inner}
        trains = [name for name in inner if kinds[name] == "train" and len(inner[name]) > 1]
        held_out = [name for name in inner if kinds[name] not in (None, "train")]
        if trains and (held_out or len(inner) == 1 or layout == "splits"):
            found = by_split(inner, "Leave one out with --ignore")
            return {split: root / name for split, name in found.items()}
        if layout == "splits":
            raise UserError(f"{root} has no folder named as the training split, with class folders")
        if trains:
            raise UserError(
                f"{root / trains[0]} has subfolders, so it may be a class or the training split. "
                f"Give --folders classes if {listed(inner)} are the classes, or --folders splits"
            )
        if held_out and "train" in kinds.values() and all(kinds.values()):
            raise UserError(
                f"{listed(inner)} in {root} are named as splits, but have no class folders. Sort "
                "their images into those, or give --folders classes if these are the classes"
            )
        if len(inner) > 1 and len(shared := set.intersection(*inner.values())) > 1:
            raise UserError(
                f"each of {listed(inner)} in {root} has the subfolders {listed(sorted(shared))}, "
                "so either may be the classes. Give --folders classes for the outer ones; for the "
                "inner ones, name the outer ones train, val and test"
            )
        return {}

    def _unwrapped(self, folder: Path) -> Path:
        """Past the lone folder that unpacking an archive leaves around its content."""
        inner = self._subfolders(folder)
        wraps = len(inner) == 1 and len(self._subfolders(inner[0])) > 1 and not folder.is_symlink()
        if not wraps or any(path.suffix.lower() in EXTENSIONS for path in folder.iterdir()):
            return folder
        return inner[0] if split_in(inner[0].name) in (None, split_in(folder.name)) else folder

    def _subfolders(self, folder: Path) -> list[Path]:
        return sorted(
            path
            for path in folder.iterdir()
            if path.is_dir() and path.name not in self.ignore and not _is_no_data(path)
        )

    def _has_images(self, folder: Path) -> bool:
        return any(path.suffix.lower() in EXTENSIONS for path in self._files(folder))

    def _files(self, folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
        if (real := folder.resolve()) in above:  # a link back up
            return
        for path in sorted(folder.iterdir()):
            if not path.is_dir():
                yield path
            elif path.name not in self.ignore and not _is_no_data(path):
                yield from self._files(path, (*above, real))

    def _skip(self, path: Path, reason: str) -> None:
        if not path.is_dir():
            self.skipped["hidden" if path.name.startswith(".") else reason] += 1
        elif not _is_no_data(path) and (count := sum(1 for _ in self._files(path))):
            self.skipped["ignored" if path.name in self.ignore else reason] += count


def _is_no_data(folder: Path) -> bool:
    if folder.name.startswith(".") or folder.name in _CLUTTER or _holds_results(folder):
        return True
    inner = list(itertools.islice(folder.iterdir(), 1000)) if folder.name == "runs" else []
    return any(map(_holds_results, inner))


def _holds_results(folder: Path) -> bool:
    return any(all((folder / name).exists() for name in names) for names in _RESULTS)


def describe_skipped(skipped: Mapping[str, int]) -> str:
    return listed(f"{count:,} {reason}" for reason, count in skipped.items())
