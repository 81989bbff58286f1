"""Fills in the options that the user left open, and finds those that would have no effect."""

import dataclasses
from pathlib import Path
from typing import Any

import torch

from adamix_ext.data.dataset import Dataset
from adamix_ext.data.options import NAMED_SETS, TABLE, TIMM, DataOptions
from adamix_ext.errors import UserError
from adamix_ext.runs.machine import has_bfloat16
from adamix_ext.runs.options import Options, defaults, unused_in
from adamix_ext.train import config as needs
from adamix_ext.train import pretrained
from adamix_ext.train.config import Config
from adamix_ext.train.methods import METHODS, options_of_other_methods
from adamix_ext.train.models import factory_of
from adamix_ext.train.tasks import task_of

_NAMED_SETS = {"digits": {"epochs": 100}, "cifar10": {"epochs": 200}, "cifar100": {"epochs": 200}}
_MIRRORED_SETS = "fashion", "cifar10", "cifar100"  # a mirrored digit is another sign
_OPTIMIZERS = {
    "adam": {"lr": 0.001, "weight_decay": 0.0},
    "adamw": {"lr": 0.001, "weight_decay": 0.05},
    "sgd": {"lr": 0.1, "weight_decay": 0.0005},
}
_NO_AUGMENTATION = {"copies": 0, "cut_share": 0.0, "fade": False, "pace": False}
_GENERAL = _NO_AUGMENTATION | {"batch_size": 128, "head_factor": 1.0, "intrusion_weight": 0.1}
_COMPILED_FROM_STEPS = 20_000


def data_options(given: Options) -> DataOptions:
    own = {name: given.get(name, value) for name, value in defaults(DataOptions).items()}
    if own["data"] not in NAMED_SETS:
        own["data"] = str(Path(own["data"]).expanduser().absolute())
    own["image_size"] = own["image_size"] or pretrained.input_side(given.get("model", ""))
    return DataOptions(**own)


def resolve(given: Options, data: Dataset, device: torch.device) -> Config:
    """The one chain of defaults, in which each link wins over those before it."""
    task, form = task_of(data.target), data.preprocessing.arrays
    side = min(form.shape[:2]) if len(form.shape) == 3 else 0
    model = "mlp" if side < 4 else "cnn" if side <= 32 and form.shape[-1] == 1 else "resnet18"
    asked = {"method": task.default_method, "model": model, **given}
    given = {k: v for k, v in asked.items() if k not in options_of_other_methods(asked["method"])}
    given |= vars(data_options(given)) | {"task": task.name}
    asked = defaults(Config) | given
    chosen: dict[str, Any] = (
        defaults(Config)
        | _GENERAL
        | _of_model(asked, data)
        | _of_images(asked, data, side)
        | _of_method(asked, side)
        | _NAMED_SETS.get(asked["data"], {})
        | given
    )
    steps = chosen["epochs"] * len(data.splits["train"].y) // chosen["batch_size"]
    chosen.setdefault("compile", device.type == "cuda" and steps >= _COMPILED_FROM_STEPS)
    # Tables and measured values have more digits than bfloat16.
    is_coarse = data.kind != TABLE and task.name == "classes" and has_bfloat16(device)
    is_coarse = is_coarse and not _has_wrong_bfloat16(asked, device)
    chosen.setdefault("precision", "bfloat16" if is_coarse else "float32")
    config = Config(**chosen)
    _check(config, side, form.grey_levels, device)
    return config


def _of_model(asked: Options, data: Dataset) -> dict[str, Any]:
    is_timm, recipe = pretrained.is_timm(asked["model"]), dict(factory_of(asked["model"]).recipe)
    optimizer = asked.get("optimizer", recipe["optimizer"])
    is_pretrained, rates = is_timm and asked["pretrained"], _OPTIMIZERS[optimizer]
    if is_pretrained and optimizer == recipe["optimizer"]:
        rates = rates | (pretrained.FROZEN if asked["freeze"] else pretrained.FINE_TUNING)
    normalise = "model" if is_timm and data.preprocessing.arrays.grey_levels else "data"
    return recipe | rates | {"freeze_norm": is_pretrained, "normalise": normalise}


