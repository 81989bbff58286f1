"""`adamix train`: a whole run, from its options to its folder of results."""

import time
from collections.abc import Callable, Collection
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from rich.console import Console

from adamix_ext.data.dataset import Dataset, Loader
from adamix_ext.migrations import FORMAT_VERSION
from adamix_ext.runs.files import write_atomically, write_json
from adamix_ext.runs.folders import claim_folder, new_folder
from adamix_ext.runs.machine import has_bfloat16, new_console, progress_bars
from adamix_ext.runs.options import Options, as_toml, refuse_unused
from adamix_ext.runs.tensor_files import as_corrupt_file_error
from adamix_ext.train import stored, summary
from adamix_ext.train.checkpoint import Checkpoint
from adamix_ext.train.config import Config
from adamix_ext.train.loop import Trainer
from adamix_ext.train.predictor import Predictor
from adamix_ext.train.recipes import as_options, data_options, resolve, unused_options
from adamix_ext.train.report import draw_report
from adamix_ext.train.stored import CHECKPOINT, CONFIG, METRICS, StoredRun
from adamix_ext.train.world import World, join_world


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
        leader, loader, before = world.rank == 0, loader or Loader(), StoredRun()
        console, stem = new_console(quiet or not leader), Path(data_options(given).data).stem
        if leader and resume and not out:
            out = stored.find_run(stem, given, loader, world.device)
        if leader and out:  # The folder is locked before it is looked at.
            stack.enter_context(claim_folder(out, *([CONFIG] if resume else [])))
            before = StoredRun.read(out, given, loader)
        out, before = world.from_leader((out, before))

        config, data = _configure(given, flags, before, loader, world)
        identity = as_options(config) | {"data_checksum": data.checksum, "processes": world.size}
        notes = before.expect_same_run(identity, data)
        if before.is_finished():
            console.print("resumed after epoch {epochs} of {epochs}".format(**before.summary))
            return before.summary | {"out": str(out)}

        torch.backends.cudnn.benchmark = True
        trainer = Trainer(
            config, data, world, bool(before.checkpoint), new_console(not leader).print
        )
        if leader and not out:
            out = stack.enter_context(claim_folder(new_folder(f"{stem}-{config.method}")))
        out = Path(str(world.from_leader(out)))
        if before.checkpoint:
            with as_corrupt_file_error(out / CHECKPOINT, "doesn't fit these classes or features"):
                before.checkpoint.restore(trainer)
            notes.append(f"resumed after epoch {len(trainer.history)} of {trainer.epochs}")
        if leader and not before.summary:
            write_atomically(
                out / CONFIG, as_toml(as_options(config) | {"format_version": FORMAT_VERSION})
            )
        console.print("\n".join([*summary.opening_lines(trainer, out), *notes]))
        _train_epochs(trainer, identity, out, console)
        return _finish(trainer, out, keep_files=bool(before.summary))


def _configure(
    given: Options, flags: Collection[str], before: StoredRun, loader: Loader, world: World
) -> tuple[Config, Dataset]:
    """Options that are left open take a stored run's values, and then the recipes'."""
    if not has_bfloat16(world.device):
        before.options.pop("precision", None)
    options = {**before.options, **given}
    preparation = before.checkpoint.preparation if before.checkpoint else None
    data = world.leader_first(lambda: loader.load(data_options(options), preparation))
    config = resolve(options, data, world.device)
    refuse_unused(() if before.options else flags, unused_options(config, data))
    return config, data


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
    config, data, model = trainer.config, trainer.data, trainer.learner.model
    results = trainer.evaluations  # none where a run resumed after its last epoch
    if trainer.best_weights:
        model.load_state_dict(trainer.best_weights)
    if trainer.best_weights or not results:
        results = {name: trainer.evaluate(name, as_saved=True) for name in data.held_out}
    result = summary.summarise(trainer, results) | {"out": str(out)}
    saved = Predictor(trainer.preprocessing, model, data.target)
    predicted = results[data.held_out[-1]].predicted
    writers: dict[str, Callable[[Path], None]] = {
        saved.file_name: lambda path: saved.save(path, config.model, config.width),
        METRICS: lambda path: write_atomically(path, summary.metrics_csv(trainer.history)),
        stored.HELD_OUT: lambda path: write_atomically(
            path, summary.held_out_csv(trainer, results)
        ),
        stored.REPORT: lambda path: draw_report(path, trainer, result, predicted),
        stored.SUMMARY: lambda path: write_json(path, result),  # last, as it marks a finished run
    }
    for name, write in writers.items():
        if trainer.world.rank == 0 and not (keep_files and (out / name).exists()):
            write(out / name)
    return result
