"""One AdaMixUp training step at batch 128, as the trainer takes it and in plain PyTorch."""

import numpy as np
import pytest
import torch

import adamix_ext.data.preprocessing
import adamix_ext.nn.adamixup
import adamix_ext.nn.loss
from adamix_ext import reference
from adamix_ext.data.dataset import load_dataset
from adamix_ext.runs.machine import choose_device
from adamix_ext.train.loop import Trainer
from adamix_ext.train.recipes import resolve, source_of
from adamix_ext.train.world import World
from bench import measure, op_cases
from bench.ranking import Result

SHAPES = {"cnn": (28, 28, 1), "resnet18": (32, 32, 3)}
# Whether each contender has the kernels, a CUDA graph and torch.compile.
CONTENDERS = {
    "adamix": (True, True, False),
    "adamix compiled": (True, True, True),
    "reference": (False, True, False),
    "eager": (False, False, False),
}


def use_plain_pytorch(monkeypatch):
    """The references, but with PyTorch's random numbers: their own Philox is slow."""

    def even_plan(rows, fold, alpha, key, prob, prob_scale):
        index, weights = op_cases.eager_sample_plan(rows, fold, alpha, key)
        return index, torch.ones_like(weights)

    for name in "mix", "fold_weights":
        monkeypatch.setattr(adamix_ext.nn.adamixup, name, getattr(reference, name))
    monkeypatch.setattr(adamix_ext.nn.adamixup, "sample_gamma", op_cases.eager_sample_gamma)
    monkeypatch.setattr(adamix_ext.nn.adamixup, "sample_plan", even_plan)
    monkeypatch.setattr(adamix_ext.nn.loss, "mix_cross_entropy", reference.mix_cross_entropy)
    monkeypatch.setattr(adamix_ext.data.preprocessing, "load_batch", op_cases.eager_load_batch)


def kernel_share(step, device):
    """The share of a step's time on the device that the ops of this library take."""
    with torch.profiler.profile() as profile:
        step()
    events, clock = profile.key_averages(), "cpu" if device == "cpu" else "device"
    ours = sum(getattr(e, f"{clock}_time_total") for e in events if e.key.startswith("adamix::_"))
    on_host = [e for e in events if e.device_type == torch.autograd.DeviceType.CPU]
    return ours / sum(getattr(e, f"self_{clock}_time_total") for e in on_host)


def step_of(contender, model, data, device):
    kernels, graph, compiled = CONTENDERS[contender]
    options = {"data": data, "cuda_graph": graph, "compile": compiled, "flip": model == "resnet18"}
    dataset, place = load_dataset(source_of(options)), choose_device(device)
    trainer = Trainer(resolve(options, dataset, place), dataset, World(place))
    trainer.step.set_learning_rate(0.001)
    rows = torch.arange(128, device=device)

    def run(step=trainer.take_step):
        with pytest.MonkeyPatch.context() as monkeypatch:
            if not kernels:
                use_plain_pytorch(monkeypatch)
            step(rows)

    return trainer, run


@pytest.mark.parametrize("model", SHAPES)
def test_step(record, tmp_path, device, model):
    images = np.random.default_rng(0).integers(256, size=(1000, *SHAPES[model]), dtype=np.uint8)
    np.savez(tmp_path / "data.npz", x_train=images, y_train=np.arange(1000) % 10)
    torch.backends.cudnn.benchmark = True
    # A CPU has no graph, and takes minutes to compile the ResNet.
    names = CONTENDERS if device == "cuda" else ["adamix", "eager"]
    steps = {name: step_of(name, model, str(tmp_path / "data.npz"), device) for name in names}
    trainer, run = steps["adamix"]
    run(trainer.step)
    share = kernel_share(lambda: run(trainer.step), device)
    runs = {name: run for name, (_, run) in steps.items()}
    for run in runs.values():
        measure.seconds(run, 5 if device == "cuda" else 1)  # past the capture
    times = measure.in_turns(runs, lambda: None, device, rounds=5)
    assert all(trainer.step.totals.isfinite().all() for trainer, _ in steps.values())
    figures = {name: measure.summary(values) for name, values in times.items()}
    figures["adamix"]["kernel_share"] = share
    record(Result("Training step", "step", f"AdaMixUp step, {model}", 0, figures))
