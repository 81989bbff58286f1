"""Fills in the options that the user left open, and finds those that would have no effect."""

import copy
from pathlib import Path
from typing import Any

import torch

from adamix_ext.data.array_form import ArrayForm
from adamix_ext.data.dataset import NAMES, Dataset, Source
from adamix_ext.data.images import ImageFiles
from adamix_ext.data.preprocessing import Preprocessing
from adamix_ext.errors import UserError
from adamix_ext.runs.machine import has_bfloat16
from adamix_ext.runs.options import Options, defaults, names_in
from adamix_ext.train import pretrained
from adamix_ext.train.config import Config
from adamix_ext.train.methods import METHODS
from adamix_ext.train.models import Architecture, factory_of

_NAMED_SETS: dict[str, dict[str, Any]] = {
    "digits": {"epochs": 100},
    "svhn": {"flip": False},  # a mirrored digit is another sign
    "cifar10": {"epochs": 200},
    "cifar100": {"epochs": 200},
}
_OPTIMIZERS = {
    "adam": {"lr": 0.001, "weight_decay": 0.0},
    "adamw": {"lr": 0.001, "weight_decay": 0.05},
    "sgd": {"lr": 0.1, "weight_decay": 0.0005},
}
_OF_METHODS = {name for method in METHODS.values() for name in method.options}
_COMPILED_FROM_STEPS = 20_000


def source_of(given: Options) -> Source:
    options = defaults(Config) | dict(given)
    old, model = options["as_release"] == "0.1", options.get("model", "")
    fit = options.get("fit", "centre" if old else "whole")
    same = "target", "decimal", "channels", "folders", "test_fraction", "val_fraction", "fraction"
    return Source(
        data=_located(options["data"]),
        ignore=names_in(options["ignore"]),
        categories=names_in(options["categories"]),
        image_size=options.get("image_size") or pretrained.input_side(model),
        centre_crop=fit != "whole",
        resident_bytes=0 if fit == "random" else options["resident_gb"] * 2**30,
        split_seed=options["split_seed"],
        as_release_0_1=old,
        **{name: options[name] for name in same},
    )


def _located(data: str) -> str:
    return data if data in NAMES else str(Path(data).expanduser().absolute())


def own_options(given: Options) -> dict[str, Any]:
    """Without those of other methods, which a file or a comparison may list too."""
    options = defaults(Config) | dict(given)
    idle = _OF_METHODS - set(METHODS[options["method"]].options)
    if options["as_release"] == "0.1":  # whose checkpoints hold these as they were given
        idle &= {"clean_share", "cut_share", "fade"}
    return {name: value for name, value in given.items() if name not in idle}


class _Chosen(dict[str, Any]):
    def fill(self, **values: Any) -> None:
        """Sets those that are still open."""
        self.update(values | self)


def resolve(given: Options, data: Dataset, device: torch.device) -> Config:
    """What the user gave wins, and then each recipe over those after it."""
    form = data.preprocessing.arrays
    side = min(form.shape[:2]) if len(form.shape) == 3 else 0
    chosen = _Chosen(defaults(Config) | own_options(given))
    chosen.fill(**_NAMED_SETS.get(chosen["data"], {}), image_size=source_of(given).image_size)
    _choose_for_method(chosen, side)
    _choose_for_model(chosen, form, side)
    _choose_augmentation(chosen, data, side)
    chosen.fill(copies=0, cut_share=0.0, fade=False, intrusion_weight=0.1)

    steps = chosen["epochs"] * len(data.splits["train"].y) // chosen["batch_size"]
    chosen.fill(compile=device.type == "cuda" and steps >= _COMPILED_FROM_STEPS)
    _choose_precision(chosen, device)
    chosen["data"] = _located(chosen["data"])
    config = Config(**chosen)
    _check(config, side, form.grey_levels)
    METHODS[config.method].check(config)
    return config


def _choose_for_method(chosen: _Chosen, side: int) -> None:
    if side < 4 or chosen["fold"] != 2 or chosen["hidden"]:
        if chosen.get("cut_share"):
            raise UserError("CutMix needs images of at least 4×4, a fold of 2, and no --hidden")
        chosen.fill(cut_share=0.0)
    chosen.fill(**METHODS[chosen["method"]].recipe)
    if chosen["as_release"] == "0.1":
        chosen.fill(intrusion_weight=1.0)


def _choose_for_model(chosen: _Chosen, form: ArrayForm, side: int) -> None:
    is_plain = side <= 32 and form.shape[-1] == 1
    chosen.fill(model="mlp" if side < 4 else "cnn" if is_plain else "resnet18")
    factory, is_timm = factory_of(chosen["model"]), pretrained.is_timm(chosen["model"])
    if side < factory.least_side:
        raise UserError(
            f"model {chosen['model']} needs images of at least 4×4, "
            f"got samples of shape {tuple(form.shape)}; use --model mlp"
        )
    is_pretrained = is_timm and chosen["pretrained"]
    if chosen.get("optimizer", factory.recipe["optimizer"]) != factory.recipe["optimizer"]:
        chosen.fill(**_OPTIMIZERS[chosen["optimizer"]])
    elif is_pretrained:
        chosen.fill(**pretrained.FROZEN if chosen["freeze"] else pretrained.FINE_TUNING)
    chosen.fill(**factory.recipe, freeze_norm=is_pretrained)
    chosen.fill(**_OPTIMIZERS[chosen["optimizer"]], batch_size=128, head_factor=1.0)
    chosen.fill(normalise="model" if is_timm and form.grey_levels else "data")


