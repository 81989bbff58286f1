"""What a run tells: its opening lines, summary.json, its tables and its last line."""

import statistics
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from adamix_ext.data.dataset import Dataset
from adamix_ext.data.splits import TITLES
from adamix_ext.errors import listed
from adamix_ext.runs.files import as_csv
from adamix_ext.train import pretrained
from adamix_ext.train.checkpoint import History
from adamix_ext.train.loop import Trainer


def opening_lines(trainer: Trainer, data: Dataset, out: Path) -> list[str]:
    config, preprocessing = trainer.config, trainer.preprocessing
    whose = "the training samples'" if config.normalise == "data" else "the model's own"
    scaling = f"by {whose} mean and standard deviation"
    if len(preprocessing.input_shape) == 3:
        mean, std = (listed(f"{v:.4g}" for v in x) for x in (preprocessing.mean, preprocessing.std))
        scaling += f" ({mean} ± {std})"
    if preprocessing.input_size:
        scaling += f", and resized to {config.image_size} pixels"
    shifts = trainer.batches["train"].pad
    augmentation = [
        trainer.method.describe(config),
        *[f"{config.copies} noisy copies of std {config.noise_std:g}"] * bool(config.copies),
        *[f"label smoothing {config.smoothing:g}"] * bool(config.smoothing),
        *["random resized crops"] * (config.fit == "random" and bool(preprocessing.files)),
        *[f"shifts of up to {shifts} pixels"] * bool(shifts),
        *["flips" if config.flip else "no flips"] * (len(preprocessing.input_shape) == 3),
    ]
    model, rate = config.model, f"{config.lr:g}"
    rate += f" (the head at {config.lr * config.head_factor:g})" * (config.head_factor != 1)
    if pretrained.is_timm(model):
        model += ", from scratch" * (not config.pretrained) + ", its head alone" * config.freeze
    return [
        f"data: {config.data}",
        *(f"  {line}" for line in (*data.describe(), f"scaling: {scaling}")),
        f"augmentation: {'; '.join(augmentation)}",
        f"model: {model}; {config.optimizer} at {rate}, {trainer.epochs} epochs of "
        f"{trainer.steps_per_epoch} × {trainer.batch_size}; {trainer.world.device}, "
        f"{config.precision}; seed {config.seed}",
        f"results: {out}",
    ]


def errors_in(figures: Mapping[str, Any], splits: Any) -> str:
    held_out = [name for name in ("val", "test") if name in splits]
    return ", ".join(f"{TITLES[name]} error {figures[f'{name}_error']:.2f}%" for name in held_out)


def last_line(summary: Mapping[str, Any]) -> str:
    line = errors_in(summary, summary["samples"])
    if untested := summary["untested_classes"]:
        line += f" (untested, for lack of held-out samples: {listed(untested)})"
    return f"{line}, in {summary['seconds']:.0f} s: {summary['out']}"


def scored_epochs(epochs: int) -> int:
    return 10 if epochs >= 40 else max(epochs // 4, 1)


def summarise(
    trainer: Trainer, data: Dataset, history: History, predicted: Tensor
) -> dict[str, Any]:
    """`predicted` is of the data's final split."""
    config, scored = trainer.config, history[-scored_epochs(len(history)) :]
    figures: dict[str, Any] = {
        name: statistics.median(row[name] for row in scored if name in row)
        for name in history[-1]
        if name.endswith(("_error", "_log_loss"))
    }
    # Programs read these keys, also where the data's only held-out split is called validation.
    for name in "error", "top5_error", "log_loss":
        figures[f"test_{name}"] = figures.get(f"{data.final_split}_{name}")
    if len(data.classes) <= 5:
        figures |= {f"{split}_top5_error": None for split in {"test", *data.splits} - {"train"}}
    y = data.splits[data.final_split].y
    counts, wrong = (
        v.bincount(minlength=len(data.classes)).tolist() for v in (y, y[predicted != y])
    )
    by_class = list(zip(data.classes, wrong, counts, strict=True))
    return {
        "method": config.method,
        "epochs": trainer.epochs,
        "seed": config.seed,
        **figures,
        **trainer.method.summary(history[-1]),
        **{name: sum(row[name] for row in history) for name in ("train_seconds", "seconds")},
        "samples_through_model": trainer.steps
        * trainer.batch_size
        * trainer.world.size
        * trainer.cost,
        "samples": {name: len(data.splits[name].y) for name in TITLES if name in data.splits},
        "skipped_files": sum(data.skipped.values()),
        "classes": data.classes,
        "class_errors": {str(name): 100 * bad / n if n else None for name, bad, n in by_class},
        "untested_classes": [name for name, _, n in by_class if not n],
        **data.checksums,
    }


def metrics_csv(history: History) -> str:
    names = list(dict.fromkeys([*max(history, key=len), *history[-1]]))
    return as_csv([names, *([row.get(name) for name in names] for row in history)])


def held_out_csv(data: Dataset, root: str, predicted: Mapping[str, Tensor]) -> str:
    rows: list[Any] = [("split", "sample", "label", "prediction")]
    classes = np.array(data.classes)
    for name, ids in predicted.items():
        split = data.splits[name]
        samples = split.names.tolist()
        if data.preprocessing.files:
            samples = [str(Path(file).relative_to(root)) for file in samples]
        labels = (classes[part.numpy()].tolist() for part in (split.y, ids))
        rows += [(name, *row) for row in zip(samples, *labels, strict=True)]
    return as_csv(rows)
