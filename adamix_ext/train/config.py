"""The options of `adamix train`, and the recipes that fill in those left open."""

import dataclasses
import json
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch

from adamix_ext.errors import UserError
from adamix_ext.runs.options import option


@dataclass(frozen=True)
class Config:
    data: str = option(
        "digits",
        "digits, mnist, fashion, svhn, cifar10, cifar100, an IDX folder, "
        "an .npz file or a folder of class folders.",
    )
    method: Literal["adamixup", "mixup", "noisy", "none"] = option("adamixup", "The augmentation.")
    fold: int = option(2, "Samples in a mix.", 2, 64)
    epochs: int | None = option(None, "Passes over the training data.", 1)
    seed: int = option(0, "Of the weights, the order and the augmentation.", 0, 2**32 - 1)

    alpha: float = option(1.0, "MixUp's Beta or Dirichlet parameter.", 1e-30)
    policy: Literal["light", "paper"] = option(
        "light", "AdaMixUp's generator; the paper's is a second copy of the model."
    )
    alternate: bool = option(False, "Take a class step, then an intrusion step, on each batch.")
    intrusion_weight: float = option(
        1.0, "Of the intrusion loss; 0 leaves out the discriminator.", 0
    )
    hidden: bool = option(False, "Mix the features before the last layer, and not the inputs.")
    copies: int | None = option(None, "Noisy copies of each sample, with any method.", 0, 1024)
    noise_std: float = option(0.1, "Of the noise, on inputs of standard deviation 1.", 0)
    offline: bool = option(False, "Give each sample the same noisy copies in every epoch.")

    model: Literal["cnn", "resnet18", "mlp"] | None = option(None, "The classifier.")
    width: float = option(1.0, "Multiplies the width of every layer.", 0.01, 64)
    optimizer: Literal["adam", "sgd"] | None = option(None, "SGD has momentum 0.9.")
    lr: float | None = option(
        None, "The peak learning rate, between warm-up and a cosine decay.", 0
    )
    weight_decay: float | None = option(None, "PyTorch's weight_decay.", 0)
    batch_size: int = option(128, "For each process.", 2)
    pad: int | None = option(None, "Pixels of padding before a random crop.", 0, 1024)
    flip: bool | None = option(None, "Mirror half of the training images.")

    fraction: float = option(1.0, "The share of each class to train on.", 1e-9, 1)
    val_fraction: float = option(
        0.0, "The share of the training data held out to validate.", 0, 0.9
    )
    test_fraction: float = option(
        0.2, "The share held out where the data has no test split.", 1e-9, 0.9
    )
    split_seed: int = option(0, "Of those three draws.", 0, 2**32 - 1)
    channels: Literal["first", "last"] | None = option(
        None, "The channel axis of an .npz whose shape doesn't tell."
    )
    image_size: int | None = option(
        None, "The side to which a folder's images are scaled.", 4, 4096
    )
    resident_gb: float = option(4.0, "A folder or, on a GPU, an array larger than this streams.", 0)
    eval_every: int = option(1, "Epochs between evaluations; the scored epochs always have one.", 1)

    device: str | None = option(None, "cpu, cuda or cuda:N.")
    precision: Literal["bfloat16", "float32"] | None = option(
        None, "bfloat16 where the device has it natively."
    )
    compile: bool | None = option(
        None, "Use torch.compile; by default on a GPU, from 20,000 steps on."
    )
    cuda_graph: bool = option(True, "Replay each step as one CUDA graph, on a single GPU.")
    workers: int = option(4, "Processes that read streamed data.", 0, 256)


# A run may resume under other values of these.
MACHINE_OPTIONS = frozenset({"device", "precision", "compile", "cuda_graph", "workers"})

_MODEL_RECIPES: dict[str, dict[str, Any]] = {
    "cnn": {"optimizer": "adam", "epochs": 30, "pad": 0, "flip": False},
    "resnet18": {"optimizer": "sgd", "epochs": 100, "pad": 4, "flip": True},
    "mlp": {"optimizer": "adam", "epochs": 100, "pad": 0, "flip": False},
}
_OPTIMIZER_RECIPES = {
    "adam": {"lr": 0.001, "weight_decay": 0.0},
    "sgd": {"lr": 0.1, "weight_decay": 0.0005},
}
_DATA_RECIPES: dict[str, dict[str, Any]] = {
    "digits": {"epochs": 100},
    "svhn": {"flip": False},  # a mirrored digit is another sign
    "cifar10": {"epochs": 200},
    "cifar100": {"epochs": 200},
}


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise UserError(f"{path} is not a TOML file in UTF-8: {error}") from error


def as_table(config: Config) -> dict[str, Any]:
    return {name: value for name, value in dataclasses.asdict(config).items() if value is not None}


def as_toml(config: Config) -> str:
    """JSON spells numbers, booleans and strings as TOML does."""
    values = as_table(config).items()
    return "".join(f"{name} = {json.dumps(value, ensure_ascii=False)}\n" for name, value in values)


def _fill(config: Config, **defaults: Any) -> Config:
    return Config(**defaults | as_table(config))


def resolve(
    config: Config, sample_shape: tuple[int, ...], samples: int, device: torch.device
) -> Config:
    """Fills every open option, for `samples` samples of shape (H, W, C) or (F,)."""
    image = len(sample_shape) == 3
    large_or_colour = image and (sample_shape[2] > 1 or min(sample_shape[:2]) > 32)
    config = _fill(config, **_DATA_RECIPES.get(config.data, {}))
    config = _fill(config, model="resnet18" if large_or_colour else "cnn" if image else "mlp")
    config = _fill(config, **_MODEL_RECIPES[str(config.model)])
    config = _fill(config, **_OPTIMIZER_RECIPES[str(config.optimizer)])
    steps = (config.epochs or 0) * samples // config.batch_size
    config = _fill(
        config,
        copies=int(config.method == "noisy"),
        precision="bfloat16" if _has_bfloat16(device) else "float32",
        compile=device.type == "cuda" and steps >= 20_000,
    )
    if config.model != "mlp" and (not image or min(sample_shape[:2]) < 4):
        raise UserError(
            f"model {config.model} needs images of at least 4×4, "
            f"got samples of shape {sample_shape}; use --model mlp"
        )
    if not image and (config.pad or config.flip):
        raise UserError("pad and flip need images, but the data holds feature vectors")
    if config.method == "noisy" and not config.copies:
        raise UserError("method noisy needs copies of at least 1, got 0")
    if config.alternate and not config.intrusion_weight:
        raise UserError("alternating steps need the discriminator, but intrusion_weight is 0")
    return config


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
