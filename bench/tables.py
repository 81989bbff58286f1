"""A bare run on tables, beside scikit-learn: python -m bench.tables [FILE:TARGET]..."""

import statistics
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import numpy as np
import torch
import typer
from sklearn import datasets, linear_model, neural_network
from sklearn.exceptions import ConvergenceWarning

from adamix_ext.data.dataset import Dataset, Loader
from adamix_ext.runs.files import write_json
from adamix_ext.train.recipes import data_options
from adamix_ext.train.run import train
from bench.machine import RESULTS, describe_machine


def peer_losses(data: Dataset, split: str) -> dict[str, float]:
    """They get our features, and the rows that we train on or stop by."""

    def rows(*names: str) -> tuple[np.ndarray, np.ndarray]:
        x, y = (torch.cat([getattr(data.splits[n], part) for n in names]) for part in "xy")
        return data.preprocessing.normalise(x).numpy(), y.numpy()

    training, (x, y) = rows("train", "stop"), rows(split)
    if data.target.classes is None:
        models = (
            linear_model.RidgeCV(np.logspace(-2, 3)),
            neural_network.MLPRegressor(random_state=0),
        )
    else:
        models = linear_model.LogisticRegression(), neural_network.MLPClassifier(random_state=0)
    losses = {}
    for name, model in zip(("linear", "mlp"), models, strict=True):
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model.fit(*training)
        if data.target.classes is None:
            losses[name] = data.target.std * np.mean((model.predict(x) - y) ** 2) ** 0.5
        else:
            losses[name] = -np.log(model.predict_proba(x)[np.arange(len(y)), y].clip(1e-15)).mean()
    return {name: float(loss) for name, loss in losses.items()}


def measure(path: Path, target: str, seeds: int, folder: Path) -> dict[str, Any]:
    losses = []
    for seed in range(seeds):
        options = {"data": str(path), "target": target, "seed": seed, "split_seed": seed}
        summary = train(options, folder / f"{path.stem}-{seed}", quiet=True)
        own = summary.get("test_rmse") or summary["test_log_loss"]
        losses.append({"adamix": own} | peer_losses(Loader().load(data_options(options)), "test"))
    means = {name: statistics.fmean(each[name] for each in losses) for name in losses[0]}
    return {"rows": sum(summary["samples"].values()), "task": summary["task"]} | means


def main(tables: Annotated[list[str] | None, typer.Argument()] = None, seeds: int = 3) -> None:
    """scikit-learn's own small tables are always added."""
    with TemporaryDirectory() as name:
        folder, rows = Path(name), {}
        pairs = [
            (Path(path), target) for path, _, target in (t.rpartition(":") for t in tables or ())
        ]
        for own in "diabetes", "iris", "wine", "digits":
            pairs.append((folder / f"{own}.csv", "target"))
            getattr(datasets, f"load_{own}")(as_frame=True).frame.to_csv(pairs[-1][0], index=False)
        for path, target in pairs:
            rows[f"{path.stem}: {target}"] = row = measure(path, target, seeds, folder)
            print(path.stem, row, flush=True)
    write_json(RESULTS / "tables.json", describe_machine("cpu") | {"seeds": seeds, "rows": rows})


if __name__ == "__main__":
    typer.run(main)
