"""The trainer's GPU paths, on stand-ins where there is no GPU."""

import contextlib
import gc
import warnings
import weakref
from unittest import mock

import numpy as np
import pytest
import short_runs as runs
import torch
from gpu_stand_ins import DeviceOnly, HostTraffic, NoLiterals, RecordedGraph, recorded_graphs

from adamix_ext import backends
from adamix_ext.train import compare, loop, run
from adamix_ext.train.classifier import load_classifier
from adamix_ext.train.loop import Step, Trainer

METHODS = pytest.mark.parametrize(
    ("samples", "options"),
    [
        ("uint8", {}),
        ("uint8", {"method": "none", "model": "resnet18", "width": 0.05}),
        ("uint8", {"method": "mixup", "fold": 3, "pad": 1, "flip": True}),
        ("uint8", {"policy": "paper", "alternate": True, "optimizer": "sgd", "lr": 0.01}),
        ("uint8", {"hidden": True, "intrusion_weight": 0}),
        ("uint8", {"method": "mixup+", "smoothing": 0.1}),
        ("uint8", {"method": "cutmix", "fade": True, "optimizer": "adamw"}),
        ("uint8", {"method": "adamixup+"}),
        ("uint8", {"method": "fmix", "pad": 1}),
        ("uint8", {"method": "resizemix", "flip": True}),
        ("vectors", {"method": "patchmix", "model": "mlp"}),
        ("vectors", {"method": "adamixup+", "fold": 3, "model": "mlp"}),
        ("floats", {"fold": 4, "copies": 1, "pad": 1, "flip": True}),
        ("vectors", {"method": "mixup", "hidden": True, "model": "mlp"}),
        ("vectors", {"method": "noisy", "copies": 2, "offline": True, "model": "mlp"}),
    ],
    ids=str,
)


@pytest.fixture
def data(tmp_path, samples):
    x, y = runs.shaded_images()
    x = {"uint8": x, "floats": x / 77 - 1, "vectors": x[:, :, 0, 0] * 1e3}[samples]
    return runs.save_npz(tmp_path / "data.npz", x, y)


def step_on_meta(fault=None, **options):
    # Neither autocast nor the fused optimisers know the meta device.
    with (
        mock.patch("torch.autocast", return_value=contextlib.nullcontext()),
        mock.patch.object(loop, "new_optimizer"),
        mock.patch.object(loop, "expect_run_to_fit"),
    ):
        trainer, rows = runs.trainer("meta", **options), torch.arange(16, device="meta")
        if fault:
            trainer.learner.register_forward_pre_hook(lambda _, inputs: [fault(inputs[0]), None][1])
        with DeviceOnly(), NoLiterals():
            trainer.step(rows)
            trainer.step(rows, trainer.batches["train"].resident[rows])
    return trainer


@METHODS
def test_a_step_stays_on_the_device(data, options):
    trainer = step_on_meta(data=data, **options)
    assert next(trainer.learner.parameters()).grad.is_meta


@pytest.mark.parametrize("samples", ["uint8"])
def test_a_step_on_the_reference_stays_on_the_device_and_replays(data):
    options = {"data": data, "method": "adamixup+", "copies": 1, "pad": 1, "flip": True}
    with backends.use("reference"):
        step_on_meta(**options)
        with recorded_graphs():
            replayed = trained_weights("cpu", **options)
        torch.testing.assert_close(replayed, trained_weights("cpu", **options), rtol=0, atol=0)


@pytest.mark.parametrize("samples", ["uint8"])
@pytest.mark.parametrize(
    "fault",
    [
        lambda x: x.sum().item(),
        lambda x: x[x > 0],
        lambda x: x[torch.arange(2)],
        lambda x: x.new_tensor([1.0]),
    ],
    ids=["a read", "a mask", "an index on the host", "a copy from the host"],
)
def test_that_check_sees_a_fault(data, fault):
    with pytest.raises(HostTraffic):
        step_on_meta(fault, data=data)


def trained_weights(on, **options):
    trainer = runs.trainer(on, epochs=3, **options)
    for epoch in range(3):
        trainer.train_epoch(epoch, lambda: None)
        trainer.evaluate("test")
    return trainer.learner.state_dict()


@METHODS
def test_a_replayed_step_gives_eagers_weights(data, options):
    with recorded_graphs() as graphs:
        replayed = trained_weights("cpu", data=data, **options)
    assert graphs.replays == 3 * 4 - 3
    torch.testing.assert_close(
        replayed, trained_weights("cpu", data=data, **options), rtol=0, atol=0
    )


@pytest.mark.parametrize("samples", ["uint8"])
def test_that_replay_freezes_what_python_decides(data, monkeypatch):
    call = Step.__call__

    def reads_the_rate_on_the_host(step, *batch):
        (group,) = step.optimizer.param_groups
        with mock.patch.dict(group, lr=group["lr"].item()):
            call(step, *batch)

    monkeypatch.setattr(Step, "__call__", reads_the_rate_on_the_host)
    with recorded_graphs():
        replayed = trained_weights("cpu", data=data)
    assert not all(map(torch.equal, replayed.values(), trained_weights("cpu", data=data).values()))


def waits_as_cuda_tells_it(*_):
    if RecordedGraph.sync_debug_mode == "warn":
        warnings.warn("called a synchronizing CUDA operation", stacklevel=1)


def refuses_a_capture(*_):
    if isinstance(torch.utils._python_dispatch._get_current_dispatch_mode(), RecordedGraph):
        raise RuntimeError("Cannot copy between CPU and CUDA tensors during CUDA graph capture")


