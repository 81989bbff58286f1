"""The modules and drop-ins as whole transforms, beside timm, torchvision and kornia."""

from collections.abc import Callable
from typing import Any

import kornia.augmentation
import timm.data
import timm.loss
import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.transforms import v2

import adamix_ext.compat.timm as our_timm
import adamix_ext.compat.torchvision as our_v2
from adamix_ext import nn
from bench.contest import Contest, agrees_with, bind, compiled
from bench.op_cases import Shape, data, eager_noisy_copies, has_noise

CLASSES = 1000


def transform(
    device: str, shape: Shape, ours: str, cut: bool = False, per_sample: bool = False
) -> Contest:
    """`ours` is "nn", "timm" or "torchvision". A drop-in meets its original, and nn meets all."""
    labels = torch.randperm(CLASSES, device=device)[: shape[0]]
    x = (labels / CLASSES).view(-1, 1, 1, 1).expand(shape).contiguous()
    alphas = {"mixup_alpha": float(not cut), "cutmix_alpha": float(cut)}
    for_timm = alphas | {"mode": "elem" if per_sample else "batch", "label_smoothing": 0.0}
    name = "CutMix" if cut else "MixUp"

    def in_place(function: Callable[..., Any]) -> Callable[..., Any]:
        own = x.clone()  # the first call, which is the one checked, finds it whole
        return lambda _, y: function(own, y)

    def module(**options: Any) -> nn.MixUp:
        return nn.MixUp(
            CLASSES, float(not cut), cutmix_alpha=float(cut), per_sample=per_sample, **options
        )

    functions: dict[str, Callable[..., Any]] = {}
    if ours == "nn":
        functions |= {
            "adamix": module(),
            "adamix compiled": compiled(module()),
            "adamix in place": in_place(module(inplace=True)),
        }
        if not cut:
            functions["kornia"] = kornia.augmentation.RandomMixUpV2(
                data_keys=["input", "class"], same_on_batch=not per_sample
            )
    elif ours == "timm":
        functions["adamix"] = in_place(our_timm.Mixup(**for_timm))
    else:
        functions["adamix"] = getattr(our_v2, name)(num_classes=CLASSES)
    if ours != "torchvision":
        functions["timm"] = in_place(timm.data.Mixup(**for_timm))
    if ours != "timm" and not per_sample:
        functions["torchvision"] = getattr(v2, name)(num_classes=CLASSES)

    def check(result: Any) -> None:
        images, target = result
        if target.size(1) == 3:  # kornia: both labels, and the second's share
            expected = torch.lerp(*target.T.float())
        else:
            expected = target @ torch.arange(CLASSES, device=device).float()
        assert (images.mean((1, 2, 3)) - expected / CLASSES).abs().max() < 1e-3

    return Contest(bind(functions, (x, labels)), check, 2 * x.nbytes + 4 * len(x) * CLASSES)


def gaussian_noise(device: str, shape: Shape) -> Contest:
    x = torch.full(shape, 0.5, device=device)

    def check(out: Tensor) -> None:
        assert abs((out - x).std() - 0.1) < 0.005

    functions = {
        "adamix": our_v2.GaussianNoise(),
        "torchvision": v2.GaussianNoise(),
        "kornia": kornia.augmentation.RandomGaussianNoise(std=0.1, p=1.0),
    }
    return Contest(bind(functions, (x,)), check, 2 * x.nbytes)


def noisy_copies(device: str, shape: Shape, online: bool = True) -> Contest:
    x, y = data(shape, torch.float32, device), torch.arange(shape[0], device=device)

    def eager(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        return eager_noisy_copies(x, 4, 0.1), y.repeat(5)

    functions = {
        "adamix": nn.NoisyCopies(4, 0.1, online=online),
        "eager": eager,
        "compiled": compiled(eager),
    }
    return Contest(bind(functions, (x, y)), has_noise(x, 4, 0.1), 6 * x.nbytes)


def soft_loss(device: str, rows: int, classes: int, ours: str) -> Contest:
    """Loss and gradient against dense soft labels."""
    logits, soft = (data((rows, classes), torch.float32, device) for _ in range(2))
    soft = soft.softmax(1)
    criteria = {
        "adamix": nn.MixCrossEntropyLoss() if ours == "nn" else our_timm.SoftTargetCrossEntropy(),
        "eager": F.cross_entropy,
        "compiled": compiled(lambda z, t: F.cross_entropy(z, t)),
        "timm": timm.loss.SoftTargetCrossEntropy(),
    }
    runs = bind({name: lambda z, f=f: f(z, soft) for name, f in criteria.items()}, (logits,), True)
    return Contest(runs, agrees_with(runs["eager"](), torch.float32), 5 * logits.nbytes)
