"""What `adamix noisy` shows: its opening and closing lines, and report.png."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from adamix_ext.noisy.config import NoisyConfig
from adamix_ext.noisy.problem import Problem
from adamix_ext.runs.figures import finish_axes, new_figure

# Each is thinner than the one before, so that curves which coincide all stay in sight.
STYLES: dict[str, dict[str, Any]] = {
    "plain": {"label": "plain descent", "color": "silver", "linewidth": 5},
    "offline": {"label": "off-line copies", "color": "C1", "linewidth": 3},
    "online": {"label": "on-line copies", "color": "C0", "linewidth": 1.5},
    "ridge": {"label": "ridge descent", "color": "black", "linewidth": 1, "linestyle": "--"},
}
Curves = dict[str, np.ndarray]  # by split: (epochs + 1, replicates)


@dataclass(frozen=True)
class Panel:
    settings: dict[str, Any]
    curves: dict[str, Curves]  # by method


def noise_of(settings: dict[str, Any]) -> str:
    return f"noise of std {settings['noise_std']:.3g} (τ = {settings['tau']:.3g})"


def opening_lines(config: NoisyConfig, problem: Problem, settings: dict[str, Any]) -> list[str]:
    return [
        f"data: {config.data or 'synthetic, with y = x₁ − x₂ and noise'}",
        *(f"  {line}" for line in problem.description),
        f"augmentation: {config.copies} copies, with {noise_of(settings)}",
    ]


def closing_lines(summary: dict[str, Any]) -> list[str]:
    lines = []
    for panel in summary["panels"]:
        heading = "{criterion}, K = {copies}: λ = {ridge_lambda:.4g}, learning rate × {lr_factor:g}"
        lines.append(heading.format(**panel))
        for key, title in ("final_error", "training"), ("final_test_error", "held-out"):
            if errors := ", ".join(f"{k} {v:.4g}" for k, v in panel.get(key, {}).items()):
                lines.append(f"  {title} MSE: {errors}")
    errors = summary["final_error"].values()
    if max(errors) <= 1.001 * min(errors):
        lines.append(
            "All four end within 0.1%: this noise changes little. Try a larger --noise-std"
        )
    return [*lines, f"results: {summary['out']}"]


def draw(config: NoisyConfig, panels: list[Panel]) -> Figure:
    settings, splits = panels[0].settings, list(panels[0].curves["plain"])
    source = f"{config.target} in {Path(config.data).name}" if config.data else "synthetic data"
    title = (
        f"{source}: {config.model}, n = {settings['n']}, m = {settings['m']}, {noise_of(settings)}"
    )
    if config.replicates > 1:
        title += f"\nmean and 10 to 90% of {config.replicates} replicates"
    figure = new_figure(title, max(3.8 * len(panels), 9), 0.5 + 3 * len(splits))
    grid = figure.subplots(len(splits), len(panels), squeeze=False, sharey="row")
    for line, split in zip(grid, splits, strict=True):
        line[0].set(ylabel="training MSE" if split == "train" else "held-out MSE", yscale="log")
        for axes, letter, panel in zip(line, "abcd", panels, strict=False):
            for name, style in STYLES.items():
                curve = panel.curves[name][split]
                axes.plot(curve.mean(1), **style)
                low, high = np.quantile(curve, (0.1, 0.9), axis=1)
                axes.fill_between(range(len(low)), low, high, color=style["color"], alpha=0.2, lw=0)
            finish_axes(
                axes, f"({letter}) {panel.settings['criterion']}, K = {panel.settings['copies']}"
            )
            if axes is not grid[0, 0]:
                axes.get_legend().remove()
        if config.data:
            _zoom_in_on_the_end(line[0], [curves[split] for curves in panels[0].curves.values()])
    return figure


def _zoom_in_on_the_end(axes: Any, curves: list[np.ndarray]) -> None:
    """A table's error falls in the first few epochs, by far more than the methods differ."""
    means = np.array([curve.mean(1) for curve in curves])
    low, high = means.min(), means[:, means.shape[1] // 20 :].max()
    margin = max(high - low, 0.002 * low, 1e-30)
    axes.set(yscale="linear", ylim=(max(low - margin / 4, 0), high + margin))
