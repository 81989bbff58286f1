"""Turns bench/results into the docs' tables and chart: python -m bench.publish."""

import json
import re
import statistics
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from adamix_ext.train.compare import mean_and_spread
from adamix_ext.train.figures import finish_axes, new_figure, save_figure
from bench.contest import OURS
from bench.machine import RESULTS
from bench.ranking import Result

ROOT = Path(__file__).parents[1]
SECTIONS = "Ops", "Modules and drop-ins", "Awkward shapes", "Random sweep"
# Test error in %, and (α, Δ, intrusion loss), from Tables 1 to 4 of Guo, Mao and Zhang (2019).
PAPER_METHODS = "none", "mixup", "adamixup", "adamixup:fold=3", "adamixup:fold=4"
PAPER_ERRORS = {
    "mnist": (0.52, 0.57, 0.49, 0.42, 0.41),
    "fashion": (7.37, 6.92, 6.21, 5.88, 5.71),
    "cifar10-s": (7.68, 7.88, 6.85, 6.14, 5.96),
}
PAPER_REGIONS = {
    "mnist": (0.497, 0.010, 0.002),
    "fashion": (0.511, 0.011, 0.003),
    "cifar10-s": (0.486, 0.027, 0.003),
}
METHOD_NAMES = {
    "none": "No mixing",
    "mixup": "MixUp",
    "adamixup": "AdaMixUp",
    "adamixup:fold=3": "AdaMixUp, fold 3",
    "adamixup:fold=4": "AdaMixUp, fold 4",
    "adamixup:intrusion_weight=0": "AdaMixUp, no discriminator",
    "adamixup:hidden=true": "AdaMixUp, hidden layer",
}


