"""Reruns the accuracy table, and resumes if it was stopped: python -m bench.accuracy."""

from pathlib import Path
from typing import Annotated, Any

import torch
import typer

from adamix_ext.runs.files import write_json
from adamix_ext.train.compare import compare
from bench.machine import RESULTS, describe_machine

METHODS = ["none", "mixup", "adamixup", "adamixup:fold=3", "adamixup:fold=4"]
ABLATIONS = ["adamixup:intrusion_weight=0", "adamixup:hidden=true"]


def measure(
    options: dict[str, Any], methods: list[str], seeds: int, out: Path
) -> list[dict[str, Any]]:
    """The rows of `methods`, and MixUp for as many epochs as fit in fold-2 AdaMixUp's time."""
    rows = compare(options, methods, seeds, out, resume=True)
    seconds = {row["method"]: row["train_seconds"]["mean"] for row in rows}
    epochs = round(rows[0]["epochs"] * seconds["adamixup"] / seconds["mixup"])
    with_equal_time = [*methods[:2], f"mixup:epochs={epochs}", *methods[2:]]
    return compare(options, with_equal_time, seeds, out, resume=True)


def main(
    sets: Annotated[str, typer.Option(help="Comma-separated.")] = "fashion,mnist,cifar10-s",
    epochs: Annotated[int | None, typer.Option(help="By default each set's recipe.")] = None,
    seeds: int = 3,
    mnist: Annotated[str, typer.Option(help="A name or a path, as for --data.")] = "mnist",
    fashion: str = "fashion",
    cifar10_s: Annotated[str | None, typer.Option(help="By default a fifth of cifar10.")] = None,
    out: Path = Path("runs/accuracy"),
) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    recipes: dict[str, dict[str, Any]] = {
        "mnist": {"data": mnist},
        "fashion": {"data": fashion},
        "cifar10-s": {"data": cifar10_s}
        if cifar10_s
        else {"data": "cifar10", "fraction": 0.2, "epochs": 100},
    }
    if unknown := set(sets.split(",")) - set(recipes):
        raise typer.BadParameter(f"sets must be among {list(recipes)}, got {sorted(unknown)}")
    results: dict[str, Any] = {}
    for name in sets.split(","):
        options = recipes[name] | ({"epochs": epochs} if epochs else {})
        results[name] = measure(
            options, METHODS + ABLATIONS * (name == "fashion"), seeds, out / name
        )
        write_json(
            RESULTS / f"accuracy-{device}.json", describe_machine(device) | {"sets": results}
        )


if __name__ == "__main__":
    typer.run(main)
