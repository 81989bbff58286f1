"""Reruns the accuracy tables, and resumes if it was stopped: python -m bench.accuracy."""

from pathlib import Path
from typing import Annotated, Any

import torch
import typer
from sklearn.datasets import load_breast_cancer

from adamix_ext.runs.files import read_json, write_json
from adamix_ext.runs.options import names_in
from adamix_ext.train.compare import compare
from bench.machine import RESULTS, describe_machine

METHODS = [
    "none",
    "mixup",
    "cutmix",
    "adamixup:intrusion_weight=1",
    "adamixup:intrusion_weight=0.1",
    "mixup+:pace=false",
    "adamixup+:pace=false",
]
# Pacing is measured on a run that is too short to overfit, and on one that overfits.
PACED = ["none", "mixup", "mixup+", "adamixup+"]
PACED_SETS = "cifar10-s-short", "cifar10-s-overfit"
_6000_OF_60000 = {"val_fraction": 0.1, "fraction": 1 / 9}
# The epochs are those of no mixing; a method that costs more gets fewer.
SETS: dict[str, dict[str, Any]] = {
    "fashion": {"epochs": 60} | _6000_OF_60000,
    "mnist": {"epochs": 30} | _6000_OF_60000,
    # With shifts and flips, so narrow a network would take hours to overfit.
    "cifar10-s-narrow": {"epochs": 24, "width": 0.125, "pad": 0, "flip": False},
    "cifar10-s-short": {"epochs": 10, "width": 0.125, "pad": 4, "flip": True},
    "cifar10-s-overfit": {"epochs": 24, "width": 0.125, "pad": 0, "flip": False},
    "cifar10-s": {"epochs": 200, "pad": 4, "flip": True},
    "breast-cancer": {"epochs": 100, "target": "target", "stop_fraction": 0.0},
}


def main(
    sets: Annotated[str, typer.Option(help=f"Of {', '.join(SETS)}.")] = (
        "cifar10-s-short,cifar10-s-overfit,fashion,mnist,cifar10-s-narrow,breast-cancer"
    ),
    seeds: int = 3,
    only: Annotated[
        str, typer.Option(help="Run these methods and `none`, and keep the other saved rows.")
    ] = "",
    mnist: Annotated[str, typer.Option(help="A name or a path, as for --data.")] = "mnist",
    fashion: str = "fashion",
    cifar10_s: Annotated[str, typer.Option(help="An .npz; or a fifth of cifar10.")] = "cifar10",
    epochs: Annotated[int | None, typer.Option(help="For a rehearsal.")] = None,
    out: Path = Path("runs/accuracy"),
) -> None:
    if unknown := set(names_in(sets)) - set(SETS):
        raise typer.BadParameter(f"sets must be among {list(SETS)}, got {sorted(unknown)}")
    if unknown := set(names_in(only)) - {*METHODS, *PACED}:
        raise typer.BadParameter(f"methods must be among {METHODS}, got {sorted(unknown)}")
    out.mkdir(parents=True, exist_ok=True)
    table = out / "breast-cancer.csv"
    load_breast_cancer(as_frame=True).frame.to_csv(table, index=False)
    cifar = {"data": cifar10_s} | ({"fraction": 0.2} if cifar10_s == "cifar10" else {})
    sources = {"mnist": mnist, "fashion": fashion, "breast-cancer": str(table)}
    device = "cuda" if torch.cuda.is_available() else "cpu"
    for name in names_in(sets):
        options = SETS[name] | ({"data": sources[name]} if name in sources else cifar)
        options |= {"equal_cost": True, "eval_every": 1000} | ({"epochs": epochs} if epochs else {})
        methods = [
            method
            for method in (PACED if name in PACED_SETS else METHODS)
            if not only or method in ("none", *names_in(only))
            if method != "cutmix" or "target" not in options
        ]
        file = RESULTS / f"accuracy-{device}-{name}.json"
        facts = describe_machine(device) | {"set": name}
        saved = read_json(file) if file.exists() else {"seeds": 0, "rows": []}
        if only and not (facts | {"seeds": seeds}).items() <= saved.items():
            raise typer.BadParameter(f"--only needs {file} from {seeds} seeds of {facts}")
        for count in range(1, seeds + 1):  # so that each whole seed is saved
            rows = compare(options, methods, count, out / name, resume=True)
            if count == seeds or count > saved["seeds"]:
                by_method = {row["method"]: row for row in (saved["rows"] if only else []) + rows}
                write_json(file, facts | {"seeds": count, "rows": list(by_method.values())})


if __name__ == "__main__":
    typer.run(main)
