import csv
import json
import statistics

import numpy as np
import pandas as pd
import pytest
import short_runs as runs
import torch
from PIL import Image
from sklearn.datasets import load_digits
from sklearn.metrics import r2_score

from adamix_ext.noisy.regressor import load_regressor
from adamix_ext.train import run
from adamix_ext.train.classifier import load_classifier
from adamix_ext.train.loop import Trainer
from adamix_ext.train.models import Architecture


def test_a_bare_run_reaches_three_percent(tmp_path):
    result = runs.command("train", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    out = tmp_path / "runs" / "digits-adamixup+-1"
    summary = json.loads((out / "summary.json").read_text())
    rows = list(csv.DictReader((out / "metrics.csv").read_text().splitlines()))
    assert (
        summary["test_error"]
        == statistics.median(float(row["test_error"]) for row in rows[-10:])
        <= 3
    )
    assert summary["intrusion_loss"] == float(rows[-1]["intrusion_loss"])
    assert Image.open(out / "report.png").width > 1000
    digits = load_digits()
    assert np.mean(load_classifier(out).predict(digits.images) != digits.target) < 0.02
    assert result.stderr.count("epoch 100/100") == 1


@pytest.mark.large
def test_the_papers_loss_learns_the_papers_region(tmp_path):
    summary = run.train(
        {"method": "adamixup", "intrusion_weight": 1.0, "epochs": 40}, tmp_path, quiet=True
    )
    assert summary["alpha"] == pytest.approx(0.5, abs=0.1)
    assert summary["delta"] < 1 / 9  # a third of its start


@pytest.mark.parametrize(
    "options",
    [
        {"method": "none", "val_fraction": 0.2, "eval_every": 5},
        {"method": "mixup", "alpha": 0.4, "fold": 3, "pad": 1, "flip": True},
        pytest.param({"method": "mixup", "hidden": True, "copies": 1}, marks=pytest.mark.report),
        {"method": "noisy", "copies": 2, "offline": True, "optimizer": "adamw"},
        {"method": "cutmix", "smoothing": 0.1},
        {"method": "patchmix"},
        {"method": "fmix"},
        {"method": "resizemix"},
        {"method": "mixup+"},
        pytest.param({"method": "adamixup+", "smoothing": 0.1}, marks=pytest.mark.report),
        {"method": "adamixup+", "fold": 3, "hidden": True},
        {"fold": 5, "copies": 1},
        {"policy": "paper", "alternate": True, "precision": "bfloat16"},
        {"intrusion_weight": 0, "hidden": True},
        {"model": "resnet18", "width": 0.1, "policy": "paper", "pad": 0, "lr": 0.03},
    ],
    ids=str,
)
def test_every_method_learns_and_its_classifier_predicts(tmp_path, device, data, options):
    summary = runs.train(
        tmp_path / "out", data=data, device=device, epochs=20, **{"lr": 0.003} | options
    )
    assert (summary["test_error"], summary["test_top5_error"]) == (0, None)
    x, y = runs.shaded_images(12, seed=1)
    classifier = load_classifier(tmp_path / "out")
    assert classifier.predict(x) == classifier.predict(x.transpose(0, 3, 1, 2)) == y.tolist()


@pytest.mark.parametrize(
    "method",
    [pytest.param(None, marks=pytest.mark.report), "mixup+", "adamixup", "adamixup+", "noisy"],
)
def test_a_regression_reports_its_saved_model_in_the_targets_units(tmp_path, method):
    table, out = runs.save_table(tmp_path / "t.csv", rows=300), tmp_path / "out"
    options = {"data": table, "target": "price", "ignore": "kind", "epochs": 25, "width": 0.25}
    summary = run.train(
        options | {"batch_size": 16} | ({"method": method} if method else {}), out, quiet=True
    )
    assert (summary["method"], summary["task"]) == (method or "none", "regression")
    held_out, frame = pd.read_csv(out / "held-out.csv"), pd.read_csv(table)
    rows = frame.iloc[held_out["sample"] - 2]
    assert held_out["label"].tolist() == pytest.approx(rows["price"].tolist())
    with pytest.warns(UserWarning, match="median"):
        predicted = np.array(load_regressor(out).predict(table))[rows.index]
    assert held_out["prediction"].tolist() == pytest.approx(predicted, abs=1e-3)
    assert summary["test_rmse"] == pytest.approx(
        np.mean((rows["price"] - predicted) ** 2) ** 0.5, rel=1e-4
    )
    assert summary["test_r2"] == pytest.approx(r2_score(rows["price"], predicted), rel=1e-4)
    assert summary["test_r2"] > 0.8


@pytest.mark.report
def test_images_may_have_measurements(tmp_path, device):
    x, _ = runs.shaded_images()
    data = runs.save_npz(tmp_path / "d.npz", x, x.mean((1, 2, 3)))
    options = {"data": data, "method": "mixup+", "epochs": 20, "device": device}
    assert runs.train(tmp_path / "out", model="mlp", **options)["test_r2"] > 0.9


def test_a_table_of_noise_keeps_its_best_epoch(tmp_path):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(400, 20))).add_prefix("x")
    frame.assign(y=random.integers(2, size=400)).to_csv(path := tmp_path / "t.csv", index=False)
    options = {"data": str(path), "target": "y", "model": "mlp", "method": "none", "epochs": 30}
    summary = runs.train(tmp_path / "out", **options)
    metrics = pd.read_csv(tmp_path / "out/metrics.csv", index_col="epoch")
    assert summary["best_epoch"] == metrics["stop_loss"].idxmin()
    assert summary["test_log_loss"] == pytest.approx(
        metrics["test_log_loss"][summary["best_epoch"]]
    )
    assert summary["test_log_loss"] < 0.75 < 1 < metrics["test_log_loss"][30]
    assert len(pd.read_csv(tmp_path / "out/held-out.csv")) == summary["samples"]["test"] == 80