def _of_images(asked: Options, data: Dataset, side: int) -> dict[str, Any]:
    # Frozen layers can't learn to overlook a shift's border, which is black only in grey levels.
    moves = factory_of(asked["model"]).augmented and not asked["freeze"]
    shifts = moves and data.preprocessing.arrays.grey_levels and asked["fit"] != "random"
    pad = 4 if asked["data"] in NAMED_SETS and side >= 28 else side // 8
    # A flip may turn one class into another.
    return {"pad": pad if shifts else 0, "flip": moves and asked["data"] in _MIRRORED_SETS}


def _of_method(asked: Options, side: int) -> dict[str, Any]:
    recipe = dict(METHODS[asked["method"]].recipe)
    if side < 4 or asked["fold"] != 2 or asked["hidden"]:
        if asked.get("cut_share"):
            raise UserError("CutMix needs images of at least 4×4, a fold of 2, and no --hidden")
        recipe["cut_share"] = 0.0
    return recipe if asked["task"] == "classes" else recipe | {"pace": False}


def _has_wrong_bfloat16(options: Options, device: torch.device) -> bool:
    """See safe_to_stride, which only this package's own models use."""
    is_timm = pretrained.is_timm(options["model"])
    return device.type == "cpu" and is_timm and options["image_size"] <= 32


def _check(config: Config, side: int, grey_levels: bool, device: torch.device) -> None:
    is_timm = pretrained.is_timm(config.model)
    if side < factory_of(config.model).least_side:
        raise UserError(f"model {config.model} needs images of at least 4×4; use --model mlp")
    if config.precision == "bfloat16" and _has_wrong_bfloat16(vars(config), device):
        raise UserError(
            "a timm model shrinks images of up to 32 pixels to a width of 1, where PyTorch's "
            "bfloat16 CPU convolution gives wrong gradients; use --precision float32"
        )
    if not side and (config.pad or config.flip):
        raise UserError("pad and flip need images, but the data holds feature vectors")
    if 0 < config.image_size < 4:
        raise UserError(f"image_size must be at least 4, got {config.image_size}")
    if (config.freeze or config.freeze_norm) and not (is_timm and config.pretrained):
        raise UserError("freezing needs a pretrained model, such as --model timm/resnet18.a1_in1k")
    if config.normalise == "model" and not (is_timm and grey_levels):
        raise UserError("--normalise model needs a timm model, and images of grey levels")
    if side < METHODS[config.method].least_side:
        raise UserError(f"method {config.method} needs images of at least 4×4; try patchmix")
    if config.method == "noisy" and not config.copies:
        raise UserError("method noisy needs copies of at least 1, got 0")
    if config.alternate and not config.intrusion_weight:
        raise UserError("alternating steps need the discriminator, but intrusion_weight is 0")


def unused_options(config: Config, data: Dataset) -> dict[str, str]:
    """Why each would have no effect on a new run, or no good one."""
    holds = {
        TIMM if pretrained.is_timm(config.model) else needs.OWN_MODEL: True,
        needs.COPIES: config.copies,
        needs.CLASSES: config.task == "classes",
        needs.INPUT_MIXES: not config.hidden,
        needs.FIXED_CROP: config.fit != "random",
        needs.UNFROZEN: not config.freeze,
    }
    unused = unused_in(Config, data.traits | {trait for trait, is_true in holds.items() if is_true})
    if config.pad >= min(data.preprocessing.arrays.shape[:2]):
        unused["pad"] = "but to shift these images out of sight"
    others = options_of_other_methods(config.method)
    return unused | dict.fromkeys(others, f"on the method {config.method}")


def as_options(config: Config) -> dict[str, Any]:
    return {name: value for name, value in dataclasses.asdict(config).items() if value is not None}
