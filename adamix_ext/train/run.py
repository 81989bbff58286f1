"""`adamix train`: a whole run, from its options to its folder of results."""

import dataclasses
import functools
import time
from collections.abc import Callable, Collection, Generator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import torch
from rich.console import Console

from adamix_ext.data.dataset import Dataset, Source, load_dataset
from adamix_ext.runs.files import write_atomically, write_json
from adamix_ext.runs.folders import claim_folder
from adamix_ext.runs.machine import has_bfloat16, new_console, progress_bars
from adamix_ext.runs.options import Options, as_toml, refuse_unused
from adamix_ext.runs.tensor_files import blaming
from adamix_ext.train import classifier, stored
from adamix_ext.train.checkpoint import Checkpoint, History
from adamix_ext.train.config import Config
from adamix_ext.train.loop import Trainer
from adamix_ext.train.recipes import own_options, resolve, source_of, unused_options
from adamix_ext.train.report import draw_report
from adamix_ext.train.stored import CHECKPOINT, CONFIG, SUMMARY
from adamix_ext.train.summary import (
    errors_in,
    held_out_csv,
    metrics_csv,
    opening_lines,
    scored_epochs,
    summarise,
)
from adamix_ext.train.world import World, join_world

HELD_OUT, METRICS, REPORT = "held-out.csv", "metrics.csv", "report.png"
_RESULTS = classifier.FILE, METRICS, HELD_OUT, REPORT
Loader = Callable[[Source], Dataset]


def new_loader() -> Loader:
    """It keeps the last data that it read."""
    return functools.lru_cache(1)(load_dataset)


def train(
    given: Options,
    out: Path | None = None,
    resume: bool = False,
    quiet: bool = False,
    flags: Collection[str] = (),
    load: Loader | None = None,
) -> dict[str, Any]:
    """Trains, writes the results to `out` or a new folder under runs/, and returns the summary.

    Args:
        flags: those of the `given` options that must each have an effect.
    """
    with join_world(given.get("device", "auto")) as world, ExitStack() as stack:
        leader = world.rank == 0
        config, data, out = _plan(given, out, resume, flags, load or new_loader(), world)
        identity = dataclasses.asdict(config) | data.checksums | {"processes": world.size}
        checkpoint, finished = world.from_leader(
            stored.progress(out, identity) if leader and resume else (None, {})
        )
        console = new_console(quiet or not leader)
        # Release 0.1's summary lacks today's figures, which its checkpoint can give.
        is_whole = "samples" in finished and all((out / name).exists() for name in _RESULTS)
        if finished and (is_whole or not checkpoint):
            if leader and checkpoint:
                stack.enter_context(claim_folder(out, CONFIG))
                console.print(f"resumed after epoch {finished['epochs']} of {finished['epochs']}")
            return finished | {"out": str(out)}

        torch.backends.cudnn.benchmark = True
        trainer = Trainer(config, data, world, bool(checkpoint), new_console(not leader).print)
        history = _restore(trainer, checkpoint, data, out) if checkpoint else []
        if leader:
            stack.enter_context(claim_folder(out, CONFIG if resume else None))
        if leader and not finished:
            write_atomically(out / CONFIG, as_toml(dataclasses.asdict(config)))
        console.print("\n".join(opening_lines(trainer, data, out)))
        if history:
            console.print(f"resumed after epoch {len(history)} of {trainer.epochs}")

        next_save = 0.0
        for row in stack.enter_context(closing(_epochs(trainer, len(history), console))):
            history.append(row)
            due = (start := time.perf_counter()) >= next_save or len(history) == trainer.epochs
            if leader and due:
                state = Checkpoint.of(trainer.method, trainer.step.optimizer, identity, history)
                state.save(out / CHECKPOINT)
                write_atomically(out / METRICS, metrics_csv(history))
                # Where epochs are short, saving after each would take longer than training.
                next_save = start + 10 * (time.perf_counter() - start)
        return _finish(trainer, data, history, out, keep_files=bool(finished))