@pytest.mark.large
def test_a_compiled_run_learns(tmp_path, device, data):
    torch.compiler.reset()
    options = {"model": "mlp", "epochs": 20, "compile": True}
    assert runs.train(tmp_path / "out", data=data, device=device, **options)["test_error"] == 0


def test_the_saved_configuration_repeats_a_run(tmp_path, data):
    runs.train(tmp_path / "first", data=data, seed=3, fold=3, pad=1)
    runs.invoke("train", "--config", tmp_path / "first/config.toml", "--out", tmp_path / "second")
    runs.assert_same_weights(tmp_path / "first", tmp_path / "second")


def test_the_papers_models():
    def size(name, shape):
        return sum(p.numel() for p in Architecture(name, shape, 10, 1.0).build().parameters())

    assert size("cnn", (28, 28, 1)) == 836_522
    assert size("resnet18", (32, 32, 3)) == 11_172_170


@pytest.mark.report
def test_a_run_says_what_it_read_and_what_it_could_not_test(tmp_path):
    folder = tmp_path / "photos"
    runs.save_folder(folder)
    for file in sorted((folder / "grey").iterdir())[2:]:
        file.rename(file.with_suffix(".heic"))
    flags = "--model", "mlp", "--epochs", 1, "--val-fraction", 0.2, "--out", tmp_path / "out"
    result = runs.invoke("train", "--data", folder, *flags)
    for line in (
        "samples: 22 training, 6 validation (drawn), 6 test (drawn)",
        "classes: 3: dark, grey, light",
        "an image 8 high and 8 wide, of 3 channels; files as RGB, scaled whole",
        "skipped files: 14 of the unread type .heic",
        "scaling: by the training samples' mean",
        "augmentation: AdaMixUp in one pass of 2 samples, intrusion weight 0.1, CutMix in 50%",
        "  validation error ",
    ):
        assert line in result.stderr
    assert "(untested, for lack of held-out samples: grey)" in result.stdout
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    assert summary["samples"] == {"train": 22, "val": 6, "test": 6}
    assert (summary["classes"], summary["skipped_files"]) == (runs.CLASSES, 14)
    errors = summary["class_errors"]
    assert (errors["grey"], summary["untested_classes"]) == (None, ["grey"])
    assert (errors["dark"] + errors["light"]) / 2 == pytest.approx(summary["test_error"])