def _choose_augmentation(chosen: _Chosen, data: Dataset, side: int) -> None:
    old, on_disk = chosen["as_release"] == "0.1", isinstance(data.splits["train"].x, ImageFiles)
    chosen.fill(fit="whole" if not old else "random" if on_disk else "centre")
    # Frozen layers can't learn to overlook a shift's black border.
    if chosen["freeze"] or not factory_of(chosen["model"]).augmented:
        chosen.fill(pad=0, flip=False)
    if old or chosen["data"] in NAMES:
        chosen.fill(pad=4, flip=True)
    # A flip may turn one class into another, and padding is black only among grey levels.
    shifts = data.preprocessing.arrays.grey_levels and chosen["fit"] != "random"
    chosen.fill(pad=side // 8 * shifts, flip=False)


def _choose_precision(chosen: _Chosen, device: torch.device) -> None:
    # See safe_to_stride, which only this package's own models use.
    is_risky = device.type == "cpu" and pretrained.is_timm(chosen["model"])
    is_risky = is_risky and chosen["image_size"] <= 32
    chosen.fill(precision="bfloat16" if has_bfloat16(device) and not is_risky else "float32")
    if is_risky and chosen["precision"] == "bfloat16":
        raise UserError(
            "a timm model shrinks images of up to 32 pixels to a width of 1, where PyTorch's "
            "bfloat16 CPU convolution gives wrong gradients; use --precision float32"
        )


def _check(config: Config, side: int, grey_levels: bool) -> None:
    is_timm = pretrained.is_timm(config.model)
    if not side and (config.pad or config.flip):
        raise UserError("pad and flip need images, but the data holds feature vectors")
    if side and config.pad >= side and config.as_release == "current":
        raise UserError(f"a pad of {config.pad} could shift an image of side {side} out of sight")
    if 0 < config.image_size < 4:
        raise UserError(f"image_size must be at least 4, got {config.image_size}")
    if (config.freeze or config.freeze_norm) and not (is_timm and config.pretrained):
        raise UserError("freezing needs a pretrained model, such as --model timm/resnet18.a1_in1k")
    if config.normalise == "model" and not (is_timm and grey_levels):
        raise UserError("--normalise model needs a timm model, and images of grey levels")


def unused_options(config: Config, data: Dataset) -> dict[str, str]:
    """Why each would have no effect on this run."""
    preprocessing, is_timm = data.preprocessing, pretrained.is_timm(config.model)
    is_table, is_folder = bool(preprocessing.columns), bool(preprocessing.files)
    rules = [
        (_OF_METHODS - set(METHODS[config.method].options), True, f"on the method {config.method}"),
        (["noise_std", "offline"], not config.copies, "without --copies"),
        (["policy"], config.hidden, "with --hidden"),
        (["freeze_norm"], config.freeze, "with --freeze"),
        (["width"], is_timm, "on a timm model"),
        (["pretrained"], not is_timm, f"on the model {config.model}"),
        (["target", "decimal"], not is_table, "on data that is no table"),
        (["ignore"], not (is_table or is_folder), "on arrays"),
        (["folders", "fit"], not is_folder, "on data that is no folder of images"),
        (["categories"], is_folder, "on a folder of images"),
        (["image_size"], not (is_folder or is_timm), "on arrays, but for a timm model"),
        (
            ["channels"],
            is_table or is_folder or preprocessing.arrays.channels == "none",
            "on data that has no channel axis",
        ),
        (["pad"], config.fit == "random", "with --fit random"),
        (["test_fraction"], "test" not in data.drawn, "on data with a held-out split of its own"),
        (["split_seed"], not data.drawn, "where no split is drawn"),
    ]
    return {name: reason for names, holds, reason in rules if holds for name in names}


def _input_size(config: Config, data: Dataset) -> tuple[int, int] | None:
    """Where the model needs another than the samples have."""
    size = config.image_size, config.image_size
    differs = tuple(data.preprocessing.arrays.shape[:2]) != size
    return size if pretrained.is_timm(config.model) and differs else None


def preprocessing_for(config: Config, data: Dataset) -> Preprocessing:
    """The data's own, with the size and the normalisation that the model asks for."""
    result = copy.deepcopy(data.preprocessing)
    result.input_size = _input_size(config, data)
    if config.normalise == "model":
        result.mean, result.std = pretrained.normalisation(config.model, len(result.mean))
    return result


def architecture_of(config: Config, data: Dataset) -> Architecture:
    *size, channels = data.preprocessing.arrays.shape
    shape = *(_input_size(config, data) or size), channels
    return Architecture(config.model, shape, len(data.classes), config.width)
