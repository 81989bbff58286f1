"""`adamix train`: a whole run, from its options to its folder of results."""

import csv
import dataclasses
import functools
import io
import statistics
import time
from collections.abc import Generator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import torch
from rich.console import Console
from rich.progress import Progress

from adamix_ext.data import arrays
from adamix_ext.data.dataset import load_data
from adamix_ext.runs import files
from adamix_ext.train.checkpoint import Checkpoint, History, differences, expect_same_run
from adamix_ext.train.classifier import save_classifier
from adamix_ext.train.config import Config, as_table, as_toml, read_toml, resolve
from adamix_ext.train.loop import Trainer
from adamix_ext.train.report import draw_report
from adamix_ext.train.world import join_world

CHECKPOINT, CONFIG = "checkpoint.safetensors", "config.toml"


def train(
    config: Config, out: Path | None = None, resume: bool = False, quiet: bool = False
) -> dict[str, Any]:
    """Trains, writes the results to `out` or a new folder under runs/, and returns the summary."""
    with join_world(config.device) as world, ExitStack() as stack:
        leader = world.rank == 0
        torch.backends.cudnn.benchmark = True
        if config.data not in ("digits", *arrays.NAMED):
            config = dataclasses.replace(
                config, data=str(Path(config.data).expanduser().absolute())
            )
        data = world.leader_first(functools.partial(load_data, config))
        config = resolve(config, data.sample_shape, len(data.splits["train"].y), world.device)
        identity = as_table(config) | {
            "data_fingerprint": data.fingerprint,
            "processes": world.size,
        }
        trainer = Trainer(config, data, world)

        out, checkpoint = out or _default_folder(config, resume), None
        if leader:
            stack.enter_context(files.claim_folder(out, CONFIG if resume else None))
            checkpoint = _open_folder(out, config, identity)
        history: History = []
        if checkpoint := world.from_leader(checkpoint):
            checkpoint.restore(trainer.objective, trainer.step.optimizer)
            history = checkpoint.history

        console = Console(stderr=True, quiet=quiet or not leader, markup=False, highlight=False)
        console.print(f"{config.method}, {config.model}, {world.device}, {config.precision}: {out}")
        next_save = 0.0
        for row in stack.enter_context(closing(_epochs(trainer, len(history), console))):
            history.append(row)
            if not leader:
                continue
            if (start := time.perf_counter()) >= next_save or len(history) == config.epochs:
                Checkpoint.of(trainer.objective, trainer.step.optimizer, identity, history).save(
                    out / CHECKPOINT
                )
                # Where epochs are short, saving after each would take longer than training.
                next_save = start + 10 * (time.perf_counter() - start)
            _write_metrics(out, history)

        summary = summarise(config, history) | {"out": str(out)}
        if leader:
            _write_metrics(out, history)
            save_classifier(
                out / "classifier.safetensors", trainer.objective.classifier, config, data
            )
            draw_report(out / "report.png", trainer, history)
            files.write_json(out / "summary.json", summary)
        return summary


def _epochs(
    trainer: Trainer, done: int, console: Console
) -> Generator[dict[str, float], None, None]:
    """Trains and evaluates each epoch that is left, and yields its row of metrics.csv."""
    epochs, steps = trainer.config.epochs or 0, trainer.steps_per_epoch
    with Progress(console=console) as progress:
        bar = progress.add_task("training", total=epochs * steps, completed=done * steps)
        for epoch in range(done + 1, epochs + 1):
            start = time.perf_counter()
            row = {"epoch": epoch} | trainer.train_epoch(epoch - 1, lambda: progress.advance(bar))
            row["train_seconds"] = time.perf_counter() - start
            if epoch % trainer.config.eval_every == 0 or epoch > epochs - scored_epochs(epochs):
                for name in sorted(trainer.batches.keys() - {"train"}):
                    row |= trainer.evaluate(name)
                status = f"epoch {epoch}/{epochs}  loss {row['loss']:.3f}"
                status += f"  test error {row['test_error']:.2f}%"
                progress.update(bar, description=status)
                if not console.is_terminal:
                    console.print(status)
            yield row | {"seconds": time.perf_counter() - start}


def _open_folder(out: Path, config: Config, identity: dict[str, Any]) -> Checkpoint | None:
    """Refuses the folder of another run, and returns this run's checkpoint if it has one."""
    checkpoint = Checkpoint.load(out / CHECKPOINT) if (out / CHECKPOINT).exists() else None
    if checkpoint:
        expect_same_run(out / CHECKPOINT, checkpoint.identity, identity)
    elif (out / CONFIG).exists():
        expect_same_run(out / CONFIG, read_toml(out / CONFIG), as_table(config))
    files.write_atomically(out / CONFIG, as_toml(config))
    return checkpoint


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
    *used, free = files.numbered_folders(f"{Path(config.data).stem}-{config.method}")
    for folder in reversed(used) if resume else ():
        if (folder / CONFIG).exists() and not differences(
            read_toml(folder / CONFIG), as_table(config)
        ):
            return folder
    return free


def _write_metrics(out: Path, history: History) -> None:
    text = io.StringIO()
    fullest = max(history, key=len)
    writer = csv.DictWriter(text, list(fullest), lineterminator="\n")
    writer.writeheader()
    writer.writerows(history)
    files.write_atomically(out / "metrics.csv", text.getvalue())
