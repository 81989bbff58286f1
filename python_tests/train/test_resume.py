"""Nothing is lost: signals, full disks, NaN, foreign folders and foreign checkpoints."""

import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from datetime import timedelta
from pathlib import Path
from unittest import mock

import pytest
import short_runs as runs
import torch
import torch.distributed as dist

from adamix_ext.data import dataset
from adamix_ext.errors import UserError
from adamix_ext.train import run
from adamix_ext.train.checkpoint import Checkpoint
from adamix_ext.train.classifier import load_classifier
from adamix_ext.train.loop import Trainer
from adamix_ext.train.world import join_world


def train_until(monkeypatch, epoch, fault, out, **options):
    """A run in which fault(trainer) comes just before `epoch`."""
    train_epoch = Trainer.train_epoch

    def faulty(trainer, number, after_step):
        if number == epoch:
            fault(trainer)
        return train_epoch(trainer, number, after_step)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "train_epoch", faulty)
        runs.train(out, **options)


@pytest.mark.slow
def test_signals_lose_nothing(tmp_path, data):
    options = "--model cnn --epochs 25 --method adamixup+ --device cpu --pad 1"
    flags = "train", "--data", data, *options.split()
    assert runs.command(*flags, "--out", tmp_path / "whole").returncode == 0
    checkpoint = tmp_path / "runs" / "data-adamixup+-1" / "checkpoint.safetensors"

    def epochs_done():
        return len(Checkpoint.load(checkpoint).history) if checkpoint.exists() else 0

    for number in signal.SIGINT, signal.SIGTERM, signal.SIGKILL:
        before = epochs_done()
        with subprocess.Popen(
            [*runs.ADAMIX, *flags, "--resume"], cwd=tmp_path, stderr=subprocess.PIPE, text=True
        ) as process:
            while epochs_done() == before and process.poll() is None:
                time.sleep(0.005)
            process.send_signal(number)
            message = process.stderr.read()
        assert process.returncode != 0
        assert "Traceback" not in message
        assert number == signal.SIGKILL or f"stopped by {number.name}" in message
    assert epochs_done() < 25
    assert runs.command(*flags, "--resume", cwd=tmp_path).returncode == 0
    runs.assert_same_weights(tmp_path / "whole", checkpoint.parent)


def test_nan_stops_the_run_and_the_last_checkpoint_goes_on(tmp_path, monkeypatch, data):
    options = {"data": data, "model": "resnet18", "width": 0.1, "epochs": 4, "copies": 1}

    def poison(trainer):
        next(trainer.learner.parameters()).data.fill_(torch.nan)

    with pytest.raises(UserError, match="NaN or infinite in epoch 3"):
        train_until(monkeypatch, 2, poison, tmp_path / "broken", **options)
    runs.train(tmp_path / "broken", resume=True, **options)
    runs.train(tmp_path / "whole", **options)
    runs.assert_same_weights(tmp_path / "whole", tmp_path / "broken")


def test_a_full_disk_keeps_the_last_checkpoint(tmp_path, monkeypatch, data):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill_disk(_):
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, limits[1]))

    try:
        with pytest.raises(
            UserError, match=r"cannot write .*checkpoint.safetensors: File too large"
        ):
            train_until(monkeypatch, 1, fill_disk, tmp_path / "out", data=data)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert len(Checkpoint.load(tmp_path / "out" / "checkpoint.safetensors").history) == 1
    assert not list((tmp_path / "out").glob("*.partial"))


def test_another_runs_folder_is_never_touched(tmp_path, data):
    out = tmp_path / "out"
    runs.train(out, data=data)
    before = {path: path.read_bytes() for path in out.iterdir()}
    with pytest.raises(UserError, match="not empty; choose another --out, or add --resume"):
        runs.train(out, data=data)
    with pytest.raises(UserError, match="another configuration: fold was 2, not 3"):
        runs.train(out, resume=True, data=data, fold=3)
    with pytest.raises(UserError, match="not empty"):
        runs.train(tmp_path, resume=True, data=data)
    runs.save_npz(data, *runs.shaded_images(seed=1))
    with pytest.raises(UserError, match="the data has changed"):
        runs.train(out, resume=True, data=data)
    assert before == {path: path.read_bytes() for path in out.iterdir()}


def test_a_paced_table_resumes_exactly_from_its_stored_split(tmp_path, monkeypatch):
    options = {"data": runs.save_table(tmp_path / "t.csv"), "target": "kind", "model": "mlp"}
    options |= {"method": "mixup+", "epochs": 12, "lr": 0.01}
    whole = runs.train(tmp_path / "whole", **options)
    monkeypatch.setattr(run.time, "perf_counter", lambda: 0.0)  # so that every epoch is saved
    with pytest.raises(KeyboardInterrupt):
        train_until(
            monkeypatch, 6, mock.Mock(side_effect=KeyboardInterrupt), tmp_path / "out", **options
        )
    monkeypatch.setattr(dataset, "_prepare", None)
    resumed = runs.train(tmp_path / "out", resume=True, **options)
    runs.assert_same_weights(tmp_path / "whole", tmp_path / "out")
    assert resumed["test_log_loss"] == whole["test_log_loss"]


