"""Turns bench/results into the docs' tables and chart: python -m bench.publish."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from adamix_ext.train.comparison import mean_and_spread
from bench import machine_code, paper, speed_pages
from bench.accuracy import SETS
from bench.machine import RESULTS
from bench.ranking import Result
from bench.speed_pages import table

ROOT = Path(__file__).parents[1]
# What the summary calls each setting. The first is the one that it is about.
CPU_SETTINGS = {
    "cpu-avx2-2-like-for-like": "Like for like",
    "cpu-avx2-2-default": "Default allocator",
    "cpu-avx2-1-like-for-like": "One thread",
}
WHOLE_BATCH_SETTING = "cpu-avx2-1-like-for-like"


def span(values: list[float]) -> str:
    return " to ".join(dict.fromkeys(f"{value:.2f}" for value in (min(values), max(values))))


def accuracy_table(content: dict[str, Any]) -> str:
    def line(row: dict[str, Any]) -> list[object]:
        gap = row.get("difference")
        return [
            f"`{row['method']}`",
            row["epochs"],
            mean_and_spread(row["test_error"]),
            f"{row['test_log_loss']['mean']:.3f}",
            gap["verdict"] if gap else "",
            span(row["delta"]["values"]) if "delta" in row else "",
            f"{row['seconds']['mean']:.0f}",
        ]

    header = "Method|Epochs|Test error, %|Log loss|Against `none`|Δ|Wall time, s"
    facts = f"{content['seeds']} seeds on {content['hardware']}, with torch {content['torch']}."
    title = SETS[content["set"]][1]
    return f"### {title}\n\n{facts}\n\n" + table(header, map(line, content["rows"]))


def paper_table(sets: dict[str, dict[str, Any]]) -> Iterator[str]:
    def by_fold(values: list[float]) -> str:
        return " / ".join(f"{value:.3f}" for value in values)

    lines, machines = [], {}
    for name, published in paper.PUBLISHED.items():
        for method in paper.METHODS:
            if row := sets.get(name, {}).get(method):
                error, alpha, delta = published.get(method, (None, [], []))
                machines[f"{row['hardware']}, with torch {row['torch']}"] = None
                titles = f"{paper.TITLES[name]}, {row['epochs']} epochs", paper.TITLES[method]
                errors = f"{row['test_error']:.2f}", "" if error is None else f"{error:.2f}"
                regions = row.get("alpha_by_fold", []), alpha, row.get("delta_by_fold", []), delta
                lines.append([*titles, *errors, *map(by_fold, regions)])
    yield f"### The paper's Table 1\n\nOne seed. Each row ran on {', or on '.join(machines)}."
    yield table("Set|Method|Test error, %|The paper's|α|The paper's|Δ|The paper's", lines)


def table_results() -> Iterator[str]:
    run = json.loads((RESULTS / "tables.json").read_text())
    yield (
        "### Tables, with no option but the target\n\n`python -m bench.tables FILE:TARGET...`: the "
        f"mean test log loss or RMSE over {run['seeds']} splits. scikit-learn's linear "
        "model and MLP get the same features and rows."
    )
    yield table(
        "Table: target|Rows|Task|Ours|Linear|MLP|Ours over the better",
        (
            [
                name,
                row["rows"],
                row["task"],
                *(
                    f"{row[key]:.5g}" if row[key] > 999 else f"{row[key]:.3g}"
                    for key in ("adamix", "linear", "mlp")
                ),
                f"{row['adamix'] / min(row['linear'], row['mlp']):.2f}",
            ]
            for name, row in run["rows"].items()
        ),
    )


def fill(page: str, parts: Iterable[str]) -> None:
    """Replaces what stands between the page's two markers."""
    path = ROOT / page
    start, _, end = path.read_text().split("<!-- generated -->")
    path.write_text("<!-- generated -->".join((start, "\n\n" + "\n\n".join(parts) + "\n\n", end)))


def saved(kind: str) -> dict[str, dict[str, Any]]:
    """The results of one kind, by their setting."""
    paths = sorted(RESULTS.glob(f"{kind}-*.json"))
    return {path.stem.removeprefix(f"{kind}-"): json.loads(path.read_text()) for path in paths}


def heading(content: dict[str, Any], setting: str = "") -> str:
    names = "torch", "timm", "torchvision", "kornia"
    versions = ", ".join(f"{name} {content[name]}" for name in names if name in content)
    allocator = {"like": ", like for like", "default": ", default allocator"}
    title = content["hardware"] + allocator.get(setting.rpartition("-")[2], "")
    return f"## {title}\n\nWith {versions}."


