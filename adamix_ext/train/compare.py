"""`adamix compare`: several methods over several seeds."""

import re
import statistics
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

from rich.table import Table

from adamix_ext.data.dataset import load_data
from adamix_ext.errors import UserError
from adamix_ext.runs import files
from adamix_ext.runs.figures import finish_axes, new_figure, save_figure
from adamix_ext.runs.options import build
from adamix_ext.train.config import Config, resolve
from adamix_ext.train.run import train
from adamix_ext.train.world import choose_device


def parse_method(text: str) -> dict[str, Any]:
    """The options of NAME[:OPTION=VALUE]..., such as adamixup:fold=3:policy=paper."""
    name, *settings = text.split(":")
    options: dict[str, Any] = {"method": name}
    for setting in settings:
        key, equals, value = setting.partition("=")
        if not equals:
            raise UserError(f"a method is NAME or NAME:OPTION=VALUE, got {text!r}")
        options[key] = value
        with suppress(tomllib.TOMLDecodeError):  # a bare word stays a string
            options[key] = tomllib.loads(f"value = {value}")["value"]
    return options


def compare(
    options: dict[str, Any],
    methods: list[str],
    seeds: int,
    out: Path | None = None,
    resume: bool = False,
    quiet: bool = False,
) -> list[dict[str, Any]]:
    """Runs each method under `seeds` seeds, from options["seed"] on, and returns a row for each."""
    if seeds < 1 or not methods:
        raise UserError(f"a comparison needs a method and a seed, got {len(methods)} and {seeds}")
    base = build(Config, options)
    numbers = range(base.seed, base.seed + seeds)
    variants = {method: options | parse_method(method) for method in methods}
    # A row that alone was compiled would look faster than its method is.
    shared = {"compile": _any_compiles([build(Config, variant) for variant in variants.values()])}
    runs = {
        (method, seed): build(Config, shared | variants[method] | {"seed": seed})
        for seed in numbers
        for method in methods
    }
    if out is None:
        *used, out = files.numbered_folders(f"{Path(base.data).stem}-compare")
        out = used[-1] if resume and used else out
    with files.claim_folder(out, "compare.json" if resume else None):
        if not (out / "compare.json").exists():
            files.write_json(out / "compare.json", [])
        summaries = {
            (method, seed): train(
                config, out / re.sub(r"[^\w.=-]", "_", method) / f"seed-{seed}", resume, quiet
            )
            for (method, seed), config in runs.items()
        }
        rows = [
            _aggregate(method, [summaries[method, seed] for seed in numbers]) for method in methods
        ]
        _draw(out / "compare.png", Path(base.data).name, rows)
        files.write_json(out / "compare.json", rows)
    return rows


def _any_compiles(configs: list[Config]) -> bool:
    """Whether a run that leaves the choice open would compile on its own."""
    for config in configs:
        device = choose_device(config.device)
        if config.compile is None and device.type == "cuda":
            data = load_data(config)
            if resolve(config, data.sample_shape, len(data.splits["train"].y), device).compile:
                return True
    return False


def _aggregate(method: str, summaries: list[dict[str, Any]]) -> dict[str, Any]:
    row: dict[str, Any] = {"method": method, "epochs": summaries[0]["epochs"]}
    for name, value in summaries[0].items():
        if isinstance(value, float):
            values = [summary[name] for summary in summaries]
            spread = statistics.stdev(values) if len(values) > 1 else None
            row[name] = {"mean": statistics.fmean(values), "std": spread, "values": values}
    return row


def mean_and_spread(figure: dict[str, Any]) -> str:
    return f"{figure['mean']:.2f}" + ("" if figure["std"] is None else f" ± {figure['std']:.2f}")


def table(rows: list[dict[str, Any]]) -> Table:
    errors = [name for name in ("val_error", "test_error") if all(name in row for row in rows)]
    result = Table(
        "method", "epochs", *(f"{name.replace('_', ' ')} (%)" for name in errors), "wall time (s)"
    )
    for row in rows:
        result.add_row(
            row["method"],
            str(row["epochs"]),
            *(mean_and_spread(row[name]) for name in errors),
            f"{row['seconds']['mean']:.1f}",
        )
    return result


def _draw(path: Path, name: str, rows: list[dict[str, Any]]) -> None:
    figure = new_figure(
        f"{name}: each seed, and the mean ± standard deviation", 11, 1.6 + 0.5 * len(rows)
    )
    errors, times = figure.subplots(1, 2, sharey=True)
    for place, row in enumerate(rows):
        error = row["test_error"]
        errors.plot(error["values"], [place] * len(error["values"]), "o", color="C0", alpha=0.35)
        errors.errorbar(error["mean"], place, xerr=error["std"], fmt="D", color="black", capsize=4)
        times.barh(place, row["seconds"]["mean"], 0.5, color="C0")
    errors.set_yticks(range(len(rows)), [row["method"] for row in rows], parse_math=False)
    errors.invert_yaxis()
    finish_axes(errors, "", "test error (%)")
    finish_axes(times, "", "wall time of a run (s)")
    save_figure(path, figure)
