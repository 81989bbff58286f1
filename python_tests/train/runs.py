"""Small data and short runs for the trainer's tests."""

import subprocess
import sys

import numpy as np
import safetensors.torch
import torch

from adamix_ext.data.dataset import load_data
from adamix_ext.runs.options import build
from adamix_ext.train import run
from adamix_ext.train.config import Config, resolve
from adamix_ext.train.loop import Trainer
from adamix_ext.train.world import World

ADAMIX = [sys.executable, "-m", "adamix_ext"]


def shaded_images(count=96, shape=(8, 8, 3), seed=0):
    """Three classes: dark, lit in the top half, and lit all over."""
    y = np.arange(count) % 3
    noise = np.random.default_rng(seed).integers(0, 60, (count, *shape))
    lit = np.arange(shape[0]) < y[:, None] * shape[0] // 2
    return (noise + 180 * lit[:, :, None, None]).astype(np.uint8), y


def save_npz(path, x=None, y=None):
    if x is None:
        x, y = shaded_images()
    np.savez(path, x_train=x[24:], y_train=y[24:], x_test=x[:24], y_test=y[:24])
    return str(path)


SMALL = {
    "model": "cnn",
    "epochs": 2,
    "batch_size": 16,
    "width": 0.25,
    "device": "cpu",
    "precision": "float32",
}


def train(out, resume=False, **options):
    return run.train(build(Config, SMALL | options), out, resume, quiet=True)


def trainer(on="cpu", **options):
    config = build(Config, SMALL | options)
    data = load_data(config)
    config = resolve(config, data.sample_shape, len(data.splits["train"].y), torch.device("cpu"))
    return Trainer(config, data, World(torch.device(on)))


def command(*arguments, **how):
    return subprocess.run([*ADAMIX, *map(str, arguments)], capture_output=True, text=True, **how)


def assert_same_weights(*folders):
    tensors = [safetensors.torch.load_file(folder / "checkpoint.safetensors") for folder in folders]
    torch.testing.assert_close(*tensors, rtol=0, atol=0)