def whole_batch(contents: dict[str, Any], results: list[Result]) -> Iterator[str]:
    yield heading(contents, WHOLE_BATCH_SETTING).replace("## ", "## `BatchAugment` on ")
    yield speed_pages.batch_table(results)
    for run in saved("loader").values():
        yield f"Through a DataLoader, by `python -m bench.loader` on {run['hardware']}:"
        yield table(
            "Images a second|timm's prefetcher and collate|`BatchAugment`|Ratio",
            (
                [
                    name,
                    *map(speed_pages.figure, row.values()),
                    speed_pages.times(row["adamix"] / row["timm"]),
                ]
                for name, row in run["rows"].items()
            ),
        )


def host_time() -> Iterator[str]:
    run = json.loads((RESULTS / "host-time.json").read_text())
    yield (
        f"## Host time\n\n`python -m bench.host_time` on {run['hardware']}, with torch "
        f"{run['torch']}: calls back to back, on a batch of {'×'.join(map(str, run['shape']))}."
    )
    yield table(
        "Call; peer|Ours, µs|The peer, µs|Ratio",
        (
            [name, *map(speed_pages.figure, (ours, peer)), speed_pages.times(peer / ours)]
            for name, (ours, peer) in run["rows"].items()
        ),
    )


def other_tables() -> Iterator[str]:
    for cost in saved("reference").values():
        shapes = ", ".join("×".join(map(str, shape)) for shape in cost["shapes"])
        yield (
            f"## The reference back end\n\n`python -m bench.reference_cost` on {cost['hardware']}, "
            f"like for like, with torch {cost['torch']}. Each cell has the speed over the peer's "
            f"for {shapes}. The peer is the original of a drop-in, timm for `nn.MixUp`, and eager "
            "PyTorch for `NoisyCopies`. *As on a GPU*, the reference reads no value of the plan."
        )
        yield table(
            "Call|The reference|As on a GPU|The kernels",
            (
                [name, *(" / ".join(map(speed_pages.times, ratios)) for ratios in row.values())]
                for name, row in cost["rows"].items()
            ),
        )
    pages = json.loads((RESULTS / "huge-pages.json").read_text())
    yield (
        f"## Huge pages\n\n`python -m bench.huge_pages {pages['seconds']:.0f}` on "
        f"{pages['hardware']}: `mix` of 96×3×224×224 with and without `THP_MEM_ALLOC_ENABLE=1`, "
        "in turns of 15 s, with pauses."
    )
    yield table(
        "Results in|Calls|Median, ms|Mean|Mean of the slowest 1%|Slowest",
        ([name, *map(speed_pages.figure, row.values())] for name, row in pages["rows"].items()),
    )
    yield (
        "## CUDA machine code\n\nOne pass of each hot loop for sm_90 in float32 / bfloat16, by "
        "`python -m bench.machine_code`. A pack is 16 bytes. These are counts, not times."
    )
    yield table("Loop|Instructions|Loads in flight|Registers|Budget", machine_code.rows())
    if stages := saved("stage-cuda").values():
        yield "## Runs of `.ci/gpu`\n\n" + table(
            "Stage|GPU|Outcome|Passed|Failed",
            (
                [*map(run.get, ("stage", "hardware", "outcome", "passed")), len(run["failed"])]
                for run in stages
            ),
        )


def publish_speed() -> None:
    contents = saved("speed")
    results = {
        setting: [Result(**case) for case in content["cases"].values()]
        for setting, content in contents.items()
    }
    main, *others = [(name, results[key]) for key, name in CPU_SETTINGS.items() if key in results]
    summaries, headlines = [speed_pages.summary(main[1], dict(others))], dict([main, *others[:1]])
    if "cuda" in results:
        summaries += [
            f"On {contents['cuda']['hardware']}:",
            speed_pages.summary(results["cuda"], {}),
            speed_pages.batch_table(results["cuda"]),
        ]
        headlines[contents["cuda"]["hardware"]] = results["cuda"]
    batch = contents[WHOLE_BATCH_SETTING], results[WHOLE_BATCH_SETTING]
    fill("docs/speed.md", [*summaries, *whole_batch(*batch), *host_time()])
    fill("README.md", [speed_pages.headline(headlines)])
    parts = []
    for setting in dict.fromkeys([*CPU_SETTINGS, *contents]):
        if setting in contents:
            parts += [
                heading(contents[setting], setting),
                *speed_pages.full_tables(results[setting]),
            ]
    fill("docs/speed-tables.md", [*parts, *other_tables()])
    title = contents[next(iter(CPU_SETTINGS))]["hardware"] + ", like for like"
    speed_pages.draw_chart(main[1], title, ROOT / "docs" / "speed.png")


def publish_accuracy() -> None:
    contents = sorted(saved("accuracy").values(), key=lambda c: list(SETS).index(c["set"]))
    papers = [part for sets in saved("paper").values() for part in paper_table(sets)]
    fill("docs/accuracy.md", [*map(accuracy_table, contents), *papers, *table_results()])


if __name__ == "__main__":
    publish_speed()
    publish_accuracy()
