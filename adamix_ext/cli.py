"""The `adamix` command. Each command imports what it needs, so `info` works without the extras."""

import dataclasses
import os
import signal
import sys
from collections.abc import Callable, Collection
from importlib.metadata import version
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
import typer
from rich.console import Console

from adamix_ext import backends, migrations, self_check
from adamix_ext.binaries import build_facts
from adamix_ext.data.options import DataOptions
from adamix_ext.errors import UserError
from adamix_ext.noisy.config import TABLE_OPTIONS, NoisyConfig
from adamix_ext.runs.options import (
    AUTOMATIC,
    checked,
    defaults,
    names_in,
    read_toml,
    refuse_unused,
    value_type,
)
from adamix_ext.train.config import Config
from adamix_ext.train.methods import DEFINING_OPTIONS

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

Run = Annotated[Path, typer.Argument(help="The folder of a finished run, or its model's file.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the file --out.")]

_EXTRAS = {"torchvision": "vision", "timm": "timm", "onnxscript": "onnx"} | dict.fromkeys(
    ("matplotlib", "PIL", "sklearn", "scipy", "pandas", "safetensors"), "train"
)


def command_with(options: type, without: Collection[str] = ()) -> Callable[[Command], Command]:
    """Adds a flag for each field of `options`. The command gets None for those not given."""

    def register(command: Command) -> Command:
        parameters = list(signature(command).parameters.values())[:-1]
        for field in dataclasses.fields(options):
            if field.name not in without:
                shown = "automatic" if field.default in (None, AUTOMATIC) else str(field.default)
                flag = typer.Option(help=field.metadata["help"], show_default=shown or False)
                kind = list[str] if field.metadata["many"] else value_type(field)
                about: Any = {"default": None, "annotation": Annotated[kind | None, flag]}
                parameters.append(Parameter(field.name, Parameter.KEYWORD_ONLY, **about))
        command.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return app.command()(command)

    return register


def _given(
    kind: type, file: Path | None, flags: dict[str, Any], compared: bool = False
) -> tuple[dict[str, Any], list[str]]:
    """The options, and which of them are flags. A file may also list those that have no effect."""
    flags = {
        k: ",".join(v) if isinstance(v, list) else v for k, v in flags.items() if v is not None
    }
    listed = checked(
        kind, migrations.upgraded_options(file, read_toml(file), False) if file else {}
    )
    method = listed.get("method")
    if method and (compared or flags.get("method", method) != method):
        listed = {name: value for name, value in listed.items() if name not in DEFINING_OPTIONS}
    return listed | checked(kind, flags), list(flags)


@app.command()
def info(
    check: Annotated[
        bool,
        typer.Option("--check", help="Run every op on each device against the reference."),
    ] = False,
) -> None:
    """Print what was built, and for each device whether the kernels serve it, or why not."""
    for name, fact in ({"adamix-ext": version("adamix-ext")} | build_facts()).items():
        print(f"{name}: {fact}")
    for device in backends.devices():
        kind = f" ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else ""
        print(f"back end on {device}{kind}: {backends.describe(device)}")
    if check and not self_check.run():
        raise typer.Exit(1)


@command_with(Config)
def train(out: Out = None, resume: Resume = False, config: File = None, **flags: Any) -> None:
    """Train a classifier or a regression, with mixing, noisy copies or no augmentation."""
    from adamix_ext.train import run, summary

    given, named = _given(Config, config, flags)
    result = run.train(given, out, resume, flags=named)
    if os.environ.get("RANK", "0") == "0":
        print(summary.last_line(result))


@command_with(Config, without=("method",))
def compare(
    methods: Annotated[
        str | None,
        typer.Option(
            help="Comma-separated methods, which may set options: adamixup:fold=3.",
            show_default="the usual five",
        ),
    ] = None,
    seeds: Annotated[
        int | None, typer.Option(help="How many seeds, from --seed on.", show_default="3")
    ] = None,
    out: Out = None,
    resume: Resume = False,
    config: File = None,
    **flags: Any,
) -> None:
    """Train several methods over several seeds, and say whether each beats the first."""
    from adamix_ext.train import compare, comparison

    given, named = _given(Config, config, flags, compared=True)
    names = None if methods is None else list(names_in(methods))
    rows = compare.compare(given, names, seeds, out, resume, flags=named)
    Console(markup=False, emoji=False).print(comparison.table(rows))
    print(*comparison.sentences(rows), sep="\n")


@command_with(NoisyConfig, without=defaults(DataOptions).keys() - TABLE_OPTIONS)
def noisy(out: Out = None, config: File = None, **flags: Any) -> None:
    """Fit a regression by plain descent, ridge descent, and off-line and on-line noisy copies."""
    from adamix_ext.noisy import report, run

    given, named = _given(NoisyConfig, config, flags)
    options = NoisyConfig(**given)
    refuse_unused(named, options.unused_options())
    print(*report.closing_lines(run.run_noisy(options, out)), sep="\n")


@app.command()
def predict(
    run: Run,
    inputs: Annotated[list[Path], typer.Argument(help="Image files, folders, .npz or CSV files.")],
    out: Annotated[Path | None, typer.Option(help="A CSV file; by default it prints.")] = None,
    overwrite: Overwrite = False,
    decimal: Annotated[
        Literal["auto", "point", "comma"], typer.Option(help="A table's decimal mark.")
    ] = "auto",
    device: Annotated[str, typer.Option(help="cpu, cuda or cuda:N.")] = "auto",
) -> None:
    """Give a row for each sample: the input, the prediction, and each class's probability."""
    from adamix_ext.deploy.predict import predict

    predict(run, inputs, out, overwrite, decimal, device)


@app.command()
def export(
    run: Run,
    out: Annotated[Path, typer.Option(help="A .pt2 file for torch.export, or an .onnx file.")],
    overwrite: Overwrite = False,
) -> None:
    """Write a run's model with its normalisation, for use without this package."""
    from adamix_ext.deploy.export import export

    print(*export(run, out, overwrite), sep="\n")


def _stop(number: int, _frame: object) -> None:
    if torch.utils.data.get_worker_info():
        return  # its parent got the signal too, and ends it
    resumes = sys.argv[1:2] in (["train"], ["compare"])
    advice = ". Any checkpoint is intact; to go on from it, add --resume" if resumes else ""
    print(f"\nadamix: stopped by {signal.Signals(number).name}{advice}", file=sys.stderr)
    sys.exit(128 + number)


def main() -> None:
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, _stop)
    try:
        app(prog_name="adamix")
    except (UserError, OSError, torch.OutOfMemoryError) as error:
        sys.exit(f"adamix: {error}")
    except ModuleNotFoundError as error:
        if error.name == "fcntl":
            sys.exit("adamix: this command doesn't run on Windows; use WSL, Linux or macOS")
        if (extra := _EXTRAS.get(str(error.name).partition(".")[0])) is None:
            raise
        sys.exit(
            f"adamix: this needs {error.name}. In the source folder, run: pip install '.[{extra}]'"
        )