@pytest.mark.parametrize("samples", ["vectors"])
@pytest.mark.parametrize(
    ("fault", "cause"),
    [(waits_as_cuda_tells_it, "test_gpu_paths.py:"), (refuses_a_capture, "Cannot copy between")],
)
def test_a_step_that_no_graph_can_hold_goes_on_without_one(data, capsys, fault, cause):
    with recorded_graphs() as graphs, torch.nn.modules.module.register_module_forward_hook(fault):
        weights = trained_weights("cpu", data=data, model="mlp")
    assert graphs.replays == graphs.sync_debug_mode == 0
    (note,) = capsys.readouterr().out.splitlines()
    assert "no CUDA graph" in note
    assert cause in note
    expected = trained_weights("cpu", data=data, model="mlp")
    torch.testing.assert_close(weights, expected, rtol=0, atol=0)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("samples", ["vectors"])
@pytest.mark.parametrize("non_blocking", [False, True])
def test_a_copy_from_the_host_does_not_end_a_gpu_run(data, non_blocking):
    def copies(_module, _inputs, _output):
        torch.zeros(3).to("cuda", non_blocking=non_blocking)

    with torch.nn.modules.module.register_module_forward_hook(copies):
        weights = trained_weights("cuda", data=data, model="mlp")
    expected = trained_weights("cuda", data=data, model="mlp", cuda_graph=False)
    torch.testing.assert_close(weights, expected)


@pytest.mark.parametrize("samples", ["uint8"])
def test_evaluation_and_prediction_use_no_tf32(data, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    seen = set()

    def note(module, *_):
        if isinstance(module, torch.nn.Conv2d):
            seen.add((module.training, torch.backends.cudnn.conv.fp32_precision))

    with torch.nn.modules.module.register_module_forward_hook(note):
        runs.train(tmp_path / "out", data=data, method="none")
        assert (True, "tf32") in seen
        assert (False, "ieee") in seen
        seen.clear()
        load_classifier(tmp_path / "out").predict(runs.shaded_images(2)[0])
    assert seen == {(False, "ieee")}
    assert torch.backends.cudnn.allow_tf32


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@METHODS
def test_a_cuda_graph_gives_eagers_weights(data, options):
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        results = [
            trained_weights("cuda", data=data, cuda_graph=on, **options) for on in (True, False)
        ]
    torch.testing.assert_close(*results)


def train_digits(backend, tmp_path, **options):
    with recorded_graphs() if backend == "cpu" else contextlib.nullcontext():
        return run.train({"device": backend} | options, tmp_path / "out", quiet=True)


CUDA_KERNELS = pytest.mark.parametrize(
    "backend", ["cuda" if torch.cuda.is_available() else "emulated"], indirect=True
)


@CUDA_KERNELS
def test_digits_are_learned_through_the_cuda_kernels_and_the_graph(backend, tmp_path):
    assert train_digits(backend, tmp_path, epochs=12, lr=0.003)["test_error"] < 10


@pytest.mark.large
@CUDA_KERNELS
def test_a_bare_run_through_the_cuda_kernels_and_the_graph(backend, tmp_path, record_property):
    error = train_digits(backend, tmp_path)["test_error"]
    record_property("test_error", error)
    assert error <= 3


@pytest.mark.parametrize("samples", ["uint8"])
def test_a_finished_run_frees_its_data_and_graph_at_once(data, tmp_path, monkeypatch):
    alive, train_epoch = [], Trainer.train_epoch

    def watched(trainer, *arguments):
        alive.extend(
            map(weakref.ref, (trainer.take_step.graph, trainer.batches["train"], trainer.step))
        )
        return train_epoch(trainer, *arguments)

    runs.train(tmp_path / "imports", data=data)  # lazy imports keep the frames that caused them
    monkeypatch.setattr(Trainer, "train_epoch", watched)
    gc.disable()
    try:
        with recorded_graphs():
            runs.train(tmp_path / "out", data=data)
        assert [reference() for reference in alive] == [None] * 6
    finally:
        gc.enable()


@pytest.mark.parametrize("samples", ["vectors"])
def test_every_row_of_a_comparison_is_compiled(data, tmp_path, monkeypatch):
    graphs, compile_ = [], torch.compile
    backend = lambda graph, _: graphs.append(graph) or graph  # noqa: E731
    monkeypatch.setattr(
        torch, "compile", lambda model, **how: compile_(model, backend=backend, **how)
    )
    options = {"data": data, "model": "mlp", "epochs": 1, "device": "cpu", "compile": True}
    with torch._dynamo.config.patch(recompile_limit=2):
        compare.compare(
            options, [f"mixup:fold={k}" for k in (2, 3, 4)], 1, tmp_path / "out", quiet=True
        )
    assert len(graphs) == 3


@pytest.mark.parametrize(("epochs", "compiled"), [(10, False), (5000, True)])
def test_on_a_gpu_one_long_row_compiles_them_all(tmp_path, monkeypatch, epochs, compiled):
    np.savez(tmp_path / "data.npz", x_train=np.eye(100), y_train=np.arange(100) % 2)
    monkeypatch.setattr(compare, "choose_device", lambda _: torch.device("cuda"))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    monkeypatch.setattr(compare, "comparison", mock.Mock(rows_of=lambda _: []))
    monkeypatch.setattr(compare, "expect_run_to_fit", mock.Mock())
    train = mock.Mock()
    monkeypatch.setattr(compare, "train", train)
    options = {"data": str(tmp_path / "data.npz"), "batch_size": 8}
    compare.compare(options, ["none", f"mixup:epochs={epochs}"], 1, tmp_path / "out")
    assert [call.args[0]["compile"] for call in train.call_args_list] == [compiled] * 2
