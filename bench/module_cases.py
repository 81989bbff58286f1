"""The modules and drop-ins as whole transforms, beside timm, torchvision and kornia."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

import adamix_ext.compat.timm as our_timm
from adamix_ext import nn
from bench.contest import Contest, Functions, compiled, peer
from bench.op_cases import Shape, data, eager_noisy_copies, has_noise, timm_loss, timm_mixup

CLASSES = 1000
v2, kornia = peer("torchvision.transforms.v2"), peer("kornia.augmentation")
our_v2 = v2 and peer("adamix_ext.compat.torchvision")


def _timm_options(cut: bool, mode: str) -> dict[str, Any]:
    alphas = {"mixup_alpha": float(not cut), "cutmix_alpha": float(cut)}
    return alphas | {"mode": mode, "label_smoothing": 0.0}


def _follows_its_labels(scale: float, tolerance: float) -> Callable[[Any], None]:
    """For images that are filled with `scale` times their label."""

    def check(result: Any) -> None:
        images, target = result
        if target.size(1) == 3:  # kornia: both labels, and the second's share
            expected = torch.lerp(*target.T.float())
        else:
            expected = target @ torch.arange(CLASSES, device=target.device).float()
        assert (images.float().mean((1, 2, 3)) - expected * scale).abs().max() < tolerance

    return check


def transform(
    device: str, shape: Shape, ours: str, cut: bool = False, per_sample: bool = False
) -> Contest:
    """timm works in place, so it meets "nn in place" and "timm". The others make new tensors."""
    labels = torch.randperm(CLASSES, device=device)[: shape[0]]
    x = (labels / CLASSES).view(-1, 1, 1, 1).expand(shape).contiguous()
    for_timm, name = (
        _timm_options(cut, "elem" if per_sample else "batch"),
        "CutMix" if cut else "MixUp",
    )
    in_place = ours in ("nn in place", "timm")
    module = nn.MixUp(
        CLASSES, float(not cut), cutmix_alpha=float(cut), per_sample=per_sample, inplace=in_place
    ).to(device)

    functions: Functions = {"adamix": our_timm.Mixup(**for_timm) if ours == "timm" else module}
    if in_place and timm_mixup:
        functions["timm"] = timm_mixup.Mixup(**for_timm)
    if ours == "torchvision" and v2:
        functions["adamix"] = getattr(our_v2, name)(num_classes=CLASSES)
    if not in_place and not per_sample and v2:
        functions["torchvision"] = getattr(v2, name)(num_classes=CLASSES)
    if ours == "nn" and not cut and kornia:
        functions["kornia"] = kornia.RandomMixUpV2(
            data_keys=["input", "class"], same_on_batch=not per_sample
        )
    moved = 2 * x.nbytes + 4 * len(x) * CLASSES
    return Contest(functions, (x, labels), moved, _follows_its_labels(1 / CLASSES, 1e-3))


def collate(
    device: str, shape: Shape, samples: str, cut: bool = False, mode: str = "batch"
) -> Contest:
    """On one thread, as in a worker. "PIL" samples lie as timm's transforms leave them."""
    rows, channels, *size = shape
    images = [
        np.full((*size, channels), label, np.uint8).transpose(2, 0, 1) for label in range(rows)
    ]
    convert = {"PIL": torch.from_numpy, "arrays": np.ascontiguousarray}[samples]
    batch = [(convert(image), label) for label, image in enumerate(images)]

    def on_one_thread(module: Any) -> Callable[[Any], Any]:
        mixup = module.FastCollateMixup(**_timm_options(cut, mode))

        def run(batch: Any) -> Any:
            threads = torch.get_num_threads()
            torch.set_num_threads(1)
            result = mixup(batch)
            torch.set_num_threads(threads)
            return result

        return run

    modules = {"adamix": our_timm, "timm": timm_mixup} if timm_mixup else {}
    functions = {name: on_one_thread(module) for name, module in modules.items()}
    return Contest(functions, (batch,), 2 * rows * images[0].size, _follows_its_labels(1, 0.51))


def gaussian_noise(device: str, shape: Shape) -> Contest:
    x = torch.full(shape, 0.5, device=device)

    def check(out: Tensor) -> None:
        assert abs((out - x).std() - 0.1) < 0.005

    functions = {"adamix": our_v2.GaussianNoise(), "torchvision": v2.GaussianNoise()} if v2 else {}
    if v2 and kornia:
        functions["kornia"] = kornia.RandomGaussianNoise(std=0.1, p=1.0)
    return Contest(functions, (x,), 2 * x.nbytes, check)


def noisy_copies(device: str, shape: Shape, online: bool = True) -> Contest:
    x, y = data(shape, torch.float32, device), torch.arange(shape[0], device=device)

    def eager(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        return eager_noisy_copies(x, 4, 0.1), y.repeat(5)

    functions = {
        "adamix": nn.NoisyCopies(4, 0.1, online=online),
        "eager": eager,
        "compiled": compiled(eager),
    }
    return Contest(functions, (x, y), 6 * x.nbytes, has_noise(x, 4, 0.1))


def soft_loss(device: str, rows: int, classes: int, ours: str) -> Contest:
    """Loss and gradient against dense soft labels."""
    logits, soft = (data((rows, classes), torch.float32, device) for _ in range(2))
    soft = soft.softmax(1)
    criteria = {
        "adamix": nn.MixCrossEntropyLoss() if ours == "nn" else our_timm.SoftTargetCrossEntropy(),
        "eager": F.cross_entropy,
        "compiled": compiled(lambda z, t: F.cross_entropy(z, t)),
    }
    if timm_loss:
        criteria["timm"] = timm_loss.SoftTargetCrossEntropy()
    functions = {name: lambda z, f=f: f(z, soft) for name, f in criteria.items()}
    return Contest(functions, (logits,), 5 * logits.nbytes, gradients=True)