def test_the_folder_is_locked_before_the_data_is_read(tmp_path, data, monkeypatch):
    read, results = dataset.read_source, []

    def slowly(options):
        results.append(runs.command("train", "--out", tmp_path / "out", "--resume"))
        return read(options)

    monkeypatch.setattr(dataset, "read_source", slowly)
    runs.train(tmp_path / "out", resume=True, data=data)
    assert results[0].stderr == f"adamix: another run is writing to {tmp_path / 'out'}\n"


@pytest.mark.parametrize("file", ["checkpoint", "classifier"])
def test_any_damaged_byte_is_noticed(tmp_path, data, file):
    runs.train(tmp_path / "out", data=data, model="mlp", width=0.01, method="none")
    path = tmp_path / "out" / f"{file}.safetensors"
    whole, load = path.read_bytes(), Checkpoint.load if file == "checkpoint" else load_classifier
    for place in range(0, len(whole), 23):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        with pytest.raises(UserError, match=r"damaged|not an adamix|format version"):
            load(path)


def test_a_finished_run_with_no_checkpoint_is_never_overwritten(tmp_path, data):
    out = tmp_path / "out"
    summary = runs.train(out, data=data)
    (out / "checkpoint.safetensors").unlink()
    before = {path: path.read_bytes() for path in out.iterdir()}
    assert runs.train(out, resume=True, data=data) == summary
    runs.save_npz(data, *runs.shaded_images(seed=1))
    with pytest.raises(UserError, match="the data has changed"):
        runs.train(out, resume=True, data=data)
    assert before == {path: path.read_bytes() for path in out.iterdir()}


@pytest.mark.parametrize("resident_gb", [1, 0])
def test_a_replaced_image_is_noticed(tmp_path, resident_gb):
    options = {"data": runs.save_folder(tmp_path / "d"), "resident_gb": resident_gb, "workers": 0}
    runs.train(tmp_path / "out", **options)
    shutil.copy(tmp_path / "d/dark/3.png", tmp_path / "d/grey/22.png")
    with pytest.raises(UserError, match="the data has changed"):
        runs.train(tmp_path / "out", resume=True, **options)


def test_open_options_take_the_stored_values_but_pick_no_other_run(tmp_path, monkeypatch, data):
    monkeypatch.chdir(tmp_path)
    first = runs.train(None, resume=True, data=data, fold=3)
    assert run.train({}, Path(first["out"]), resume=True, quiet=True) == first
    assert runs.train(None, resume=True, data=data)["out"] == "runs/data-adamixup-2"
    assert runs.train(None, resume=True, data=data, fold=3) == first


@pytest.mark.large
def test_two_gloo_processes_share_a_run(tmp_path, data):
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    flags = (
        f"--data {data} --out {tmp_path}/out --device cpu --model resnet18 --width 0.1 "
        "--method mixup+ --batch-size 8 --epochs 15 --pad 0 --lr 0.03 --resume"
    )
    for _ in "trains", "resumes":
        result = subprocess.run(
            [*launcher, "-m", "adamix_ext", "train", *flags.split()], capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr
        assert result.stdout.count("test error 0.00%") == 1
    checkpoint = Checkpoint.load(tmp_path / "out" / "checkpoint.safetensors")
    steps = {
        int(value) for name, value in checkpoint.tensors.items() if name.endswith("batches_tracked")
    }
    assert (checkpoint.identity["processes"], steps) == (2, {15 * (72 // 2 // 8)})


def load_slowly(rank, folder):
    store = f"file://{folder}/store"
    dist.init_process_group("gloo", store, timedelta(seconds=60), rank=rank, world_size=2)
    dist.distributed_c10d._set_pg_timeout(timedelta(seconds=1))
    os.environ["WORLD_SIZE"] = "2"

    def load():
        assert (folder / "downloaded").exists() == (rank == 1)
        time.sleep(1.5)
        (folder / "downloaded").touch()

    with join_world("cpu") as world:
        world.leader_first(load)
        assert world.sum(torch.ones(1)) == 2


@pytest.mark.large
def test_a_load_may_outlast_the_timeout_of_collectives(tmp_path):
    torch.multiprocessing.spawn(load_slowly, (tmp_path,), nprocs=2)
    assert (tmp_path / "downloaded").exists()
