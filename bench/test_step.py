"""One AdaMixUp training step at batch 128, as the trainer takes it and in plain PyTorch."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from adamix_ext import backends
from adamix_ext.data.dataset import Loader
from adamix_ext.runs.machine import choose_device
from adamix_ext.train.loop import Trainer
from adamix_ext.train.recipes import data_options, resolve
from adamix_ext.train.world import World
from bench import measure, op_cases, turns
from bench.ranking import Result

SHAPES = {"cnn": (28, 28, 1), "resnet18": (32, 32, 3)}


def eager_step(trainer, rows):
    """The same step as a user would write it, with PyTorch's own ops and random numbers."""
    ada, batches, step = trainer.learner.network, trainer.batches["train"], trainer.step
    (trunk, head), scale = ada.model, (trainer.preprocessing.mean, trainer.preprocessing.std)
    x = op_cases.eager_load_batch(batches.resident, rows, *scale, None, batches.pad, batches.flip)
    y, partner = batches.y[rows], torch.randperm(len(rows), device=rows.device)
    with torch.autocast(rows.device.type, torch.bfloat16, step.bfloat16):
        other = x[partner]
        gamma = op_cases.eager_sample_gamma(ada.policy(torch.cat((x, other), 1)))[0]
        features = trunk(torch.cat((x, other.lerp(x, gamma.view(-1, 1, 1, 1)))))
        clean, mixed = head(features).float().log_softmax(1).chunk(2)
        real, fake = ada.discriminator(features).float().chunk(2)
    own, partners = (F.nll_loss(mixed, ids, reduction="none") for ids in (y, y[partner]))
    intrusion = (F.softplus(real) + F.softplus(-fake)).mean()
    loss = ada.total(F.nll_loss(clean, y), partners.lerp(own, gamma.detach()).mean(), intrusion)
    step.optimizer.zero_grad()
    loss.backward()
    step.optimizer.step()
    step.totals[0] += loss.detach()


def kernel_share(step, device):
    """The share of a step's time on the device that the ops of this library take."""
    with torch.profiler.profile() as profile:
        step()
    events, clock = profile.key_averages(), "cpu" if device == "cpu" else "device"
    ours = sum(getattr(e, f"{clock}_time_total") for e in events if e.key.startswith("adamix::_"))
    on_host = [e for e in events if e.device_type == torch.autograd.DeviceType.CPU]
    return ours / sum(getattr(e, f"self_{clock}_time_total") for e in on_host)


def step_of(contender, model, data, device):
    options = {"data": data, "method": "adamixup", "flip": model == "resnet18"}
    options["compile"] = contender == "adamix compiled"
    dataset, place = Loader().load(data_options(options)), choose_device(device)
    trainer = Trainer(resolve(options, dataset, place), dataset, World(place))
    trainer.step.set_learning_rate(0.001)
    rows = torch.arange(128, device=device)

    def run(step=trainer.take_step):
        if contender == "eager":
            return eager_step(trainer, rows)
        with backends.use("reference" if contender == "reference" else "kernels"):
            step(rows)

    return trainer, run


@pytest.mark.parametrize("model", SHAPES)
def test_step(record, tmp_path, device, model):
    images = np.random.default_rng(0).integers(256, size=(1000, *SHAPES[model]), dtype=np.uint8)
    np.savez(tmp_path / "data.npz", x_train=images, y_train=np.arange(1000) % 10)
    torch.backends.cudnn.benchmark = True
    # A CPU takes minutes to compile the ResNet.
    names = ["adamix", "reference", "eager"] + (["adamix compiled"] if device == "cuda" else [])
    with turns.together():
        steps = {name: step_of(name, model, str(tmp_path / "data.npz"), device) for name in names}
        runs = {name: run for name, (_, run) in steps.items()}
        for run in runs.values():
            measure.seconds(run, 5 if device == "cuda" else 1)  # past the capture
    with turns.alone():
        share = kernel_share(lambda: runs["adamix"](steps["adamix"][0].step), device)
        times = measure.in_turns(runs, lambda: None, device, 5 if model == "resnet18" else 21)
        assert all(trainer.step.totals.isfinite().all() for trainer, _ in steps.values())
        figures = {name: measure.summary(values) for name, values in times.items()}
        figures["adamix"]["kernel_share"] = share
        record(Result("Training step", "step", f"AdaMixUp step, {model}", 0, figures))
