"""Trains one regression four ways, and saves the curves and the summary."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from rich.progress import Progress

from adamix_ext.errors import UserError
from adamix_ext.memory import expect_room
from adamix_ext.nn.ridge import SquaredError, ridge_equivalent
from adamix_ext.noisy.config import NoisyConfig
from adamix_ext.noisy.descent import Descent, curvature, keyed_copies
from adamix_ext.noisy.models import MODELS
from adamix_ext.noisy.problem import Problem, synthetic_problem, table_problem
from adamix_ext.noisy.report import STYLES, Curves, Panel, draw, opening_lines
from adamix_ext.runs.figures import save_figure
from adamix_ext.runs.files import write_json
from adamix_ext.runs.folders import claim_folder, new_folder
from adamix_ext.runs.machine import choose_device, new_console, progress_bars
from adamix_ext.train.models import TANH_UNITS, Architecture
from adamix_ext.train.predictor import Predictor

_PAPER_LR = 0.001
_DIVERGED = 1e6  # times the error at the start


def four_descents(
    config: NoisyConfig, problem: Problem, criterion: SquaredError, copies: int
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
        steepest = curvature(problem, tau)
        steepest = steepest if config.model == "linear" else 2 * steepest + n
        # The paper's panels share one rate, so that their plain descents agree.
        factor = ridge.lr_factor if config.data or config.criterion else config.copies + 1
        lr = min(0.25 / (factor * steepest), math.inf if config.data else _PAPER_LR)
        lr *= {"sse": 1, "mse": n, "minibatch": n / batches}[criterion]

    def descent(replicates: int, lr: float, **more: Any) -> Descent:
        model = MODELS[config.model](problem, replicates, config.seed)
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
    settings = {"criterion": criterion, "copies": copies, "n": n, "m": x.size(1), "lr": lr}
    return settings | {"tau": tau, "noise_std": tau / math.sqrt(n)} | ridge._asdict(), descents


def _trace(name: str, descent: Descent, epochs: int, progress: Progress) -> Curves:
    curves = {split: np.empty((epochs + 1, descent.replicates)) for split in descent.problem.splits}
    for epoch in progress.track(range(epochs + 1), description=f"{descent.criterion}, {name}"):
        if epoch:
            descent.run_epoch(epoch - 1)
        for split, curve in curves.items():
            curve[epoch] = descent.error(split).cpu().numpy()
        if not curves["train"][epoch].max() <= _DIVERGED * curves["train"][0].max():
            raise UserError(
                f"{STYLES[name]['label']} diverged in epoch {epoch}, "
                f"at a learning rate of {descent.lr:.3g}; lower --lr"
            )
    return curves


def run_noisy(config: NoisyConfig, out: Path | None = None, quiet: bool = False) -> dict[str, Any]:
    """Writes report.png, summary.json and the fit of the on-line copies; returns the summary."""
    from_table = bool(config.data or config.target)
    cases: list[tuple[SquaredError, int]] = [(config.criterion or "mse", config.copies)]
    if config.criterion is None and not from_table:
        cases = [("sse", config.copies), *cases, ("minibatch", config.copies), ("minibatch", 1)]
    problem = (
        table_problem(config) if from_table else synthetic_problem(config.n, config.m, config.seed)
    )
    _expect_room(config, problem, len(cases))
    problem = problem.to(choose_device(config.device))
    out, console = out or new_folder("noisy"), new_console(quiet)
    panels: list[Panel] = []
    with claim_folder(out), progress_bars(console) as progress:
        for criterion, copies in dict.fromkeys(cases):
            settings, descents = four_descents(config, problem, criterion, copies)
            if not panels:
                console.print("\n".join(opening_lines(config, problem, settings)))
                kept = descents["online"].model
            curves = {
                name: _trace(name, descent, config.epochs, progress)
                for name, descent in descents.items()
            }
            for split in problem.splits:
                finals = {name: float(curve[split][-1].mean()) for name, curve in curves.items()}
                settings["final_error" if split == "train" else "final_test_error"] = finals
            panels.append(Panel(settings, curves))
        network = Architecture(kept.saved_as, (settings["m"],), 1, 1.0).build()
        values = torch.cat([part.flatten().cpu().float() for part in kept.saved_values()])
        torch.nn.utils.vector_to_parameters(values, network.parameters())
        fit = Predictor(problem.preprocessing, network, problem.target)
        fit.save(out / fit.file_name, kept.saved_as)
        summary = panels[0].settings | {
            "samples": {name: len(y) for name, (_, y) in problem.splits.items()},
            "panels": [panel.settings for panel in panels],
            "out": str(out),
        }
        save_figure(out / "report.png", draw(config, panels))
        write_json(out / "summary.json", summary)
    return summary


def _expect_room(config: NoisyConfig, problem: Problem, panels: int) -> None:
    features = problem.splits["train"][0].size(1)
    weights = features * (TANH_UNITS if config.model == "mlp" else 1)
    # Two methods have replicates, each with a curve for both splits; a step holds a few gradients.
    values = 2 * config.replicates * (2 * panels * config.epochs + 4 * weights)
    what = f"{config.replicates} replicates of {config.epochs:,} epochs and {features:,} features"
    expect_room(8 * values, what, "Lower --replicates or --epochs")
