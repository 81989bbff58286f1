import csv
import json
import statistics

import numpy as np
import pytest
import runs
import torch
from PIL import Image

from adamix_ext.errors import UserError
from adamix_ext.runs.options import build
from adamix_ext.train import compare
from adamix_ext.train.classifier import load_classifier
from adamix_ext.train.config import Config, read_toml, resolve
from adamix_ext.train.models import build_model


@pytest.fixture
def data(tmp_path):
    return runs.save_npz(tmp_path / "data.npz")


def test_a_bare_run_reaches_three_percent(tmp_path):
    result = runs.command("train", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    out = tmp_path / "runs" / "digits-adamixup-1"
    summary = json.loads((out / "summary.json").read_text())
    rows = list(csv.DictReader((out / "metrics.csv").read_text().splitlines()))
    assert (
        summary["test_error"]
        == statistics.median(float(row["test_error"]) for row in rows[-10:])
        <= 3
    )
    assert summary["alpha"] == pytest.approx(0.5, abs=0.1)
    assert summary["delta"] < float(rows[0]["delta_2"]) / 3
    assert summary["intrusion_loss"] == float(rows[-1]["intrusion_loss"])
    assert Image.open(out / "report.png").width > 1000


@pytest.mark.parametrize(
    "options",
    [
        {"method": "none", "val_fraction": 0.2, "eval_every": 5},
        {"method": "mixup", "alpha": 0.4, "fold": 3, "pad": 1, "flip": True},
        {"method": "mixup", "hidden": True, "model": "mlp"},
        {"method": "noisy", "copies": 2, "offline": True},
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
    assert summary["test_error"] == summary["test_top5_error"] == 0
    x, y = runs.shaded_images(12, seed=1)
    classifier = load_classifier(tmp_path / "out")
    assert classifier.predict(x) == classifier.predict(x.transpose(0, 3, 1, 2)) == y.tolist()


def test_a_compiled_run_learns(tmp_path, device, data):
    torch.compiler.reset()
    options = {"model": "mlp", "epochs": 20, "compile": True}
    assert runs.train(tmp_path / "out", data=data, device=device, **options)["test_error"] == 0


@pytest.mark.parametrize("kind", ["vectors", "unit floats", "any floats"])
def test_float_data_with_named_classes(tmp_path, kind):
    x, y = runs.shaded_images()
    x = {"vectors": x[:, :, 0, 0] * 1e3, "unit floats": x / 255, "any floats": x / 77 - 1}[kind]
    names = np.array(["dark", "grey", "bright"])[y]
    options = {"model": "mlp"} if kind == "vectors" else {"flip": True, "pad": 1}
    runs.train(
        tmp_path / "out",
        data=runs.save_npz(tmp_path / "d.npz", x, names),
        epochs=20,
        lr=0.003,
        **options,
    )
    assert load_classifier(tmp_path / "out").predict(x[:9]) == names[:9].tolist()


def test_the_saved_configuration_repeats_a_run(tmp_path, data):
    runs.train(tmp_path / "first", data=data, seed=3, fold=3, pad=1)
    runs.train(tmp_path / "second", **read_toml(tmp_path / "first" / "config.toml"))
    runs.assert_same_weights(tmp_path / "first", tmp_path / "second")


def test_compare(tmp_path, data):
    options = {"data": data, "model": "mlp", "epochs": 1, "seed": 4}
    rows = compare.compare(
        options, ["none", "adamixup:fold=3:policy=paper"], 2, tmp_path / "out", quiet=True
    )
    folders = sorted((tmp_path / "out").glob("adamixup*/seed-*"))
    errors = [json.loads((folder / "summary.json").read_text())["test_error"] for folder in folders]
    assert rows[1]["test_error"] == {
        "mean": statistics.fmean(errors),
        "std": statistics.stdev(errors),
        "values": errors,
    }
    assert (
        read_toml(folders[1] / "config.toml").items()
        >= {"fold": 3, "policy": "paper", "seed": 5}.items()
    )
    assert compare.table(rows).row_count == 2
    assert Image.open(tmp_path / "out" / "compare.png").width > 1000


def test_the_papers_models_and_recipes():
    def size(name, shape):
        return sum(
            parameter.numel() for parameter in build_model(name, shape, 10, 1.0).parameters()
        )

    assert size("cnn", (28, 28, 1)) == 836_522
    assert size("resnet18", (32, 32, 3)) == 11_172_170
    svhn = resolve(Config(data="svhn"), (32, 32, 3), 1000, torch.device("cpu"))
    assert (svhn.model, svhn.optimizer, svhn.lr, svhn.pad, svhn.flip) == (
        "resnet18",
        "sgd",
        0.1,
        4,
        False,
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epoch": 3}, "unknown option 'epoch'; did you mean 'epochs'"),
        ({"epochs": 0}, "epochs must be at least 1, got 0"),
        ({"epochs": "3"}, "epochs must be of type int"),
        ({"lr": float("nan")}, "lr must be finite"),
        ({"method": "cutmix"}, "method must be one of adamixup"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(UserError, match=message):
        build(Config, options)


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_the_idle_half_of_alternating_steps_stays_still(data, optimizer):
    trainer = runs.trainer(data=data, alternate=True, optimizer=optimizer, weight_decay=0.1)
    network, moved = trainer.objective.network, []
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
    halves = (figures[f"{name}_loss"] for name in ("clean", "mixed", "intrusion"))
    assert figures["loss"] == pytest.approx(sum(halves) / 2)


@pytest.mark.parametrize("model", ["cnn", "resnet18"])
@pytest.mark.parametrize("width", [4, 7])
def test_narrow_images_get_true_gradients_in_bfloat16(tmp_path, model, width):
    data = runs.save_npz(tmp_path / "narrow.npz", *runs.shaded_images(shape=(16, width, 3)))
    gradients = []
    for precision in "float32", "bfloat16":
        trainer = runs.trainer(data=data, model=model, precision=precision, pad=0)
        trainer.step(torch.arange(16))
        gradients.append([p.grad.norm() for p in trainer.objective.parameters() if p.dim() == 4])
    torch.testing.assert_close(*gradients, rtol=0.5, atol=0)