def _plan(
    given: Options,
    out: Path | None,
    resume: bool,
    flags: Collection[str],
    load: Loader,
    world: World,
) -> tuple[Config, Dataset, Path]:
    def resolved(options: Options) -> Config:
        return resolve(options, load(source_of(options)), world.device)

    before: dict[str, Any] = {}
    if world.rank == 0:
        out = out or stored.default_folder(given, resume, resolved)
        before = stored.stored_options(out) if resume else {}
    out, before = world.from_leader((out, before))
    assert out is not None
    if not has_bfloat16(world.device):
        before.pop("precision", None)
    options = own_options(before | dict(given))
    stored.expect_same(out / CONFIG, before, options)  # before any data is read
    data = world.leader_first(lambda: load(source_of(options)))
    config = resolved(options)
    if before:  # an older release didn't store every option
        was = resolve(before | {"data": config.data}, data, world.device)
        stored.expect_same(out / CONFIG, dataclasses.asdict(was), dataclasses.asdict(config))
    else:
        refuse_unused(flags, unused_options(config, data))
    return config, data, out


def _restore(trainer: Trainer, checkpoint: Checkpoint, data: Dataset, out: Path) -> History:
    with blaming(out / CHECKPOINT):
        checkpoint.restore(trainer.method, trainer.step.optimizer)
    # Format 1 calls a lone validation split test.
    return [
        {name.replace("test_", f"{data.final_split}_"): value for name, value in row.items()}
        for row in checkpoint.history
    ]


def _epochs(
    trainer: Trainer, done: int, console: Console
) -> Generator[dict[str, float], None, None]:
    """Trains and evaluates each epoch that is left, and yields its row of metrics.csv."""
    epochs = trainer.epochs
    with progress_bars(console) as progress:
        taken = done * trainer.steps_per_epoch
        bar = progress.add_task("training", total=trainer.steps, completed=taken)
        for epoch in range(done + 1, epochs + 1):
            start = time.perf_counter()
            row = {"epoch": epoch} | trainer.train_epoch(epoch - 1, lambda: progress.advance(bar))
            row["train_seconds"] = time.perf_counter() - start
            if epoch % trainer.config.eval_every == 0 or epoch > epochs - scored_epochs(epochs):
                for name in sorted(trainer.batches.keys() - {"train"}):
                    row |= trainer.evaluate(name, as_saved=epoch == epochs).metrics
                status = f"epoch {epoch}/{epochs}  loss {row['loss']:.3f}  "
                status += errors_in(row, trainer.batches)
                progress.update(bar, description=status)
                if not console.is_terminal:
                    console.print(status)
            yield row | {"seconds": time.perf_counter() - start}


def _finish(
    trainer: Trainer, data: Dataset, history: History, out: Path, keep_files: bool
) -> dict[str, Any]:
    held_out = sorted(data.splits.keys() - {"train"})
    predicted = {name: trainer.evaluate(name, as_saved=True).predicted for name in held_out}
    summary = summarise(trainer, data, history, predicted[data.final_split])
    summary["out"] = str(out)
    saved = classifier.Classifier(trainer.preprocessing, trainer.method.classifier, data.classes)
    writers: dict[str, Callable[[Path], None]] = {
        classifier.FILE: lambda path: saved.save(path, trainer.architecture),
        METRICS: lambda path: write_atomically(path, metrics_csv(history)),
        HELD_OUT: lambda path: write_atomically(
            path, held_out_csv(data, trainer.config.data, predicted)
        ),
        REPORT: lambda path: draw_report(path, trainer, data, history, summary["class_errors"]),
        SUMMARY: lambda path: write_json(path, summary),  # last, as it marks a finished run
    }
    for name, write in writers.items() if trainer.world.rank == 0 else ():
        if not (keep_files and (out / name).exists()):
            write(out / name)
    return summary
