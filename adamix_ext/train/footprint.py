"""Estimates a run's memory on the meta device, where tensors have shapes and take no room."""

import functools
import math

import torch
from torch import Tensor, nn

from adamix_ext.data.dataset import Dataset
from adamix_ext.errors import UserError
from adamix_ext.memory import CPU, expect_room
from adamix_ext.train.config import Config
from adamix_ext.train.methods import METHODS
from adamix_ext.train.models import Architecture
from adamix_ext.train.pretrained import is_timm

_REMEDY = "Lower --batch-size, --width, --copies, --fold or --image-size"


def architecture_of(config: Config, data: Dataset) -> Architecture:
    *size, channels = data.preprocessing.arrays.shape
    shape = *([config.image_size] * 2 if is_timm(config.model) else size), channels
    return Architecture(config.model, shape, data.target.outputs, config.width)


def expect_run_to_fit(config: Config, data: Dataset, device: torch.device) -> None:
    architecture = architecture_of(config, data)
    batch_size = min(config.batch_size, len(data.splits["train"].y))
    held = sum(split.x.nbytes for split in data.splits.values() if isinstance(split.x, Tensor))
    weights, layers = _measure(architecture)
    models = 2 if config.policy == "paper" and not config.hidden else 1
    slots = 0 if config.freeze else 1 if config.optimizer == "sgd" else 2
    state = 4 * weights * models * (1 + slots)
    rows = batch_size * METHODS[config.method].rows_for_each(config)
    # A backward pass needs every layer's output; with none, only a few are alive at once.
    kept = 0 if config.freeze and not METHODS[config.method].learns_mixes else sum(layers)
    element = 2 if config.precision == "bfloat16" else 4
    each = element * (models * kept + 2 * max(layers)) + 8 * math.prod(architecture.shape)
    step = state + 4 * weights * models + rows * each
    what = f"a step of {rows:,} rows through {models * weights:,} weights"
    saving = 3 * state  # a checkpoint is made dense, serialised and joined in memory
    if device.type == "cpu":
        return expect_room(held + step + saving, what, _REMEDY)
    expect_room(min(held, config.resident_gb * 2**30) + step, what, _REMEDY, device)
    expect_room(held + state + saving, "the data and a checkpoint", _REMEDY, CPU)


@functools.lru_cache(8)
def _measure(architecture: Architecture) -> tuple[int, list[int]]:
    """The number of weights, and of each layer's outputs for one sample."""
    sizes: list[int] = []

    def note(_: nn.Module, inputs: tuple[Tensor, ...], output: object) -> None:
        if isinstance(output, Tensor) and not any(output is x for x in inputs):
            sizes.append(output.numel())

    *size, channels = architecture.shape
    try:
        with torch.device("meta"), torch.no_grad():
            model = architecture.build().eval()
            for layer in model.modules():
                if next(layer.children(), None) is None:
                    layer.register_forward_hook(note)
            model(torch.empty(1, channels, *size))
    except (AssertionError, RuntimeError) as error:
        raise UserError(
            f"the model {architecture.name} can't take inputs of shape {architecture.shape}: "
            f"{error}. Try another --image-size"
        ) from error
    return sum(parameter.numel() for parameter in model.parameters()), sizes
