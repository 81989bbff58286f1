"""The `adamix` command. Each command imports what it needs, so `info` works without the extras."""

import dataclasses
import inspect
import os
import signal
import sys
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import torch
import typer
from rich.console import Console

from adamix_ext import self_check
from adamix_ext.binaries import build_facts, cuda_problems
from adamix_ext.errors import UserError
from adamix_ext.noisy.config import NoisyConfig
from adamix_ext.runs.options import build, value_type
from adamix_ext.train.config import Config, read_toml

app = typer.Typer(
    help="Mixing and noise augmentation for PyTorch.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

Command = Callable[..., None]
Out = Annotated[
    Path | None, typer.Option(help="An empty or new folder; by default one under runs/.")
]
Resume = Annotated[
    bool, typer.Option("--resume", help="Go on from the last checkpoint, if there is one.")
]
File = Annotated[
    Path | None, typer.Option("--config", help="A TOML file of options; flags win over it.")
]

_EXTRAS = {"torchvision": "vision"} | dict.fromkeys(
    ("matplotlib", "PIL", "sklearn", "pandas", "safetensors"), "train"
)


def command_with(options: type, without: tuple[str, ...] = ()) -> Callable[[Command], Command]:
    """Adds a flag for each field of `options`. The command gets None for those not given."""

    def register(command: Command) -> Command:
        parameters = list(inspect.signature(command).parameters.values())[:-1]
        for field in dataclasses.fields(options):
            if field.name not in without:
                shown = "automatic" if field.default is None else str(field.default)
                flag = typer.Option(help=field.metadata["help"], show_default=shown)
                annotation = Annotated[value_type(field) | None, flag]  # type: ignore[valid-type]
                parameters.append(
                    inspect.Parameter(
                        field.name,
                        inspect.Parameter.KEYWORD_ONLY,
                        default=None,
                        annotation=annotation,
                    )
                )
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return app.command()(command)

    return register


def _given(file: Path | None, flags: dict[str, Any]) -> dict[str, Any]:
    return (read_toml(file) if file else {}) | {
        name: value for name, value in flags.items() if value is not None
    }


@app.command()
def info(
    check: Annotated[
        bool,
        typer.Option("--check", help="Run every op on each device against the reference."),
    ] = False,
) -> None:
    """Print what was built, what is in use, and what keeps a GPU from running the kernels."""
    for name, fact in ({"adamix-ext": version("adamix-ext")} | build_facts()).items():
        print(f"{name}: {fact}")
    for problem in cuda_problems():
        print(f"problem: {problem}")
    if check and not self_check.run():
        raise typer.Exit(1)


@command_with(Config)
def train(out: Out = None, resume: Resume = False, config: File = None, **flags: Any) -> None:
    """Train a classifier with AdaMixUp, MixUp, noisy copies or no augmentation."""
    from adamix_ext.train import run

    summary = run.train(build(Config, _given(config, flags)), out, resume)
    if os.environ.get("RANK", "0") == "0":
        print(
            f"test error {summary['test_error']:.2f}%, in {summary['seconds']:.0f} s: "
            f"{summary['out']}"
        )


@command_with(Config, without=("method",))
def compare(
    methods: Annotated[
        str, typer.Option(help="Comma-separated; each may set options, as in adamixup:fold=3.")
    ] = "none,mixup,adamixup",
    seeds: Annotated[int, typer.Option(help="How many seeds, from --seed on.")] = 3,
    out: Out = None,
    resume: Resume = False,
    config: File = None,
    **flags: Any,
) -> None:
    """Train several methods over several seeds, and print and plot their errors and times."""
    from adamix_ext.train import compare

    names = list(dict.fromkeys(name.strip() for name in methods.split(",") if name.strip()))
    Console(markup=False).print(
        compare.table(compare.compare(_given(config, flags), names, seeds, out, resume))
    )


@command_with(NoisyConfig)
def noisy(out: Out = None, config: File = None, **flags: Any) -> None:
    """Fit a regression by plain descent, ridge descent, and off-line and on-line noisy copies."""
    from adamix_ext.noisy.run import run_noisy

    summary = run_noisy(build(NoisyConfig, _given(config, flags)), out)
    heading = "{criterion}, K = {copies}: λ = {ridge_lambda:.4g}, learning rate × {lr_factor:g}"
    for panel in summary["panels"]:
        print(heading.format(**panel))
        for key, title in ("final_error", "training"), ("final_test_error", "held-out"):
            if key in panel:
                print(
                    f"  {title} MSE:",
                    ", ".join(f"{name} {error:.4g}" for name, error in panel[key].items()),
                )
    print(f"results: {summary['out']}")


def _stop(number: int, _frame: object) -> None:
    if torch.utils.data.get_worker_info():
        return  # its parent got the signal too, and ends it
    print(
        f"\nadamix: stopped by {signal.Signals(number).name}. Any checkpoint is intact; "
        "to go on from it, add --resume",
        file=sys.stderr,
    )
    sys.exit(128 + number)


def main() -> None:
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, _stop)
    try:
        app(prog_name="adamix")
    except (UserError, OSError, torch.OutOfMemoryError) as error:
        sys.exit(f"adamix: {error}")
    except ModuleNotFoundError as error:
        if (extra := _EXTRAS.get(str(error.name).partition(".")[0])) is None:
            raise
        sys.exit(
            f"adamix: this needs {error.name}. In the source folder, run: pip install '.[{extra}]'"
        )
