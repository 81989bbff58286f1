"""The folders in stored/ were written by the releases of their format."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import short_runs as runs
import torch

from adamix_ext.errors import UserError
from adamix_ext.noisy.regressor import load_regressor
from adamix_ext.runs.options import read_toml
from adamix_ext.train.checkpoint import Checkpoint
from adamix_ext.train.classifier import load_classifier
from adamix_ext.train.compare import compare
from adamix_ext.train.stored import stored_options

STORED = Path(__file__).with_name("stored")


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return runs.save_awkward_table(Path("t.csv"))


@pytest.mark.parametrize("folder", ["format_1", "format_2", "format_3"])
def test_files_of_each_released_format_still_open(tmp_path, data, folder):
    out = shutil.copytree(STORED / folder, tmp_path / "out")
    x, y = runs.shaded_images(12, seed=1)
    assert load_classifier(out).predict(x) == y.tolist()
    assert len(Checkpoint.load(out / "checkpoint.safetensors").history) == 20
    for _ in "finishes", "is finished":
        told = runs.invoke("train", "--data", data, "--out", out, "--resume")
        assert told.stdout.startswith("test error 0.00%")
    again = "--config", STORED / folder / "config.toml", "--epochs", 1, "--out", tmp_path / "again"
    assert runs.invoke("train", "--data", data, *again).exit_code == 0


def test_a_format_1_checkpoint_restores_every_weight_and_moment(data):
    trainer = runs.trainer(**stored_options(STORED / "format_1") | {"data": data})
    stored = Checkpoint.load(STORED / "format_1" / "checkpoint.safetensors")
    stored.restore(trainer)
    assert "optimizer/network.model.1.layer.weight/exp_avg" in stored.tensors
    renamed = {key.replace(".layer.", "."): value for key, value in stored.tensors.items()}
    torch.testing.assert_close(Checkpoint.of(trainer, {}).tensors, renamed, rtol=0, atol=0)


def test_a_run_of_release_0_1_goes_on_by_the_command_that_started_it(tmp_path, monkeypatch):
    """It read 12 bits as 16 and a validation folder as the test split, and it flipped images."""
    monkeypatch.chdir(tmp_path)
    for split, rows in ("train", slice(24)), ("valid", slice(24, 36)), ("eval", slice(3)):
        runs.save_folder(Path("scans", split), lambda x: x[:, :6, 0].astype("u2") * 16, rows=rows)
    out = shutil.copytree(STORED / "format_1_unfinished", Path("runs/scans-mixup-1"))
    flags = "train --data scans --method mixup --width 0.01 --epochs 3 --policy paper --resume"
    with pytest.raises(UserError, match=r"smoothing was 0\.0, not 0\.1"):
        runs.invoke(*flags.split(), "--smoothing", 0.1, "--out", out)
    told = runs.invoke(*flags.split()).stderr
    assert "resumed after epoch 1 of 3" in told
    assert "unlike when this run began, deep images get the training split's range" in told
    assert (
        read_toml(out / "config.toml").items() >= {"flip": True, "pad": 4, "fit": "centre"}.items()
    )
    assert pd.read_csv(out / "metrics.csv")["val_error"].count() == 3
    assert "resumed after epoch 3 of 3" in runs.invoke(*flags.split()).stderr


def test_a_table_of_release_0_2_keeps_its_split_its_features_and_its_default_method(table):
    out = shutil.copytree(STORED / "format_2_table", Path("runs/t-adamixup-1"))
    flags = f"train --data {table} --target sold --ignore price --width 0.01 --epochs 3 --resume"
    before, text = {file: file.read_bytes() for file in out.iterdir()}, Path(table).read_text()
    Path(table).write_text(text.replace("RM", "RH"))
    with pytest.raises(UserError, match="the data has changed, or a mended misread"):
        runs.invoke(*flags.split())
    assert before == {file: file.read_bytes() for file in out.iterdir()}
    Path(table).write_text(text)
    told = runs.invoke(*flags.split()).stderr
    assert "resumed after epoch 1 of 3" in told
    assert "unlike" not in told
    columns = load_classifier(out).preprocessing.columns
    assert [column.name for column in columns] == ["user_id", "zone", "pool", "size"]


def test_a_comparison_of_release_0_2_gains_runs_like_its_own(table):
    out = shutil.copytree(STORED / "format_2_comparison", Path("out"))
    rows = compare({"data": table}, ["none", "mixup+"], 2, out, resume=True, quiet=True)
    assert rows[1]["difference"]["seeds"] == 2
    new = read_toml(out / "mixup+/seed-1/config.toml")
    assert (new["pace"], new["stop_fraction"], new["fill"]) == (False, 0, "commonest")


def test_a_comparison_of_release_0_1_keeps_its_one_split_and_its_defaults(tmp_path, data):
    shutil.copytree(STORED / "format_1", tmp_path / "out/adamixup/seed-0")
    (tmp_path / "out/compare.json").write_text('[{"method": "adamixup"}]')
    options = {"data": data, "hidden": True, "model": "mlp", "width": 0.02, "epochs": 20}
    rows = compare(options, ["adamixup"], 2, tmp_path / "out", resume=True, quiet=True)
    new = read_toml(tmp_path / "out/adamixup/seed-1/config.toml")
    assert (rows[0]["seeds"], new["split_seed"], new["intrusion_weight"]) == ([0, 1], 0, 1)


@pytest.mark.filterwarnings("ignore:adamix")
def test_models_of_tables_predict_what_release_0_2_did(tmp_path):
    text = "user_id,zone,pool,size\n5,,NA,1\n6,NA,,\n7,C (ALL),none,2\n8,RM,N/A,3\n"
    (new := tmp_path / "new.csv").write_text(text)
    shares = load_classifier(STORED / "format_2_comparison/none/seed-0").predict_proba(new)
    assert shares[:, 1] == pytest.approx([0.510472, 0.497249, 0.520735, 0.504673], abs=1e-6)
    prices = load_regressor(STORED / "format_2_regression").predict(new)
    assert prices == pytest.approx([14.150183, 20.789318, 17.361412, 23.062181])


@pytest.mark.filterwarnings("ignore:adamix")
def test_a_regression_predicts_what_release_0_3_did(tmp_path):
    text = "zone,pool,size,sold\n,NA,1,False\nNA,,,True\nC (ALL),none,2,False\nRM,Gd,3,True\n"
    (new := tmp_path / "new.csv").write_text(text)
    prices = load_regressor(STORED / "format_3_regression").predict(new)
    assert prices == pytest.approx([18.779982, 21.551735, 18.779626, 20.232545])
