"""The results of `adamix compare`: a row for each method, as a table, sentences and a picture."""

import dataclasses
import statistics
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from rich.table import Table

from adamix_ext.data.splits import TITLES
from adamix_ext.runs.figures import finish_axes, new_figure, save_figure
from adamix_ext.runs.files import read_json
from adamix_ext.train.run import HELD_OUT
from adamix_ext.train.stored import SUMMARY
from adamix_ext.train.verdict import paired_difference

Row = dict[str, Any]
Runs = dict[int, tuple[Path, dict[str, Any]]]  # by the seed: the folder and the summary


def rows_of(folders: Mapping[str, Path]) -> list[Row]:
    """From the finished runs in each method's folder. Each is paired with the first method."""
    runs = {method: found for method, folder in folders.items() if (found := _finished(folder))}
    first, *others = runs
    rows = {method: _aggregate(method, each) for method, each in runs.items()}
    for method in others:
        rows[method]["difference"] = _difference(runs[method], runs[first])
    return list(rows.values())


def _finished(folder: Path) -> Runs:
    found = [(file.parent, read_json(file)) for file in folder.glob(f"seed-*/{SUMMARY}")]
    return dict(sorted((summary["seed"], (path, summary)) for path, summary in found))


def _aggregate(method: str, runs: Runs) -> Row:
    summaries = [summary for _, summary in runs.values()]
    row: Row = {"method": method, "epochs": summaries[0]["epochs"], "seeds": list(runs)}
    row |= {key: summaries[-1].get(key) for key in ("samples", "samples_through_model")}
    for name in summaries[0]:
        values: list[Any] = [summary.get(name) for summary in summaries]
        if all(isinstance(value, float) for value in values):
            spread = statistics.stdev(values) if len(values) > 1 else None
            row[name] = {"mean": statistics.fmean(values), "std": spread, "values": values}
    return row


def _difference(runs: Runs, baseline: Runs) -> dict[str, Any] | None:
    """None where the two have no seed under which they held out the same samples."""
    by_seed, by_row, split = [], [], "test"
    for seed in sorted(runs.keys() & baseline.keys()):
        folders, summaries = (runs[seed][0], baseline[seed][0]), (runs[seed][1], baseline[seed][1])
        if not all((folder / HELD_OUT).exists() for folder in folders):
            continue
        own, other = (pd.read_csv(f / HELD_OUT, dtype=str, keep_default_na=False) for f in folders)
        split = "val" if all((each["split"] == "val").any() for each in (own, other)) else "test"
        own, other = (each[each["split"] == split].set_index("sample") for each in (own, other))
        if own.empty or not own["label"].equals(other["label"]):
            continue
        wrong = [(each["label"] != each["prediction"]).astype(int) for each in (own, other)]
        # Release 0.1 called a lone validation split test.
        errors: Any = [
            summary.get(f"{split}_error", summary["test_error"]) for summary in summaries
        ]
        by_seed.append(errors[0] - errors[1])
        by_row.append(wrong[0] - wrong[1])
    if not by_seed:
        return None
    difference = paired_difference(by_seed, by_row)
    return dataclasses.asdict(difference) | {"split": split, "verdict": difference.verdict}


def mean_and_spread(figure: Mapping[str, Any], digits: int = 2) -> str:
    spread = "" if figure["std"] is None else f" ± {figure['std']:.{digits}f}"
    return f"{figure['mean']:.{digits}f}{spread}"


def _splits(rows: list[Row]) -> list[str]:
    """Those that every row has. The first is the one that the verdict rests on."""
    shared = [s for s in ("val", "test") if all(f"{s}_error" in row for row in rows)]
    return [split for split in shared if split in (rows[0]["samples"] or shared)] or shared


def table(rows: list[Row]) -> Table:
    splits = _splits(rows)
    errors = (f"{TITLES[split]} error (%)" for split in splits)
    result = Table("method", "seeds", "epochs", *errors, "wall time (s)")
    for row in rows:
        result.add_row(
            row["method"],
            str(len(row["seeds"])),
            str(row["epochs"]),
            *(mean_and_spread(row[f"{split}_error"]) for split in splits),
            f"{row['seconds']['mean']:.1f}",
        )
    return result


def sentences(rows: list[Row]) -> list[str]:
    return [_sentence(row["method"], rows[0]["method"], row["difference"]) for row in rows[1:]]


def _sentence(method: str, first: str, difference: Mapping[str, Any] | None) -> str:
    if difference is None:
        return f"{method} has no verdict: it wasn't tested on the same samples as {first}."
    verdict, seeds = difference["verdict"], difference["seeds"]
    claim = f"shows {verdict} from" if verdict.startswith("no") else f"is {verdict} than"
    interval = "95% interval {low:+.2f} to {high:+.2f}".format(**difference)
    basis = f"{seeds} seeds" if seeds > 1 else "one seed, which can't show a difference"
    return (
        f"{method} {claim} {first}: error {difference['mean']:+.2f} points, {interval} "
        f"({difference['rows']:,} {TITLES[difference['split']]} samples, {basis})."
    )


def draw(path: Path, name: str, rows: list[Row]) -> None:
    split = _splits(rows)[0]
    figure = new_figure(name, 13, 1.8 + 0.5 * len(rows))
    errors, differences, times = figure.subplots(1, 3, sharey=True)
    for place, row in enumerate(rows):
        error = row[f"{split}_error"]
        errors.plot(error["values"], [place] * len(error["values"]), "o", color="C0", alpha=0.35)
        errors.plot(error["mean"], place, "D", color="black")
        if gap := row.get("difference"):
            reach = gap["high"] - gap["mean"]
            differences.errorbar(gap["mean"], place, xerr=reach, fmt="D", color="black", capsize=4)
        times.barh(place, row["seconds"]["mean"], 0.5, color="C0")
    differences.axvline(0, color="grey")
    errors.set_yticks(range(len(rows)), [row["method"] for row in rows], parse_math=False)
    errors.invert_yaxis()
    finish_axes(errors, "each seed, and the mean", f"{TITLES[split]} error (%)")
    finish_axes(differences, "from the first, with a 95% interval", "points of error")
    finish_axes(times, "", "wall time of a run (s)")
    save_figure(path, figure)
