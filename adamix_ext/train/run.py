"""`adamix train`: a whole run, from its options to its folder of results."""

import time
from collections.abc import Collection
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from rich.console import Console

from adamix_ext import migrations
from adamix_ext.data.dataset import Loader
from adamix_ext.runs.files import write_atomically, write_json
from adamix_ext.runs.folders import claim_folder, new_folder
from adamix_ext.runs.machine import has_bfloat16, new_console, progress_bars
from adamix_ext.runs.options import Options, as_toml, refuse_unused
from adamix_ext.runs.tensor_files import as_corrupt_file_error
from adamix_ext.train import stored, summary
from adamix_ext.train.checkpoint import Checkpoint
from adamix_ext.train.config import Config
from adamix_ext.train.loop import Trainer
from adamix_ext.train.predictor import Predictor, model_files
from adamix_ext.train.recipes import as_options, data_options, resolve, unused_options
from adamix_ext.train.report import draw_report
from adamix_ext.train.stored import (
    CHECKPOINT,
    CONFIG,
    HELD_OUT,
    METRICS,
    REPORT,
    SUMMARY,
    StoredRun,
)
from adamix_ext.train.world import join_world


def train(
    given: Options,
    out: Path | None = None,
    resume: bool = False,
    quiet: bool = False,
    flags: Collection[str] = (),
    loader: Loader | None = None,
) -> dict[str, Any]:
    """Trains, writes the results to `out` or a new folder under runs/, and returns the summary.

    Args:
        flags: those of the `given` options that must each have an effect.
    """
    with join_world(given.get("device", "auto")) as world, ExitStack() as stack:
        leader, load, before = world.rank == 0, loader or Loader(), StoredRun()
        console, stem = new_console(quiet or not leader), Path(data_options(given).data).stem

        def resolved(options: Options) -> Config:
            return resolve(options, load.load(data_options(options)), world.device)

        # The folder is locked before it is looked at.
        if leader and resume and not out:
            out = stored.find_run(stem, given, resolved)
        if leader and out:
            stack.enter_context(claim_folder(out, *([CONFIG] if resume else [])))
            before = StoredRun.read(out, given, load)
        out, before = world.from_leader((out, before))
        checkpoint = before.checkpoint
        if not has_bfloat16(world.device):
            before.options.pop("precision", None)

        options, how = {**before.options, **given}, checkpoint.preparation if checkpoint else None
        data = world.leader_first(lambda: load.load(data_options(options), how))
        config = resolve(options, data, world.device)
        identity = as_options(config) | {"data_checksum": data.checksum, "processes": world.size}
        notes = []
        if not before.options:
            refuse_unused(flags, unused_options(config, data))
        elif out and (checkpoint or before.summary):
            record = checkpoint.identity if checkpoint else before.summary
            notes = stored.expect_same_data(
                out / (CHECKPOINT if checkpoint else SUMMARY), record, data
            )
            if checkpoint:
                stored.expect_same(out / CHECKPOINT, record, identity)
            is_whole = model_files(out) and all(
                (out / f).exists() for f in (HELD_OUT, METRICS, REPORT)
            )
            if before.summary and (is_whole or not checkpoint):
                console.print("resumed after epoch {epochs} of {epochs}".format(**before.summary))
                return before.summary | {"out": str(out)}

        torch.backends.cudnn.benchmark = True
        trainer = Trainer(config, data, world, bool(checkpoint), new_console(not leader).print)
        if leader and not out:
            out = stack.enter_context(claim_folder(new_folder(f"{stem}-{config.method}")))
        out = Path(str(world.from_leader(out)))
        if checkpoint:
            with as_corrupt_file_error(out / CHECKPOINT, "doesn't fit these classes or features"):
                checkpoint.restore(trainer)
            trainer.history = migrations.upgraded_history(checkpoint.history, data.held_out)
            notes.append(f"resumed after epoch {len(trainer.history)} of {trainer.epochs}")
        if leader and not before.summary:
            version = {"format_version": migrations.FORMAT_VERSION}
            write_atomically(out / CONFIG, as_toml(as_options(config) | version))
        console.print("\n".join([*summary.opening_lines(trainer, out), *notes]))
        _train_epochs(trainer, identity, out, console)
        return _finish(trainer, out, keep_files=bool(before.summary))


def _train_epochs(trainer: Trainer, identity: dict[str, Any], out: Path, console: Console) -> None:
    done, epochs, next_save = len(trainer.history), trainer.epochs, 0.0
    with progress_bars(console) as progress:
        taken = done * trainer.steps_per_epoch
        bar = progress.add_task("training", total=trainer.steps, completed=taken)
        for epoch in range(done + 1, epochs + 1):
            row = trainer.run_epoch(lambda: progress.advance(bar))
            if scores := summary.scores_in(row, trainer.task.name, trainer.data.held_out):
                status = f"epoch {epoch}/{epochs}  loss {row['loss']:.3f}  {scores}"
                progress.update(bar, description=status)
                if not console.is_terminal:
                    console.print(status)
            start = time.perf_counter()
            if trainer.world.rank == 0 and (start >= next_save or epoch == epochs):
                Checkpoint.of(trainer, identity).save(out / CHECKPOINT)
                write_atomically(out / METRICS, summary.metrics_csv(trainer.history))
                # Where epochs are short, saving after each would take longer than training.
                next_save = start + 10 * (time.perf_counter() - start)


def _finish(trainer: Trainer, out: Path, keep_files: bool) -> dict[str, Any]:
    config, data, model = trainer.config, trainer.data, trainer.method.model
    if trainer.best_weights:
        model.load_state_dict(trainer.best_weights)
    results = {name: trainer.evaluate(name, as_saved=True) for name in data.held_out}
    result = summary.summarise(trainer, results) | {"out": str(out)}

    def is_due(name: str) -> bool:
        return trainer.world.rank == 0 and not (keep_files and (out / name).exists())

    if trainer.world.rank == 0 and not (keep_files and model_files(out)):
        Predictor(trainer.preprocessing, model, data.target).save(out, config.model, config.width)
    if is_due(METRICS):
        write_atomically(out / METRICS, summary.metrics_csv(trainer.history))
    if is_due(HELD_OUT):
        write_atomically(out / HELD_OUT, summary.held_out_csv(trainer, results))
    if is_due(REPORT):
        draw_report(out / REPORT, trainer, result, results[data.held_out[-1]].predicted)
    if is_due(SUMMARY):  # last, as it marks a finished run
        write_json(out / SUMMARY, result)
    return result
