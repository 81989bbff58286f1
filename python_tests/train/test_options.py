"""What the recipes choose, and which options are refused."""

import multiprocessing
import typing

import pytest
import short_runs as runs
import torch

from adamix_ext import memory
from adamix_ext.data import arrays
from adamix_ext.errors import UserError
from adamix_ext.runs.options import checked, read_toml
from adamix_ext.train.config import Config
from adamix_ext.train.methods import METHODS


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epoch": 3}, "unknown option 'epoch'; did you mean 'epochs'"),
        ({"epochs": 0}, "epochs must be at least 1, got 0"),
        ({"epochs": "3"}, "epochs must be of type int"),
        ({"lr": float("nan")}, "lr must be finite"),
        ({"method": "cutout"}, "method must be one of adamixup"),
    ],
)
def test_bad_values(options, message):
    with pytest.raises(UserError, match=message):
        checked(Config, options)


def test_the_choices_of_method_are_the_methods():
    assert typing.get_args(typing.get_type_hints(Config)["method"]) == tuple(METHODS)


@pytest.mark.parametrize(("name", "flip"), [("cifar10", True), ("svhn", False), ("mnist", False)])
def test_the_named_sets_keep_their_recipes(monkeypatch, name, flip):
    images = runs.shaded_images(shape=(32, 32, 3))
    monkeypatch.setattr(arrays, "read_named", lambda _: {"train": images})
    c = runs.resolved(name)
    assert (c.model, c.optimizer, c.lr, c.pad, c.flip) == ("resnet18", "sgd", 0.1, 4, flip)


def test_digits_are_neither_mirrored_nor_shifted_out_of_sight():
    config = runs.resolved(model="resnet18")
    assert (config.pad, config.flip) == (1, False)


@pytest.mark.parametrize(("side", "scale", "pad"), [(8, 1, 1), (64, 1, 8), (64, 0.3, 0)])
def test_own_data_is_shifted_in_proportion_and_never_flipped(tmp_path, side, scale, pad):
    x, y = runs.shaded_images(shape=(side, side, 3))
    config = runs.resolved(runs.save_npz(tmp_path / "d.npz", x * scale, y))
    assert (config.pad, config.flip) == (pad, False)


def test_loading_by_batches_changes_no_augmentation(tmp_path):
    folder, batches = runs.save_folder(tmp_path), []
    for resident_gb in 1, 0:
        trainer = runs.trainer(data=folder, resident_gb=resident_gb, pad=1, workers=0)
        train = trainer.batches["train"]
        batch = next(train.fetch(torch.arange(16), 16))
        torch.manual_seed(0)
        batches.append(train.prepare(*batch))
    assert train.resident is None
    torch.testing.assert_close(*batches, rtol=0, atol=0)


def test_workers_start_once_and_their_crops_follow_from_the_batch(tmp_path):
    options = {"data": runs.save_folder(tmp_path), "fit": "random"}
    own, of_workers = (runs.trainer(**options, workers=n).batches["train"] for n in (0, 1))
    children = []
    for rows in torch.arange(16), torch.arange(16).flip(0):
        torch.testing.assert_close(
            *([*b.fetch(rows, 8)] for b in (own, of_workers)), rtol=0, atol=0
        )
        children.append({child.pid for child in multiprocessing.active_children()})
    assert children[0] >= children[1] != set()


@pytest.mark.parametrize(
    ("options", "chosen"),
    [
        ({}, (0.1, 0.5, True)),
        ({"method": "adamixup"}, (0.1, 0, False)),
        ({"method": "adamixup", "model": "resnet18"}, (1, 0, False)),
        ({"method": "adamixup+", "model": "resnet18"}, (0.1, 0.5, True)),
        ({"method": "adamixup+", "fold": 3}, (0.1, 0, True)),
        ({"method": "mixup+", "fade": False}, (0.1, 0.5, False)),
    ],
    ids=str,
)
def test_a_methods_defaults(options, chosen):
    config = runs.resolved(**options)
    assert (config.intrusion_weight, config.cut_share, config.fade) == chosen


def test_a_table_gets_no_cutmix(tmp_path):
    table = runs.save_table(tmp_path / "t.csv")
    assert runs.resolved(table, target="kind", method="mixup+").cut_share == 0
    with pytest.raises(UserError, match="cutmix needs images"):
        runs.resolved(table, target="kind", method="cutmix")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train --alpha 0.1", "--alpha would have no effect on the method adamixup"),
        ("train --method mixup --noise-std 2", "--noise-std would have no effect without --copies"),
        ("train --image-size 16", "--image-size would have no effect"),
        ("train --freeze", "needs a pretrained model"),
        ("train --model vgg", "model must be one of cnn"),
        ("train --pad 8", "out of sight"),
        ("compare --methods adamixup:alpha=0.1", "--alpha would have no effect"),
        ("compare --methods none,mixup:noise_std=2", "--noise-std would have no effect"),
        ("compare --methods none,mixup:seed=2", "--seed would have no effect"),
        ("compare --methods none,adamixup --alpha 2", "--alpha would have no effect"),
        ("noisy --criterion mse --batch-size 2", "--batch-size would have no effect"),
        ("noisy --ignore a", "--ignore would have no effect without a table"),
        ("train --width 64", r"would need about \d\d\.\d GB"),
        ("compare --width 64", r"would need about \d\d\.\d GB"),
        (
            "train --method adamixup --copies 1024 --fold 64",
            r"8,396,800 rows .* would need about \d+\.\d GB",
        ),
        ("noisy --n 100000000", r"would need about 20\.0 GB"),
        ("noisy --epochs 10000000 --replicates 4096", "would need about"),
        ("compare --seeds 1000000000", "1 to 1000 seeds"),
    ],
)
def test_idle_options_and_oversized_runs_are_refused_at_once(tmp_path, monkeypatch, line, message):
    monkeypatch.setattr(memory, "capacity", lambda _: 16e9)
    with pytest.raises(UserError, match=message):
        runs.invoke(*line.split(), "--device", "cpu", "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_file_may_list_idle_options_and_its_methods_recipe_stays_behind(tmp_path, data):
    runs.train(tmp_path / "first", data=data, method="mixup", alpha=0.3, epochs=1)
    file = tmp_path / "first" / "config.toml"
    runs.invoke("train", "--config", file, "--method", "adamixup+", "--out", tmp_path / "second")
    chosen = read_toml(tmp_path / "second" / "config.toml")
    assert [chosen[name] for name in ("cut_share", "fade", "width")] == [0.5, True, 0.25]


def test_a_list_of_names_may_be_given_in_parts(tmp_path):
    flags = "--target kind --ignore size --ignore cask,time --epochs 1"
    table = runs.save_table(tmp_path / "t.csv")
    told = runs.invoke("train", "--data", table, *flags.split(), "--out", tmp_path / "out").stderr
    assert "1 feature from 1 column" in told
