"""The tables and the chart of the speed results."""

import statistics
from collections.abc import Iterable, Iterator
from pathlib import Path

from matplotlib.ticker import NullFormatter

from adamix_ext.runs.figures import finish_axes, new_figure, save_figure
from bench.contest import COMPILED, LIMIT, OURS
from bench.ranking import Result

# By the group that the cases name, what the summary calls it.
MAIN_OPS = {
    "batch_augment": "`BatchAugment`",
    "mix": "`mix`",
    "mix, gradients": "`mix`, both gradients",
    "mask_mix": "`mix` by masks",
    "cutmix": "`cutmix`",
    "paste": "`paste`",
    "mosaic": "`Mosaic`, over OpenCV",
    "noisy_copies": "`noisy_copies`",
    "soft_labels": "`soft_labels`",
    "loss, gradients": "The loss and its gradient",
    "pixel_loss": "The same for each pixel",
    "binary_loss": "The binary loss and its gradient",
    "MixUp transform, in place": "MixUp in place, over timm",
    "CutMix transform, in place": "CutMix in place, over timm",
    "MixUp transform": "MixUp, over torchvision",
    "CutMix transform": "CutMix, over torchvision",
    "collate": "`FastCollateMixup`, over timm's",
}
_LARGE_BYTES = 2 << 20


def table(header: str, rows: Iterable[Iterable[object]]) -> str:
    lines = [header.split("|"), ["---"] * (header.count("|") + 1), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 1 else f"{value:.2f}"


def times(ratio: float) -> str:
    return f"**{ratio:.2f}**" if ratio < 1 else f"{ratio:.1f}"


def cases_of(results: list[Result], op: str) -> list[Result]:
    return [result for result in results if result.op == op and result.best()]


def mean(results: Iterable[Result]) -> str:
    ratios = [result.ratio() for result in results]
    return times(statistics.geometric_mean(ratios)) if ratios else "–"


def summary(main: list[Result], others: dict[str, list[Result]]) -> str:
    """Each main op's ratios in the `main` setting, and then its mean in the others."""

    def row(op: str) -> list[object]:
        cases = cases_of(main, op)
        ratios = [case.ratio() for case in cases]
        return [
            MAIN_OPS[op],
            len(cases),
            mean(cases),
            f"{times(min(ratios))} to {times(max(ratios))}",
            mean(case for case in cases if case.moved_bytes >= _LARGE_BYTES),
            mean(case for case in cases if case.section == "Random sweep"),
            *(mean(cases_of(results, op)) for results in others.values()),
        ]

    header = "|".join(["Over the best peer|Cases|Mean|Range|From 2 MB|Sweep alone", *others])
    return table(header, (row(op) for op in MAIN_OPS if cases_of(main, op)))


def batch_table(results: list[Result]) -> str:
    """`BatchAugment` beside each chain that it replaces."""
    peers = ("timm",), COMPILED, ("torchvision",), ("kornia",)
    return table(
        "Batch|µs|Of a copy|Over timm|`torch.compile`|torchvision|kornia",
        (
            [
                case.name.partition(" ")[2]
                + (", not tuned on" if case.section == "Random sweep" else ""),
                figure(case.us()),
                f"{case.us(LIMIT) / case.us():.0%}",
                *(
                    times(case.us(name) / case.us()) if name else "–"
                    for name in map(case.best, peers)
                ),
            ]
            for case in cases_of(results, "batch_augment")
        ),
    )


def headline(settings: dict[str, list[Result]]) -> str:
    ops = "batch_augment", "mosaic", "mix", "mix, gradients", "noisy_copies", "loss, gradients"
    return table(
        "|".join(["Speed over the best peer's", *(MAIN_OPS[op] for op in ops)]),
        (
            [name, *(mean(cases_of(results, op)) for op in ops)]
            for name, results in settings.items()
        ),
    )


def _case_table(results: list[Result]) -> str:
    on_gpu = any("graph_us" in result.runs["adamix"] for result in results)

    def row(result: Result) -> list[str]:
        peer = str(result.best())
        both = result.runs["adamix"], result.runs[peer]
        graphed = " / ".join(figure(run["graph_us"]) if "graph_us" in run else "–" for run in both)
        return [
            result.name,
            figure(result.us()),
            figure(result.moved_bytes / result.us() / 1e3),
            f"{result.us(LIMIT) / result.us():.0%}",
            f"{peer} {figure(result.us(peer))}",
            *(times(result.ratio(name)) if name in result.runs else "–" for name in OURS),
            " / ".join(f"{run['peak_bytes'] / 1e6:.1f}" for run in both),
            *[graphed] * on_gpu,
        ]

    header = "Case|µs|GB/s|Of a copy|Best peer, µs|Ratio|By `torch.ops`|Compiled, over compiled"
    header += "|Peak MB, ours / peer" + "|In a graph, µs, ours / peer" * on_gpu
    return table(header, map(row, results))


def peak_bytes(result: Result) -> float:
    return result.runs["adamix"]["peak_bytes"]


def full_tables(results: list[Result]) -> Iterator[str]:
    sections: dict[str, list[Result]] = {}
    for result in results:
        sections.setdefault(result.section, []).append(result)
    scaling, steps = sections.pop("Scaling", []), sections.pop("Training step", [])
    for name, cases in sections.items():
        yield f"### {name}\n\n{_case_table(cases)}"
    if scaling:
        yield "### Ten times the rows\n\n" + table(
            "Case|Time grows by|Peak memory grows by",
            (
                [
                    small.name,
                    f"{large.us() / small.us():.1f}",
                    f"{peak_bytes(large) / peak_bytes(small):.1f}",
                ]
                for small, large in zip(scaling[::2], scaling[1::2], strict=False)
            ),
        )
    columns = "adamix", "adamix compiled", "reference", "eager"
    if steps:
        yield "### Training step, batch 128\n\n" + table(
            "Case|Kernels, ms|Compiled|The reference|A plain eager loop|The kernels' share",
            (
                [
                    step.name,
                    *(
                        figure(step.us(name) / 1e3) if name in step.runs else "–"
                        for name in columns
                    ),
                    f"{step.runs['adamix']['kernel_share']:.2%}",
                ]
                for step in steps
            ),
        )


def draw_chart(results: list[Result], title: str, path: Path) -> None:
    """Every case of each main op, those that lose included."""
    ops = [op for op in MAIN_OPS if cases_of(results, op)]
    chart = new_figure(title, 9, 1.2 + 0.3 * len(ops))
    axes = chart.subplots()
    for place, op in enumerate(ops):
        ratios = [case.ratio() for case in cases_of(results, op)]
        colours = ["C0" if ratio >= 1 else "C3" for ratio in ratios]
        axes.hlines(place, min(ratios), max(ratios), color="lightgrey", zorder=1)
        axes.scatter(ratios, [place] * len(ratios), c=colours, alpha=0.5, s=22)
        axes.scatter(statistics.geometric_mean(ratios), place, marker="D", color="black", s=26)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xscale("log")
    ticks = [0.5, 1, 2, 4, 8, 16, 32]
    axes.set_xticks(ticks, [f"{tick}×" for tick in ticks])
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set_yticks(range(len(ops)), [MAIN_OPS[op].replace("`", "") for op in ops])
    axes.invert_yaxis()
    finish_axes(axes, "", "speed over the fastest peer's: each case, and their geometric mean (◆)")
    save_figure(path, chart)
