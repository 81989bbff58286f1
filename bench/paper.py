"""Reruns Table 1 of the AdaMixUp paper, and resumes if it was stopped: python -m bench.paper."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import Annotated, Any

import torch
import typer

from adamix_ext.runs.files import read_json, write_json
from adamix_ext.train.compare import parse_method
from adamix_ext.train.run import train
from bench.accuracy import CifarSource, Source, chosen, cifar10_s_options
from bench.machine import RESULTS, describe_machine

FOLD_2, FOLD_3 = "adamixup:intrusion_weight=1", "adamixup:intrusion_weight=1:fold=3"
METHODS = "none", "mixup", FOLD_2, FOLD_3, "adamixup+"
SETS: dict[str, dict[str, Any]] = {
    "mnist": {"epochs": 20},
    "fashion": {"epochs": 50},
    "cifar10-s": {"epochs": 100, "pad": 4, "flip": True},
}
TITLES = {
    "mnist": "MNIST",
    "fashion": "Fashion-MNIST",
    "cifar10-s": "Cifar10-S",
    "none": "No mixing",
    "mixup": "MixUp",
    FOLD_2: "AdaMixUp, fold 2",
    FOLD_3: "AdaMixUp, fold 3",
    "adamixup+": "`adamixup+`, the default",
}
# The paper's Tables 1 to 4: the test error in %, and then α and Δ for each fold from 2 on.
PUBLISHED: dict[str, dict[str, tuple[float, list[float], list[float]]]] = {
    "mnist": {
        "none": (0.52, [], []),
        "mixup": (0.57, [], []),
        FOLD_2: (0.49, [0.497], [0.010]),
        FOLD_3: (0.42, [0.533, 0.662], [0.013, 0.013]),
    },
    "fashion": {
        "none": (7.37, [], []),
        "mixup": (6.92, [], []),
        FOLD_2: (6.21, [0.511], [0.011]),
        FOLD_3: (5.88, [0.517, 0.678], [0.015, 0.019]),
    },
    "cifar10-s": {
        "none": (7.68, [], []),
        "mixup": (7.88, [], []),
        FOLD_2: (6.85, [0.486], [0.027]),
        FOLD_3: (6.14, [0.504, 0.849], [0.039, 0.068]),
    },
}
_KEPT = "epochs", "test_error", "test_log_loss", "alpha_by_fold", "delta_by_fold", "intrusion_loss"


def main(
    sets: Annotated[str, typer.Option(help=f"Of {', '.join(SETS)}.")] = "mnist,fashion",
    methods: str = ",".join(METHODS),
    mnist: Source = "mnist",
    fashion: Source = "fashion",
    cifar10_s: CifarSource = "cifar10",
    jobs: Annotated[int, typer.Option(help="Runs at a time.")] = 1,
    out: Path = Path("runs/paper"),
) -> None:
    """Runs what the saved results lack. Delete those to run all again."""
    set_names, method_names = chosen(sets, SETS), chosen(methods, METHODS)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    file, facts = RESULTS / f"paper-{device}.json", describe_machine(device)
    rows = read_json(file) if file.exists() else {}
    sources: dict[str, dict[str, Any]] = {
        "mnist": {"data": mnist},
        "fashion": {"data": fashion},
        "cifar10-s": cifar10_s_options(cifar10_s),
    }
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        runs = {}
        for name in set_names:
            for method in method_names:
                if method not in rows.setdefault(name, {}):
                    options = SETS[name] | sources[name] | parse_method(method)
                    folder = out / name / method.replace(":", "_")
                    run = pool.submit(train, options | {"eval_every": 10}, folder, True, True)
                    runs[run] = name, method
        for run in as_completed(runs):
            name, method = runs[run]
            result = {key: value for key, value in run.result().items() if key in _KEPT}
            # Each row names its machine, as a table this long may be finished on another.
            rows[name][method] = result | {key: facts[key] for key in ("hardware", "torch")}
            write_json(file, rows)
            print(name, method, result, flush=True)


if __name__ == "__main__":
    typer.run(main)