def table(header: str, rows: Iterable[Iterable[object]]) -> str:
    lines = [header.split("|"), ["---"] * (header.count("|") + 1), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 1 else f"{value:.2f}"


def times(ratio: float) -> str:
    return f"**{ratio:.2f}**" if ratio < 1 else f"{ratio:.1f}"


def case_table(results: list[Result]) -> str:
    on_gpu = any("graph_us" in result.runs["adamix"] for result in results)

    def row(result: Result) -> list[str]:
        peer, ours = str(result.best()), result.runs["adamix"]
        others = [name for name in OURS[1:] if name in result.runs]
        cells = [
            result.name,
            figure(result.us()),
            figure(result.moved_bytes / result.us() / 1e3),
            " / ".join(f"{result.us(limit) / result.us():.0%}" for limit in ("copy", "fresh copy")),
            f"{peer} {figure(result.us(peer))}",
            times(result.ratio()),
            ", ".join(
                f"{name.removeprefix('adamix ')} {times(result.ratio(name))}" for name in others
            ),
            " / ".join(f"{run['peak_bytes'] / 1e6:.1f}" for run in (ours, result.runs[peer])),
        ]
        graphed = [
            figure(run["graph_us"]) if "graph_us" in run else "–"
            for run in (ours, result.runs[peer])
        ]
        return cells + [" / ".join(graphed)] * on_gpu

    header = "Case|µs|GB/s|Of a copy / a fresh copy|Best peer, µs|Ratio"
    header += "|Ratio by other interfaces|Peak MB, ours / peer"
    return table(header + "|In a graph, µs, ours / peer" * on_gpu, map(row, results))


def speed_sections(results: list[Result]) -> Iterator[str]:
    def of(section: str) -> list[Result]:
        return [result for result in results if result.section == section]

    def overview(section: str) -> list[object]:
        ratios = [result.ratio() for result in of(section)]
        eager = [result.over_eager() for result in of(section) if "eager" in result.runs]
        over_eager = times(statistics.geometric_mean(eager)) if len(eager) == len(ratios) else "–"
        return [
            section,
            len(ratios),
            over_eager,
            times(statistics.geometric_mean(ratios)),
            times(min(ratios)),
            sum(ratio < 1 / 1.1 for ratio in ratios),
        ]

    header = "Group|Cases|Geometric mean over eager|Over the best peer|Worst|More than 10% behind"
    yield table(header, map(overview, SECTIONS))
    for section in SECTIONS:
        yield f"### {section}\n\n{case_table(of(section))}"
    pairs = zip(of("Scaling")[::2], of("Scaling")[1::2], strict=True)
    yield "### Ten times the rows\n\n" + table(
        "Case|Time grows by|Peak memory grows by",
        (
            [
                small.name,
                f"{large.us() / small.us():.1f}",
                f"{large.runs['adamix']['peak_bytes'] / small.runs['adamix']['peak_bytes']:.1f}",
            ]
            for small, large in pairs
        ),
    )
    columns = "adamix", "adamix compiled", "reference", "eager"
    yield "### Training step, batch 128\n\n" + table(
        "Case|Kernels, ms|Compiled|Plain ops in a graph|Plain ops, eager|The kernels' share",
        (
            [
                step.name,
                *(figure(step.us(name) / 1e3) if name in step.runs else "–" for name in columns),
                f"{step.runs['adamix']['kernel_share']:.2%}",
            ]
            for step in of("Training step")
        ),
    )


def headline(results: list[Result]) -> list[Result]:
    """The main ops and the MixUp drop-ins, at the two standard sizes."""
    wanted = r"mix \S+, k=2(, gradients)?|noisy_copies \S+, copies=4|loss .*[^o] gradients"
    wanted += r"|transform \S+, (timm|torchvision)"
    return [
        result
        for result in results
        if result.section in SECTIONS[:2] and re.fullmatch(wanted, result.name)
    ]


def draw_chart(results: list[Result], hardware: str) -> None:
    shown = sorted(headline(results), key=lambda result: result.name)
    chart = new_figure(hardware, 9, 1 + 0.3 * len(shown))
    axes = chart.subplots()
    bars = axes.barh(
        [result.name for result in shown], [result.ratio() for result in shown], color="C0"
    )
    axes.bar_label(bars, [f"{result.ratio():.1f}× {result.best()}" for result in shown], padding=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.margins(x=0.25)
    axes.invert_yaxis()
    finish_axes(axes, "", "speed, as a multiple of the fastest peer's")
    save_figure(ROOT / "docs" / "speed.png", chart)


def accuracy_table(name: str, rows: list[dict[str, Any]]) -> str:
    paper = dict(zip(PAPER_METHODS, PAPER_ERRORS[name], strict=True))

    def line(row: dict[str, Any]) -> list[object]:
        region = [row[key]["mean"] for key in ("alpha", "delta", "intrusion_loss") if key in row]
        theirs = PAPER_REGIONS[name] if row["method"] == "adamixup" else ()
        return [
            METHOD_NAMES.get(row["method"], "MixUp, equal time"),
            row["epochs"],
            mean_and_spread(row["test_error"]),
            f"{paper[row['method']]:.2f}" if row["method"] in paper else "",
            *(", ".join(f"{value:.3f}" for value in values) for values in (region, theirs)),
            f"{row['seconds']['mean']:.0f}",
        ]

    header = (
        f"{name}|Epochs|Test error, %|Paper, 400 epochs|α, Δ, intrusion loss|Paper's|Wall time, s"
    )
    return table(header, map(line, rows))


def fill(page: str, parts: Iterable[str]) -> None:
    """Replaces what stands between the page's two markers."""
    path = ROOT / "docs" / page
    start, _, end = path.read_text().split("<!-- generated -->")
    path.write_text("<!-- generated -->".join((start, "\n\n" + "\n\n".join(parts) + "\n\n", end)))


def saved(pattern: str) -> Iterator[tuple[str, dict[str, Any]]]:
    for path in sorted(RESULTS.glob(pattern)):
        content = json.loads(path.read_text())
        names = "torch", "timm", "torchvision", "kornia"
        versions = ", ".join(f"{name} {content[name]}" for name in names if name in content)
        yield f"## {content['hardware']}\n\nWith {versions}.", content


def main() -> None:
    speed, accuracy = [], []
    for heading, content in saved("speed-*.json"):
        results = [Result(**case) for case in content["cases"]]
        speed += [heading, *speed_sections(results)]
        draw_chart(results, f"{content['hardware']}, torch {content['torch']}")
    for heading, content in saved("accuracy-*.json"):
        accuracy += [heading, *(accuracy_table(*item) for item in content["sets"].items())]
    fill("speed.md", speed)
    fill("accuracy.md", accuracy)


if __name__ == "__main__":
    main()
