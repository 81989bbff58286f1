"""`adamix train`: a whole run, from its options to its folder of results."""

import csv
import dataclasses
import io
import statistics
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import tomli_w
import torch
from rich.console import Console
from rich.progress import Progress

from adamix_ext.train import arrays, storage
from adamix_ext.train.checkpoint import Checkpoint, History, differences, expect_same_run
from adamix_ext.train.classifier import save_classifier
from adamix_ext.train.config import Config, as_table, read_toml, resolve
from adamix_ext.train.data import load_data
from adamix_ext.train.report import draw_report
from adamix_ext.train.trainer import Trainer
from adamix_ext.train.world import join_world

CHECKPOINT, CONFIG = "checkpoint.safetensors", "config.toml"


def train(
    config: Config, out: Path | None = None, resume: bool = False, quiet: bool = False
) -> dict[str, Any]:
    """Trains, writes the results to `out` or to a new folder under runs/, and returns the summary."""
    with join_world(config.device) as world, ExitStack() as stack:
        leader = world.rank == 0
        torch.backends.cudnn.benchmark = True
        if config.data not in ("digits", *arrays.NAMED):
            config = dataclasses.replace(
                config, data=str(Path(config.data).expanduser().absolute())
            )
        # The leader goes first, so that one process downloads.
        data = load_data(config) if leader else None
        world.from_leader(None)
        data = data or load_data(config)
        config = resolve(config, data.sample_shape, len(data.splits["train"].y), world.device)
        epochs, options = config.epochs or 0, as_table(config)
        identity = options | {"the data's fingerprint": data.fingerprint, "processes": world.size}
        trainer = Trainer(config, data, world)

        out, checkpoint = out or _default_folder(config, resume), None
        if leader:
            stack.enter_context(storage.claim_folder(out, CONFIG if resume else None))
            if (out / CHECKPOINT).exists():
                checkpoint = Checkpoint.load(out / CHECKPOINT)
                expect_same_run(out / CHECKPOINT, checkpoint.identity, identity)
            elif (out / CONFIG).exists():
                expect_same_run(out / CONFIG, read_toml(out / CONFIG), options)
            storage.write_atomically(out / CONFIG, tomli_w.dumps(options))
        history: History = []
        if checkpoint := world.from_leader(checkpoint):
            checkpoint.restore(trainer.objective, trainer.optimizer)
            history = checkpoint.history

        console = Console(stderr=True, quiet=quiet or not leader, markup=False, highlight=False)
        console.print(
            f"{config.method}, {config.model}, {world.device}, {config.precision}: writing to {out}"
        )
        with Progress(console=console) as progress:
            steps = trainer.steps_per_epoch
            bar = progress.add_task(
                "training", total=epochs * steps, completed=len(history) * steps
            )
            for epoch in range(len(history) + 1, epochs + 1):
                start = time.perf_counter()
                row = {"epoch": epoch} | trainer.train_epoch(
                    epoch - 1, lambda: progress.advance(bar)
                )
                row["train_seconds"] = time.perf_counter() - start
                if epoch % config.eval_every == 0 or epoch > epochs - scored_epochs(epochs):
                    for name in sorted(data.splits.keys() - {"train"}):
                        row |= trainer.evaluate(name)
                    status = f"epoch {epoch}/{epochs}  loss {row['loss']:.3f}  test error {row['test_error']:.2f}%"
                    progress.update(bar, description=status)
                    if not console.is_terminal:
                        console.print(status)
                history.append(row | {"seconds": time.perf_counter() - start})
                if leader:
                    Checkpoint.of(trainer.objective, trainer.optimizer, identity, history).save(
                        out / CHECKPOINT
                    )
                    _write_metrics(out, history)

        summary = summarise(config, history) | {"out": str(out)}
        if leader:
            _write_metrics(out, history)
            save_classifier(
                out / "classifier.safetensors", trainer.objective.classifier, config, data
            )
            draw_report(out / "report.png", trainer, history)
            storage.write_json(out / "summary.json", summary)
        return summary


def scored_epochs(epochs: int) -> int:
    return 10 if epochs >= 40 else max(epochs // 4, 1)


def summarise(config: Config, history: History) -> dict[str, Any]:
    last, scored = history[-1], history[-scored_epochs(len(history)) :]
    summary: dict[str, Any] = {
        "method": config.method,
        "epochs": config.epochs,
        "seed": config.seed,
    }
    summary |= {
        name: statistics.median(row[name] for row in scored)
        for name in last
        if name.endswith("_error")
    }
    if config.method == "adamixup":
        for name in "alpha", "delta", "gamma":
            by_fold = [last[f"{name}_{fold}"] for fold in range(2, config.fold + 1)]
            summary |= {name: statistics.fmean(by_fold), f"{name}_by_fold": by_fold}
        summary |= {name: last[name] for name in ("intrusion_loss", "clean_loss", "mixed_loss")}
    return summary | {
        name: sum(row[name] for row in history) for name in ("train_seconds", "seconds")
    }


def _default_folder(config: Config, resume: bool) -> Path:
    *used, free = storage.numbered_folders(f"{Path(config.data).stem}-{config.method}")
    for folder in reversed(used) if resume else ():
        if (folder / CONFIG).exists() and not differences(
            read_toml(folder / CONFIG), as_table(config)
        ):
            return folder
    return free


def _write_metrics(out: Path, history: History) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(max(history, key=len)), lineterminator="\n")
    writer.writeheader()
    writer.writerows(history)
    storage.write_atomically(out / "metrics.csv", text.getvalue())