def test_a_lone_validation_split_keeps_its_name(tmp_path):
    x, y = runs.shaded_images()
    np.savez(tmp_path / "d.npz", x_train=x, y_train=y, x_valid=x[:9], y_valid=y[:9])
    flags = "--out", tmp_path / "out", "--model", "mlp", "--epochs", 1
    result = runs.invoke("train", "--data", tmp_path / "d.npz", *flags)
    assert "validation error" in result.stdout
    assert "test error" not in result.output
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    assert summary["test_error"] == summary["val_error"]


@pytest.mark.parametrize(
    ("options", "cost"),
    [
        ({"method": "mixup+"}, 1),
        ({"method": "adamixup+"}, 1),
        ({"method": "adamixup", "fold": 4}, 4),
        ({"method": "adamixup", "alternate": True, "copies": 2}, 12),
    ],
    ids=str,
)
def test_equal_cost_sends_as_many_samples_through_the_model(data, options, cost):
    trainer, seen = runs.trainer(data=data, epochs=9, equal_cost=True, **options), []
    count = lambda model, x: seen.append(len(x[0]) if model.training else 0)  # noqa: E731
    trainer.learner.model.register_forward_pre_hook(count)
    for epoch in range(trainer.epochs):
        trainer.train_epoch(epoch, lambda: None)
    assert (trainer.cost, sum(seen)) == (cost, 9 * 4 * 16)


def test_the_last_epoch_is_evaluated_once(tmp_path, data, monkeypatch):
    calls, evaluate = [], Trainer.evaluate

    def noted(trainer, name, as_saved=False):
        calls.append((name, as_saved))
        return evaluate(trainer, name, as_saved)

    monkeypatch.setattr(Trainer, "evaluate", noted)
    runs.train(tmp_path / "run", data=data, epochs=2)
    assert calls == [("test", False), ("test", True)]


@pytest.mark.parametrize("method", ["mixup+", "adamixup+"])
def test_a_recipe_cuts_half_of_the_batches_and_fades(data, method):
    trainer = runs.trainer(data=data, method=method, epochs=50, model="mlp", pace=False)
    plans = []
    trainer.task.of_step = lambda *seen: plans.append(seen[2]) or [torch.zeros(())]
    for epoch in range(50):
        trainer.train_epoch(epoch, lambda: None)
    mixed = torch.stack([(plan.weights[:, 1] > 0).float().mean() for plan in plans])
    assert sum(plan.boxes.any().item() for plan in plans[:120]) / 120 == pytest.approx(
        0.5, abs=0.15
    )
    assert mixed[:120].mean() > 0.8
    assert (mixed[140:160].mean() / mixed[:120].mean()).item() == pytest.approx(0.5, abs=0.1)
    assert mixed[180:].max() == 0


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_the_idle_half_of_alternating_steps_stays_still(data, optimizer):
    trainer = runs.trainer(data=data, alternate=True, optimizer=optimizer, weight_decay=0.1)
    network, moved = trainer.learner.network, []
    parts = network.model[1].weight, network.discriminator.weight
    trainer.step.optimizer.register_step_pre_hook(
        lambda *_: moved.append([p.clone() for p in parts])
    )
    trainer.step.optimizer.register_step_post_hook(
        lambda *_: moved.append(
            [not torch.equal(*pair) for pair in zip(moved.pop(), parts, strict=True)]
        )
    )
    figures = trainer.train_epoch(0, lambda: None)
    assert moved == [[True, False], [False, True]] * trainer.steps_per_epoch
    clean, mixed, intrusion = (figures[f"{name}_loss"] for name in ("clean", "mixed", "intrusion"))
    assert figures["loss"] == pytest.approx((clean + mixed + 0.1 * intrusion) / 2)


@pytest.mark.parametrize("model", ["cnn", "resnet18"])
@pytest.mark.parametrize("width", [4, 7])
def test_narrow_images_get_true_gradients_in_bfloat16(tmp_path, model, width):
    data = runs.save_npz(tmp_path / "narrow.npz", *runs.shaded_images(shape=(16, width, 3)))
    gradients = []
    for precision in "float32", "bfloat16":
        trainer = runs.trainer(data=data, model=model, precision=precision, pad=0)
        trainer.step(torch.arange(16))
        gradients.append([p.grad.norm() for p in trainer.learner.parameters() if p.dim() == 4])
    torch.testing.assert_close(*gradients, rtol=0.5, atol=0)
