"""Small data and short runs for the trainer's tests."""

import subprocess
import sys

import numpy as np
import pandas as pd
import safetensors.torch
import torch
from PIL import Image
from typer.testing import CliRunner

from adamix_ext import cli
from adamix_ext.data.dataset import Loader
from adamix_ext.runs.options import checked
from adamix_ext.train import run
from adamix_ext.train.config import Config
from adamix_ext.train.loop import Trainer
from adamix_ext.train.recipes import data_options, resolve
from adamix_ext.train.world import World

ADAMIX = [sys.executable, "-m", "adamix_ext"]
CLASSES = ["dark", "grey", "light"]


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
    "method": "adamixup",
    "model": "cnn",
    "epochs": 2,
    "batch_size": 16,
    "width": 0.25,
    "device": "cpu",
    "precision": "float32",
}


def save_folder(root, store=lambda image: image, suffix="png", rows=slice(48)):
    x, y = shaded_images()
    for number, (image, label) in enumerate(zip(x[rows], y[rows], strict=True)):
        folder = root / CLASSES[label]
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(store(image)).save(folder / f"{number}.{suffix}")
    return str(root)


def save_table(path, rows=120):
    """The class and the price follow from a number, a time and a word. Some cells are empty."""
    random = np.random.default_rng(0)
    size, cask = random.normal(size=rows).round(4), random.choice(["oak", "steel"], rows)
    time = 1.7e9 + random.normal(size=rows).round(2)
    price = 5000 + 30 * size + 40 * (cask == "oak") - 20 * (time - 1.7e9)
    kind = np.where(price > 5020, "=dear", "cheap")
    table = pd.DataFrame({"size": size, "cask": cask, "time": time, "price": price, "kind": kind})
    table.loc[::37, "size"] = table.loc[5, "cask"] = None
    table.to_csv(path, index=False)
    return str(path)


def load(path, **options):
    return Loader().load(data_options({"data": str(path)} | options))


def resolved(data="digits", **options):
    return resolve({"data": str(data)} | options, load(data, **options), torch.device("cpu"))


def train(out, resume=False, **options):
    return run.train(checked(Config, SMALL | options), out, resume, quiet=True)


def trainer(on="cpu", **options):
    options = checked(Config, SMALL | options)
    data = Loader().load(data_options(options))
    return Trainer(resolve(options, data, torch.device("cpu")), data, World(torch.device(on)))


def invoke(*arguments):
    """The command in this process. A refusal arrives as its exception."""
    return CliRunner().invoke(cli.app, [*map(str, arguments)], catch_exceptions=False)


def command(*arguments, **how):
    return subprocess.run([*ADAMIX, *map(str, arguments)], capture_output=True, text=True, **how)


def assert_same_weights(*folders):
    tensors = [safetensors.torch.load_file(folder / "checkpoint.safetensors") for folder in folders]
    torch.testing.assert_close(*tensors, rtol=0, atol=0)


def save_awkward_table(path):
    """With what release 0.2 read otherwise: two ids, NA and gaps among words, and equal rows."""
    zones, pools = ["RM", "c (all)", "RL", "", "RL"], ["NA", "Gd", "None"]
    rows = [
        f"{i},{i * 37 % 101},{zones[i % 5]},{pools[i % 3]},{i % 20 / 4},{10 + i % 20},{i % 20 > 9}"
        for i in range(80)
    ]
    path.write_text("\n".join(["Id,user_id,zone,pool,size,price,sold", *rows]))
    return str(path)
