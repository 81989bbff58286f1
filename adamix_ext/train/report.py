"""report.png: the curves of a run, and mixed images above their sources."""

from pathlib import Path

import torch
from matplotlib.figure import SubFigure
from matplotlib.ticker import MaxNLocator
from torch import Tensor

from adamix_ext.runs.figures import finish_axes, new_figure, save_figure
from adamix_ext.train.checkpoint import History
from adamix_ext.train.loop import Trainer

_EXAMPLES, _MOST_SOURCES = 12, 4


def draw_report(path: Path, trainer: Trainer, history: History) -> None:
    config = trainer.config
    panels = {
        "error (%)": {name: f"{name}_error" for name in ("train", "val", "test")},
        "loss": {"total": "loss"}
        | {name: f"{name}_loss" for name in ("clean", "mixed", "intrusion")},
    }
    if config.method == "adamixup":
        for symbol, name in ("α", "alpha"), ("Δ", "delta"), ("γ", "gamma"):
            panels[f"mean {symbol}"] = {
                f"fold {k}": f"{name}_{k}" for k in range(2, config.fold + 1)
            }
    rows, captions = _example_rows(trainer)
    heights = [3.2] + [1.25 * len(rows) + 0.4] * bool(rows)
    figure = new_figure(
        f"{Path(config.data).name}: {config.method}, {config.model}, seed {config.seed}",
        15,
        sum(heights) + 0.4,
    )
    parts = figure.subfigures(len(heights), height_ratios=heights, squeeze=False)[:, 0]
    for axes, (title, lines) in zip(parts[0].subplots(1, len(panels)), panels.items(), strict=True):
        for label, column in lines.items():
            if points := [(row["epoch"], row[column]) for row in history if column in row]:
                axes.plot(
                    *zip(*points, strict=True), label=label, marker="." if len(points) < 15 else ""
                )
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        finish_axes(axes, title)
    if rows:
        _draw_examples(parts[1], rows, captions)
    save_figure(path, figure)


def _example_rows(trainer: Trainer) -> tuple[dict[str, Tensor], list[str]]:
    """Rows of images (B, H, W, C) in [0, 1], by their names, and the captions of the first row."""
    batches, objective = trainer.batches["test"], trainer.objective.eval()
    torch.manual_seed(trainer.config.seed)
    x, _ = batches.prepare(
        *next(batches.fetch(torch.randperm(len(batches))[:_EXAMPLES], _EXAMPLES))
    )
    if x.dim() != 4:
        return {}, []
    captions = [""] * len(x)
    if plan := objective.example_plan(x):
        sources = plan.index.T[:_MOST_SOURCES]
        rows = {"mixed": plan.apply(x)} | {
            f"source {j + 1}": x[chosen] for j, chosen in enumerate(sources)
        }
        captions = [
            " ".join(f"{w:.2f}" for w in weights[:_MOST_SOURCES])
            for weights in plan.weights.tolist()
        ]
    elif objective.noisy is not None:
        rows = {"noisy": objective.noisy.train()(x)[-len(x) :], "source": x}
    else:
        rows = {"input": x}
    low, high = torch.aminmax(x.movedim(1, -1) * batches.std + batches.mean)
    scale = (high - low).clamp(min=1e-12)
    return {
        name: ((row.movedim(1, -1) * batches.std + batches.mean - low) / scale).clamp(0, 1).cpu()
        for name, row in rows.items()
    }, captions


def _draw_examples(part: SubFigure, rows: dict[str, Tensor], captions: list[str]) -> None:
    grid = part.subplots(len(rows), len(captions), squeeze=False)
    for line, (name, images) in zip(grid, rows.items(), strict=True):
        line[0].set_ylabel(name)
        for axes, image in zip(line, images.numpy(), strict=True):
            axes.imshow(
                image if image.shape[2] == 3 else image[..., 0], cmap="gray", vmin=0, vmax=1
            )
            axes.set(xticks=[], yticks=[])
    for axes, caption in zip(grid[0], captions, strict=True):
        axes.set_title(caption, fontsize=8)
