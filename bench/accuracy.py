"""Reruns the accuracy tables, and resumes if it was stopped: python -m bench.accuracy."""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any

import torch
import typer
from sklearn.datasets import load_breast_cancer

from adamix_ext.runs.files import read_json, write_json
from adamix_ext.runs.options import names_in
from adamix_ext.train.compare import compare
from bench.machine import RESULTS, describe_machine

METHODS = ["none", "mixup", "mixup+", "adamixup+"]
_NARROW = {"width": 0.125}
_PRETRAINED = {"model": "timm/resnet18.a1_in1k", "image_size": 48}
# By a table's name: its data, its title, and its options.
SETS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "cifar10-s-short": (
        "cifar10-s",
        "A short run: Cifar10-S with shifts and flips, the narrow ResNet",
        _NARROW | {"epochs": 10, "pad": 4, "flip": True},
    ),
    # With shifts and flips, so narrow a network would take hours to overfit.
    "cifar10-s-overfit": (
        "cifar10-s",
        "A run that overfits: the same with neither, and longer",
        _NARROW | {"epochs": 24, "pad": 0, "flip": False},
    ),
    "fashion-short": (
        "fashion",
        "A short run on an easy task: 6,000 images of Fashion-MNIST, the small CNN",
        {"epochs": 10, "fraction": 0.1},
    ),
    "fashion-overfit": (
        "fashion",
        "A run that overfits: the same, and longer",
        {"epochs": 60, "fraction": 0.1},
    ),
    "fine-tuning": (
        "cifar10-s",
        "Fine-tuning: a pretrained ResNet-18 on 1,000 images of CIFAR-10, at 48 pixels",
        _PRETRAINED | {"fraction": 0.1, "pad": 4, "flip": True},
    ),
    "breast-cancer": (
        "breast-cancer",
        "A table: the 569 rows of Breast Cancer Wisconsin, the MLP",
        {"target": "target"},
    ),
    "cifar10-s": (
        "cifar10-s",
        "A long run: Cifar10-S with shifts and flips, ResNet-18",
        {"epochs": 200, "pad": 4, "flip": True},
    ),
}
_ON_A_CPU = ",".join(name for name in SETS if name != "cifar10-s")

Source = Annotated[str, typer.Option(help="A name or a path, as for --data.")]
CifarSource = Annotated[str, typer.Option(help="An .npz; or a fifth of cifar10.")]


def chosen(text: str, known: Collection[str]) -> tuple[str, ...]:
    if unknown := set(names_in(text)) - set(known):
        raise typer.BadParameter(f"choose among {list(known)}, got {sorted(unknown)}")
    return names_in(text)


def cifar10_s_options(source: str, fraction: float = 1.0) -> dict[str, Any]:
    """Cifar10-S is a fifth of CIFAR-10's training images; an .npz holds only those."""
    return {"data": source, "fraction": fraction / 5 if source == "cifar10" else fraction}


def main(
    sets: Annotated[str, typer.Option(help=f"Of {', '.join(SETS)}.")] = _ON_A_CPU,
    seeds: int = 3,
    fashion: Source = "fashion",
    cifar10_s: CifarSource = "cifar10",
    epochs: Annotated[int | None, typer.Option(help="For a rehearsal.")] = None,
    out: Path = Path("runs/accuracy"),
) -> None:
    names = chosen(sets, SETS)
    out.mkdir(parents=True, exist_ok=True)
    table = out / "breast-cancer.csv"
    load_breast_cancer(as_frame=True).frame.to_csv(table, index=False)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    for name in names:
        source, _, options = SETS[name]
        data: dict[str, dict[str, Any]] = {
            "cifar10-s": cifar10_s_options(cifar10_s, options.get("fraction", 1.0)),
            "fashion": {"data": fashion},
            "breast-cancer": {"data": str(table)},
        }
        options = options | data[source] | {"equal_cost": True, "eval_every": 1000}
        options |= {"epochs": epochs} if epochs else {}
        file = RESULTS / f"accuracy-{device}-{name}.json"
        saved = read_json(file)["seeds"] if file.exists() else 0
        for count in range(1, seeds + 1):  # so that each whole seed is saved
            rows = compare(options, METHODS, count, out / name, resume=True)
            if count == seeds or count > saved:
                facts = describe_machine(device) | {"set": name, "seeds": count}
                write_json(file, facts | {"rows": rows})


if __name__ == "__main__":
    typer.run(main)
