"""Trains one regression four ways, and saves the curves and the summary."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from rich.console import Console
from rich.progress import Progress

from adamix_ext.errors import UserError
from adamix_ext.nn.ridge import Criterion, ridge_equivalent
from adamix_ext.noisy.config import NoisyConfig
from adamix_ext.noisy.descent import Descent, curvature, keyed_copies
from adamix_ext.noisy.models import Linear, Mlp
from adamix_ext.noisy.problem import Problem, synthetic_problem, table_problem
from adamix_ext.runs import files
from adamix_ext.runs.figures import finish_axes, new_figure, save_figure
from adamix_ext.train.world import choose_device

_STYLES: dict[str, dict[str, Any]] = {
    "plain": {"label": "plain descent", "color": "grey"},
    "ridge": {"label": "ridge descent", "color": "black", "linestyle": "--", "zorder": 3},
    "offline": {"label": "off-line copies", "color": "C1"},
    "online": {"label": "on-line copies", "color": "C0", "linewidth": 1},
}
_PAPER_LR = 0.001
_DIVERGED = 1e6  # times the error at the start

Curves = dict[str, np.ndarray]  # by split: (epochs + 1, replicates)


@dataclass(frozen=True)
class Panel:
    facts: dict[str, Any]
    curves: dict[str, Curves]  # by method


def four_descents(
    config: NoisyConfig, problem: Problem, criterion: Criterion, copies: int
) -> tuple[dict[str, Any], dict[str, Descent]]:
    """The settings that follow from the options, and the descents that are compared."""
    x = problem.splits["train"][0]
    n = len(x)
    if config.tau is not None and config.noise_std is not None:
        raise UserError("give --tau or --noise-std, not both")
    tau = 1.0 if config.tau is None else config.tau
    tau = tau if config.noise_std is None else config.noise_std * math.sqrt(n)
    ridge = ridge_equivalent(copies, n, criterion, tau=tau)
    batches = math.ceil(n / config.batch_size) if config.batch_size else min(4, n)
    lr = config.lr
    if lr is None:
        # Half of the rate at which the fastest of the four would start to overshoot.
        steepest = (
            curvature(problem, tau) if config.model == "linear" else 2 * curvature(problem, tau) + n
        )
        lr = min(0.25 / (ridge.lr_factor * steepest), math.inf if config.data else _PAPER_LR)
        lr *= {"sse": 1, "mse": n, "minibatch": n / batches}[criterion]

    def descent(replicates: int, lr: float, **more: Any) -> Descent:
        model = (
            Mlp(problem, replicates, config.seed)
            if config.model == "mlp"
            else Linear(problem, replicates)
        )
        shuffled = bool(config.data) if config.shuffle is None else config.shuffle
        shuffle = torch.Generator().manual_seed(config.seed) if shuffled else None
        return Descent(problem, model, criterion, lr, batches, shuffle, **more)

    descents = {
        "plain": descent(1, lr),
        "ridge": descent(1, lr * ridge.lr_factor, penalty=ridge.ridge_lambda),
    }
    for name in "offline", "online":
        make = keyed_copies(tau / math.sqrt(n), config.seed, name == "online", x.device)
        descents[name] = descent(config.replicates, lr, copies=copies, make_copies=make)
    facts = {"criterion": criterion, "copies": copies, "tau": tau, "n": n, "m": x.size(1), "lr": lr}
    return facts | ridge._asdict(), descents


def _trace(name: str, descent: Descent, epochs: int, progress: Progress) -> Curves:
    curves = {split: np.empty((epochs + 1, descent.replicates)) for split in descent.problem.splits}
    for epoch in progress.track(range(epochs + 1), description=f"{descent.criterion}, {name}"):
        if epoch:
            descent.run_epoch(epoch - 1)
        for split, curve in curves.items():
            curve[epoch] = descent.error(split).cpu().numpy()
        if not curves["train"][epoch].max() <= _DIVERGED * curves["train"][0].max():
            raise UserError(
                f"{_STYLES[name]['label']} diverged in epoch {epoch}, "
                f"at a learning rate of {descent.lr:.3g}; lower --lr"
            )
    return curves


def run_noisy(config: NoisyConfig, out: Path | None = None, quiet: bool = False) -> dict[str, Any]:
    """Writes report.png and summary.json, and returns the summary."""
    from_table = config.data is not None or config.target is not None
    problem = (
        table_problem(config) if from_table else synthetic_problem(config.n, config.m, config.seed)
    )
    problem = problem.to(choose_device(config.device))
    cases: list[tuple[Criterion, int]] = [(config.criterion or "mse", config.copies)]
    if config.criterion is None and not from_table:
        cases = [("sse", config.copies), *cases, ("minibatch", config.copies), ("minibatch", 1)]
    out = out or files.numbered_folders("noisy")[-1]
    with (
        files.claim_folder(out),
        Progress(console=Console(stderr=True, quiet=quiet), transient=True) as progress,
    ):
        panels = []
        for criterion, copies in dict.fromkeys(cases):
            facts, descents = four_descents(config, problem, criterion, copies)
            curves = {
                name: _trace(name, descent, config.epochs, progress)
                for name, descent in descents.items()
            }
            for split in problem.splits:
                finals = {name: float(curve[split][-1].mean()) for name, curve in curves.items()}
                facts["final_error" if split == "train" else "final_test_error"] = finals
            panels.append(Panel(facts, curves))
        summary = panels[0].facts | {"panels": [panel.facts for panel in panels], "out": str(out)}
        save_figure(out / "report.png", _draw(config, panels))
        files.write_json(out / "summary.json", summary)
    return summary


def _draw(config: NoisyConfig, panels: list[Panel]) -> Figure:
    facts, splits = panels[0].facts, list(panels[0].curves["plain"])
    source = f"{config.target} in {Path(config.data).name}" if config.data else "synthetic data"
    title = f"{source}: {config.model}, n = {facts['n']}, m = {facts['m']}, τ = {facts['tau']:.3g}"
    title += f"\nmean and 10 to 90% of {config.replicates} replicates" * (config.replicates > 1)
    figure = new_figure(title, max(3.8 * len(panels), 7), 0.5 + 3 * len(splits))
    grid = figure.subplots(len(splits), len(panels), squeeze=False, sharey="row")
    for line, split in zip(grid, splits, strict=True):
        line[0].set(ylabel="training MSE" if split == "train" else "held-out MSE", yscale="log")
        for axes, letter, panel in zip(line, "abcd", panels, strict=False):
            for name, curves in panel.curves.items():
                axes.plot(curves[split].mean(1), **_STYLES[name])
                low, high = np.quantile(curves[split], (0.1, 0.9), axis=1)
                axes.fill_between(
                    range(len(low)), low, high, color=_STYLES[name]["color"], alpha=0.2, linewidth=0
                )
            finish_axes(axes, f"({letter}) {panel.facts['criterion']}, K = {panel.facts['copies']}")
            if axes is not grid[0, 0]:
                axes.get_legend().remove()
    return figure
