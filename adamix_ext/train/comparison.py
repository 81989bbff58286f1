"""The results of `adamix compare`: a row for each method, as a table, sentences and a picture."""

import dataclasses
import statistics
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from rich.table import Table

from adamix_ext.data.splits import TITLES
from adamix_ext.errors import UserError
from adamix_ext.runs.figures import finish_axes, new_figure, save_figure
from adamix_ext.train.stored import HELD_OUT, SUMMARY, read_summary
from adamix_ext.train.tasks import TASKS
from adamix_ext.train.verdict import paired_difference

Row = dict[str, Any]
Runs = dict[int, tuple[Path, dict[str, Any]]]  # by the seed: the folder and the summary


def rows_of(folders: Mapping[str, Path]) -> list[Row]:
    """From the finished runs in each method's folder. Each is paired with the first method."""
    runs = {method: found for method, folder in folders.items() if (found := _finished(folder))}
    first, *others = runs
    rows = {method: _aggregate(method, each) for method, each in runs.items()}
    for method in others:
        rows[method]["difference"] = _difference(runs[method], runs[first], len(others))
    return list(rows.values())


def _finished(folder: Path) -> Runs:
    found = [(file.parent, read_summary(file.parent)) for file in folder.glob(f"seed-*/{SUMMARY}")]
    return dict(sorted((summary["seed"], (path, summary)) for path, summary in found))


def _aggregate(method: str, runs: Runs) -> Row:
    summaries = [summary for _, summary in runs.values()]
    row: Row = {"method": method, "epochs": summaries[0]["epochs"], "seeds": list(runs)}
    row |= {key: summaries[-1].get(key) for key in ("task", "samples", "samples_through_model")}
    for name in summaries[0]:
        values: list[Any] = [summary.get(name) for summary in summaries]
        if all(isinstance(value, float) for value in values):
            spread = statistics.stdev(values) if len(values) > 1 else None
            row[name] = {"mean": statistics.fmean(values), "std": spread, "values": values}
    return row


def _held_out(folder: Path, kind: type) -> pd.DataFrame:
    types = {"split": str, "sample": str, "label": kind, "prediction": kind}
    try:
        return pd.read_csv(folder / HELD_OUT, usecols=list(types), dtype=types, na_filter=False)
    except ValueError as error:
        raise UserError(f"{folder / HELD_OUT} is damaged; remove it, and add --resume") from error


def _difference(runs: Runs, baseline: Runs, comparisons: int) -> dict[str, Any] | None:
    """None where the two have no seed under which they held out the same samples."""
    by_seed, by_row, split, unit = [], [], "test", 100
    for seed in sorted(runs.keys() & baseline.keys()):
        folders, summaries = (runs[seed][0], baseline[seed][0]), (runs[seed][1], baseline[seed][1])
        if not all((folder / HELD_OUT).exists() for folder in folders):
            continue
        metric = TASKS[summaries[0]["task"]].metric
        both = [_held_out(folder, str if metric == "error" else float) for folder in folders]
        split = "val" if all((each["split"] == "val").any() for each in both) else "test"
        both = [each[each["split"] == split].set_index("sample") for each in both]
        if both[0].empty or not both[0]["label"].equals(both[1]["label"]):
            continue
        errors: Any = [each.get(f"{split}_{metric}", each[f"test_{metric}"]) for each in summaries]
        if metric == "error":
            own, other = (unit * (each["label"] != each["prediction"]) for each in both)
        else:  # a − b = (a² − b²) / (a + b)
            unit, total = 0, sum(errors) or 1
            own, other = ((each["label"] - each["prediction"]) ** 2 / total for each in both)
        by_seed.append(errors[0] - errors[1])
        by_row.append(own - other)
    if not by_seed:
        return None
    difference = paired_difference(by_seed, by_row, unit, comparisons)
    return dataclasses.asdict(difference) | {"split": split, "verdict": difference.verdict}


def mean_and_spread(metric: Mapping[str, Any], form: str = ".2f") -> str:
    return " ± ".join(f"{metric[key]:{form}}" for key in ("mean", "std") if metric[key] is not None)


def _splits(rows: list[Row]) -> list[str]:
    """Those that every row has. The first is the one that the verdict rests on."""
    return [s for s in ("val", "test") if all(s in row["samples"] for row in rows)] or ["test"]


def table(rows: list[Row]) -> Table:
    splits, task = _splits(rows), TASKS[rows[0]["task"]]
    titles = (f"{TITLES[split]} {task.title}" for split in splits)
    result = Table("method", "seeds", "epochs", *titles, "wall time (s)")
    for row in rows:
        errors = (mean_and_spread(row[f"{split}_{task.metric}"], task.form) for split in splits)
        counts = map(str, (len(row["seeds"]), row["epochs"]))
        result.add_row(row["method"], *counts, *errors, f"{row['seconds']['mean']:.1f}")
    return result


def sentences(rows: list[Row]) -> list[str]:
    return [_sentence(row, rows[0]["method"]) for row in rows[1:]]


def _sentence(row: Row, first: str) -> str:
    method, difference, task = row["method"], row["difference"], TASKS[row["task"]]
    if difference is None:
        return f"{method} has no verdict: it wasn't tested on the same samples as {first}."
    verdict, seeds = difference["verdict"], difference["seeds"]
    claim = f"shows {verdict} from" if verdict.startswith("no") else f"is {verdict} than"
    mean, low, high = (f"{difference[key]:+{task.form}}" for key in ("mean", "low", "high"))
    basis = f"{seeds} seeds" if seeds > 1 else "one seed, which can't show a difference"
    return (
        f"{method} {claim} {first}: {task.gap.format(mean)}, 95% interval {low} to {high} "
        f"({difference['rows']:,} {TITLES[difference['split']]} samples, {basis})."
    )


def draw(path: Path, name: str, rows: list[Row]) -> None:
    split, task = _splits(rows)[0], TASKS[rows[0]["task"]]
    figure = new_figure(name, 13, 1.8 + 0.5 * len(rows))
    errors, differences, times = figure.subplots(1, 3, sharey=True)
    for place, row in enumerate(rows):
        error = row[f"{split}_{task.metric}"]
        errors.plot(error["values"], [place] * len(error["values"]), "o", color="C0", alpha=0.35)
        errors.plot(error["mean"], place, "D", color="black")
        if gap := row.get("difference"):
            reach = gap["high"] - gap["mean"]
            differences.errorbar(gap["mean"], place, xerr=reach, fmt="D", color="black", capsize=4)
        times.barh(place, row["seconds"]["mean"], 0.5, color="C0")
    differences.axvline(0, color="grey")
    errors.set_yticks(range(len(rows)), [row["method"] for row in rows], parse_math=False)
    errors.invert_yaxis()
    finish_axes(errors, "each seed, and the mean", f"{TITLES[split]} {task.title}")
    finish_axes(differences, "from the first, with a 95% interval", f"difference in {task.title}")
    finish_axes(times, "", "wall time of a run (s)")
    save_figure(path, figure)
