"""The options by which every command reads and splits its data."""

from dataclasses import dataclass
from typing import Literal

from adamix_ext.runs.options import option

NAMED_SETS = "digits", "mnist", "fashion", "svhn", "cifar10", "cifar100"
# What an option may need in order to have an effect.
TABLE, FOLDER, ARRAYS, TIMM = "a table", "a folder of images", "arrays", "a timm model"
CHANNELS, DRAW, TEST_DRAW = "an array with channels", "a split to draw", "a test split to draw"


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    data: str = option(
        "digits",
        "A folder of class folders, a CSV table, a folder with train.csv and test.csv, an .npz "
        f"file or an IDX folder; or one of {', '.join(NAMED_SETS)}.",
    )
    target: str = option("", "The column to predict.", needs=[TABLE])
    task: Literal["auto", "classes", "regression"] = option(
        "auto", "What the targets are; by default measurements make a regression."
    )
    ignore: str = option("", "Columns or folders to leave out.", needs=[TABLE, FOLDER], many=True)
    keep: str = option("", "Columns to use though they look like ids.", needs=[TABLE], many=True)
    categories: str = option(
        "", "Columns of categories, whatever they look like.", needs=[TABLE, ARRAYS], many=True
    )
    match_case: bool = option(False, "Keep categories such as Aa and AA apart.", needs=[TABLE])
    fill: Literal["category", "commonest"] = option(
        "category", "Missing text is a category of its own, or gets the commonest.", needs=[TABLE]
    )
    decimal: Literal["auto", "point", "comma"] = option("auto", "The decimal mark.", needs=[TABLE])
    date_order: Literal["auto", "dmy", "mdy", "ymd"] = option(
        "auto", "The order of day, month and year in dates.", needs=[TABLE]
    )
    channels: Literal["auto", "first", "last"] = option(
        "auto", "The channel axis of the samples.", needs=[CHANNELS]
    )
    folders: Literal["auto", "classes", "splits"] = option(
        "auto", "What the subfolders of --data are.", needs=[FOLDER]
    )
    image_size: int = option(
        0, "The side to which images are scaled; 0 chooses one.", 0, 4096, needs=[FOLDER, TIMM]
    )
    fit: Literal["whole", "centre", "random"] = option(
        "whole", "The part of an image to use; random takes resized crops.", needs=[FOLDER]
    )
    resident_gb: float = option(
        4.0, "A folder larger than this loads by batches; on a GPU, so does an array.", 0
    )

    test_fraction: float = option(0.2, "The share held out to test.", 1e-9, 0.9, needs=[TEST_DRAW])
    val_fraction: float = option(
        0.0, "The share of the training data held out to validate.", 0, 0.9
    )
    stop_fraction: float | None = option(
        None, "The share of the training data that picks the best epoch; 0.15 of a table.", 0, 0.9
    )
    fraction: float = option(1.0, "The share of each class to train on.", 1e-9, 1)
    split_seed: int = option(0, "Seed for drawing the splits.", 0, 2**32 - 1, needs=[DRAW])
    group_duplicates: bool = option(
        True, "Keep equal samples on one side of a drawn split.", needs=[DRAW]
    )
