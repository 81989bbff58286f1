"""From uint8 to a model's input, beside the chains of timm, torchvision, kornia and the compiler.

Each draws, mixes or cuts, normalises, erases a quarter of the images with noise, and gives
channels-last images and soft labels.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import adamix_ext
from adamix_ext import nn
from bench.contest import Contest, Functions, compiled, peer
from bench.op_cases import Shape, data, timm_mixup

CLASSES, ERASE = 1000, 0.25
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
v2, kornia = peer("torchvision.transforms.v2"), peer("kornia.augmentation")
timm_erasing = peer("timm.data.random_erasing")
Chain = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


def batch_augment(
    device: str, shape: Shape, dtype: torch.dtype = torch.bfloat16, layout: str = ""
) -> Contest:
    images = data(shape, torch.uint8, device, layout)
    labels = torch.randint(CLASSES, shape[:1], device=device)
    mean, std = 255 * torch.tensor((MEAN, STD), device=device)[:, : shape[1], None, None]
    mixer = nn.MixUp(CLASSES, alpha=0.8, cutmix_alpha=1.0, smoothing=0.1)
    ours = nn.BatchAugment(
        MEAN[: shape[1]],
        STD[: shape[1]],
        mixer=mixer,
        erase=ERASE,
        dtype=dtype,
        memory_format=torch.channels_last,
    ).to(device)

    def finished(chain: Chain) -> Chain:
        """In place where it can be, as timm's prefetcher does it."""

        def run(images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
            x, soft = chain(images.float().sub_(mean).div_(std), labels)
            return x.to(dtype, memory_format=torch.channels_last), soft

        return run

    functions: Functions = {
        "adamix": ours,
        "adamix compiled": compiled(ours),
        "compiled": _compiled_chain(images, mean, std, dtype, torch.channels_last),
    }
    if not images.is_contiguous(memory_format=torch.channels_last):
        # The compiler's transposes can be slower than a pass of their own.
        functions["compiled, planar"] = _compiled_chain(
            images, mean, std, dtype, torch.contiguous_format
        )
    for name, library, make in (
        ("timm", timm_mixup, _timm_chain),
        ("torchvision", v2, _torchvision_chain),
        ("kornia", kornia, _kornia_chain),
    ):
        if library:
            functions[name] = finished(make(device))

    def check(result: Any) -> None:
        x, soft = result
        assert (x.shape, x.dtype, soft.shape) == (shape, dtype, (shape[0], CLASSES))
        assert x.is_contiguous(memory_format=torch.channels_last)
        assert abs(x.float().mean() - ((127 - mean) / std).mean()) < 0.15
        assert abs(soft.sum(1).mean() - 1) < 1e-3

    moved = images.numel() * (1 + dtype.itemsize) + 4 * shape[0] * CLASSES
    return Contest(functions, (images, labels), moved, check, calls_in_a_mean=8)


def _timm_chain(device: str) -> Chain:
    erase = timm_erasing.RandomErasing(ERASE, mode="pixel", device=device)
    mixup = timm_mixup.Mixup(0.8, 1.0)
    return lambda x, y: mixup(erase(x), y)


def _torchvision_chain(_device: str) -> Chain:
    """Its erasing has one box for all that it is given, so it gets each sample apart."""
    erase = v2.RandomErasing(ERASE, value="random", inplace=True)
    mixers = v2.MixUp(alpha=0.8, num_classes=CLASSES), v2.CutMix(num_classes=CLASSES)
    mix = v2.RandomChoice(mixers)

    def run(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        for image in x:
            erase(image)
        return mix(x, y)

    return run


def _kornia_chain(_device: str) -> Chain:
    """It erases with a constant, which is less work, and leaves the soft labels to its user."""
    erase, keys = kornia.RandomErasing(p=ERASE), ["input", "class"]
    mixers = [kind(data_keys=keys) for kind in (kornia.RandomMixUpV2, kornia.RandomCutMixV2)]

    def run(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        x, target = mixers[int(torch.rand(()) < 0.5)](erase(x), y)
        pairs, share = target.view(-1, 3).split(2, 1)
        soft = x.new_zeros(len(x), CLASSES)
        return x, soft.scatter_add_(1, pairs.long(), torch.cat((1 - share, share), 1).float())

    return run


def _inside(boxes: Tensor, shape: torch.Size) -> Tensor:
    top, left, bottom, right = boxes.T[..., None]
    y, x = (torch.arange(side, device=boxes.device) for side in shape[2:])
    return ((y >= top) & (y < bottom))[:, None, :, None] & ((x >= left) & (x < right))[
        :, None, None
    ]


def _compiled_chain(
    like: Tensor, mean: Tensor, std: Tensor, dtype: torch.dtype, layout: torch.memory_format
) -> Chain:
    """It gets its noise free, and its draws and its labels from our kernels."""
    rows, _, height, width = like.shape
    noise = torch.randn(like.shape[1:], device=like.device)

    @compiled
    def images_of(
        x: Tensor, index: Tensor, weights: Tensor, cuts: Tensor, erased: Tensor
    ) -> Tensor:
        is_cut = (cuts[:, 2:] > cuts[:, :2]).all(1).view(-1, 1, 1, 1)
        share = torch.where(is_cut, _inside(cuts, x.shape).float(), weights[:, 1].view(-1, 1, 1, 1))
        mixed = (x.float().lerp(x[index[:, 1]].float(), share) - mean) / std
        mixed = torch.where(_inside(erased, x.shape), noise, mixed)
        return mixed.to(dtype, memory_format=layout)

    def run(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        sizes, key = (rows, height, width, 1.0), adamix_ext.new_key(x.device)
        plan = adamix_ext.sample_cutmix_plan(*sizes, key, mixup_alpha=0.8, cutmix_prob=0.5)
        # About as much area as a quarter of the images lose.
        erased = adamix_ext.sample_cutmix_plan(*sizes, key + 1, prob=0.15)[2]
        images = images_of(x, *plan, erased).contiguous(memory_format=torch.channels_last)
        return images, adamix_ext.soft_labels(y, *plan[:2], CLASSES, 0.1)

    return run
