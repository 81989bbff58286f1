"""What a run tells: its opening lines, summary.json, its tables and its last line."""

import statistics
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from adamix_ext.data.splits import TITLES
from adamix_ext.errors import listed, printable
from adamix_ext.runs.files import as_csv
from adamix_ext.train import pretrained
from adamix_ext.train.loop import Evaluation, History, Trainer
from adamix_ext.train.tasks import TASKS


def opening_lines(trainer: Trainer, out: Path) -> list[str]:
    config, preprocessing = trainer.config, trainer.preprocessing
    are_images, shifts = len(preprocessing.input_shape) == 3, trainer.batches["train"].pad
    whose = "the training samples'" if config.normalise == "data" else "the model's own"
    scaling = f"by {whose} mean and standard deviation"
    if are_images:
        mean, std = (listed(f"{v:.4g}" for v in x) for x in (preprocessing.mean, preprocessing.std))
        scaling += f" ({mean} ± {std})"
    if preprocessing.input_size:
        scaling += f", and resized to {config.image_size} pixels"
    steps = {
        trainer.learner.method.describe(config): True,
        f"{config.copies} noisy copies of std {config.noise_std:g}": config.copies,
        f"label smoothing {config.smoothing:g}": config.smoothing,
        "random resized crops": config.fit == "random" and preprocessing.files,
        f"shifts of up to {shifts} pixels": shifts,
        "flips" if config.flip else "no flips": are_images,
    }
    model, rate = config.model, f"{config.lr:g}"
    if config.head_factor != 1:
        rate += f" (the head at {config.lr * config.head_factor:g})"
    if config.freeze or (pretrained.is_timm(model) and not config.pretrained):
        model += ", its head alone" if config.freeze else ", from scratch"
    return [
        f"data: {config.data}",
        *(f"  {line}" for line in (*trainer.data.describe(), f"scaling: {scaling}")),
        f"augmentation: {'; '.join(step for step, is_on in steps.items() if is_on)}",
        f"model: {model}; {config.optimizer} at {rate}, {trainer.epochs} epochs of "
        f"{trainer.steps_per_epoch} × {trainer.batch_size}; {trainer.world.device}, "
        f"{config.precision}; seed {config.seed}",
        f"results: {out}",
    ]


def scores_in(metrics: Mapping[str, Any], task: str, splits: Iterable[str]) -> str:
    values = {TITLES[name]: metrics.get(f"{name}_{TASKS[task].metric}") for name in splits}
    shown = TASKS[task].shown
    return ", ".join(f"{name} {shown.format(v)}" for name, v in values.items() if v is not None)


def last_line(summary: Mapping[str, Any]) -> str:
    line = scores_in(
        summary, summary["task"], [s for s in ("val", "test") if s in summary["samples"]]
    )
    if summary.get("test_r2") is not None:
        line += f", R² {summary['test_r2']:.3f}"
    if untested := summary.get("untested_classes"):
        line += f" (untested, for lack of held-out samples: {listed(untested)})"
    if "best_epoch" in summary:
        line += f", at epoch {summary['best_epoch']}"
    return printable(f"{line}, in {summary['seconds']:.0f} s: {summary['out']}")


def summarise(trainer: Trainer, results: Mapping[str, Evaluation]) -> dict[str, Any]:
    """`results` are those of the saved model."""
    config, data, history, final = trainer.config, trainer.data, trainer.history, [*results][-1]
    metrics: dict[str, Any] = {}
    for split, result in results.items():
        for name, value in result.metrics.items():
            last: Any = [
                row.get(f"{split}_{name}", value) for row in history[-trainer.scored_epochs :]
            ]
            is_exact = value is None or trainer.best_weights
            # Programs read test_, also where the data's only held-out split is called validation.
            metrics[f"test_{name}"] = value if is_exact else statistics.median(last)
            metrics[f"{split}_{name}"] = metrics[f"test_{name}"]
    samples = trainer.steps * trainer.batch_size * trainer.world.size * trainer.cost
    return {
        "method": config.method,
        "task": config.task,
        "epochs": trainer.epochs,
        **({"best_epoch": trainer.best_epoch()} if trainer.best_weights else {}),
        "seed": config.seed,
        **metrics,
        **trainer.learner.summary(history[-1]),
        **{name: sum(row[name] for row in history) for name in ("train_seconds", "seconds")},
        "samples_through_model": samples,
        "samples": {name: len(split.y) for name, split in data.splits.items()},
        "skipped_files": sum(data.skipped.values()),
        **trainer.task.summary(results[final].predicted, data.splits[final].y),
        "data_checksum": data.checksum,
    }


def metrics_csv(history: History) -> str:
    names = list(dict.fromkeys([*max(history, key=len), *history[-1]]))
    return as_csv([names, *([row.get(name) for name in names] for row in history)])


def held_out_csv(trainer: Trainer, results: Mapping[str, Evaluation]) -> str:
    rows: list[Any] = [("split", "sample", "label", "prediction")]
    for name in sorted(results):
        split, in_own_terms = trainer.data.splits[name], trainer.task.in_own_terms
        labels = in_own_terms(split.y) if trainer.data.target.classes else split.labels.tolist()
        columns = split.names.tolist(), labels, in_own_terms(results[name].predicted)
        rows += [(name, *row) for row in zip(*columns, strict=True)]
    return as_csv(rows)
