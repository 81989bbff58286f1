"""report.png: the curves of a run, each class's error, and mixed images above their sources."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure
from matplotlib.ticker import MaxNLocator
from torch import Tensor

from adamix_ext.data.splits import TITLES
from adamix_ext.runs.figures import finish_axes, new_figure, save_figure
from adamix_ext.train.loop import Trainer

_EXAMPLES, _MOST_SOURCES, _MOST_CLASSES, _MOST_POINTS = 12, 4, 12, 5000
# By a row's name: images (B, C, H, W), and a caption for each.
Rows = dict[str, tuple[Tensor, list[str]]]


def draw_report(
    path: Path, trainer: Trainer, summary: Mapping[str, Any], predicted: Tensor
) -> None:
    """`predicted` is of the final split."""
    config, task, final = trainer.config, trainer.task, trainer.data.held_out[-1]
    errors = {title: f"{name}_{task.metric}" for name, title in TITLES.items()}
    panels = {task.title: errors} | trainer.learner.panels()
    if trainer.step.schedule:
        panels["chance of mixing"] = {"": "mix_prob"}
    rows = _example_rows(trainer)
    heights = [3.2, 1.4 * len(rows) + 0.2] if rows else [3.2]
    title = f"{Path(config.data).name}: {config.method}, {config.model}, seed {config.seed}"
    figure = new_figure(title, max(16, 2.7 * len(panels) + 2.7), sum(heights) + 0.4)
    parts = figure.subfigures(len(heights), height_ratios=heights, squeeze=False)[:, 0]
    *curves, last = parts[0].subplots(1, len(panels) + 1)
    for axes, (title, lines) in zip(curves, panels.items(), strict=True):
        for label, column in lines.items():
            if points := [(row["epoch"], row[column]) for row in trainer.history if column in row]:
                marker = "." if len(points) < 15 else ""
                axes.plot(*zip(*points, strict=True), label=label, marker=marker)
        if "best_epoch" in summary and axes is curves[0]:
            axes.axvline(summary["best_epoch"], color="grey", label="the saved model")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        finish_axes(axes, title)
    if "class_errors" in summary:
        _draw_classes(last, summary["class_errors"], TITLES[final])
    else:
        targets = trainer.data.splits[final].labels[:_MOST_POINTS]
        last.plot(targets, task.in_own_terms(predicted[:_MOST_POINTS]), ".", alpha=0.4)
        last.axline((targets[0], targets[0]), slope=1, color="grey")
        finish_axes(last, "predictions", f"{TITLES[final]} target")
    if rows:
        _draw_examples(parts[1], rows, trainer)
    save_figure(path, figure)


def _short(name: object) -> str:
    name = f"{name:.4g}" if isinstance(name, float) else name
    return str(name) if len(str(name)) <= 18 else f"{str(name)[:17]}…"


def _draw_classes(axes: Axes, errors: Mapping[str, float | None], split: str) -> None:
    worst = sorted(errors.items(), key=lambda item: -(101 if item[1] is None else item[1]))
    worst = worst[:_MOST_CLASSES]
    names = [_short(name) + (" (untested)" if error is None else "") for name, error in worst]
    axes.barh(range(len(worst)), [error or 0 for _, error in worst])
    axes.set_yticks(range(len(worst)), names, parse_math=False)
    axes.set_xlim(0, None if any(errors.values()) else 1)
    axes.invert_yaxis()
    title = "each class" if len(errors) <= _MOST_CLASSES else "the worst classes"
    finish_axes(axes, title, f"{split} error (%)")


@torch.no_grad()
def _example_rows(trainer: Trainer) -> Rows:
    batches, learner = trainer.batches[trainer.data.held_out[-1]], trainer.learner.eval()
    torch.manual_seed(trainer.config.seed)
    chosen = torch.randperm(len(batches))[:_EXAMPLES]
    x, y = batches.prepare(*next(batches.fetch(chosen, _EXAMPLES)))
    if x.dim() != 4:
        return {}
    names = [_short(label) for label in trainer.task.in_own_terms(y)]
    if (mixer := learner.drawing_mixer) and not trainer.config.hidden:
        mixer.prob = 1
        plan = mixer.train().sample(x)
        weights = [
            " ".join(f"{w:.2f}" for w in row[:_MOST_SOURCES]) for row in plan.weights.tolist()
        ]
        return {"mixed": (plan.apply(x), weights)} | {
            f"source {j + 1}": (x[rows], [names[row] for row in rows])
            for j, rows in enumerate(plan.index.T[:_MOST_SOURCES])
        }
    if learner.noisy.copies:
        return {"noisy": (learner.noisy.train()(x)[-len(x) :], names), "source": (x, names)}
    return {"input": (x, names)}


def _draw_examples(part: SubFigure, rows: Rows, trainer: Trainer) -> None:
    mean, std = trainer.preprocessing.mean, trainer.preprocessing.std
    raw = [images.movedim(1, -1) * std + mean for images, _ in rows.values()]
    low, high = torch.aminmax(raw[-1])
    grid = part.subplots(len(rows), len(raw[0]), squeeze=False)
    for line, images, (name, (_, captions)) in zip(grid, raw, rows.items(), strict=True):
        line[0].set_ylabel(name)
        shown = ((images - low) / (high - low).clamp(min=1e-12)).clamp(0, 1).cpu().numpy()
        for axes, image, caption in zip(line, shown, captions, strict=True):
            axes.imshow(image if image.shape[2] == 3 else image[..., 0], "gray", vmin=0, vmax=1)
            axes.set(xticks=[], yticks=[])
            axes.set_title(caption, fontsize=8, parse_math=False)
