"""Which shapes the suite runs."""

import functools
import math
import random
from collections.abc import Callable, Iterator
from typing import Any

import torch

from bench import batch_cases, mosaic_cases
from bench import module_cases as modules
from bench import op_cases as ops
from bench.contest import Case, Contest

F16, BF16, F32, F64, U8 = torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.uint8
SMALL, MEDIUM, VIDEO = (128, 3, 32, 32), (64, 3, 100, 100), (8, 3, 16, 112, 112)


def _case(section: str, build: Callable[..., Contest], *sizes: Any, **options: Any) -> Case:
    def word(name: str, value: Any) -> str:
        if isinstance(value, bool):
            return ("" if value else "no ") + name.replace("_", " ")
        return f"{name}={value}" if isinstance(value, int) else str(value).removeprefix("torch.")

    shape = "×".join(map(str, sizes[0] if isinstance(sizes[0], tuple) else sizes))
    name = ", ".join([f"{build.__name__} {shape}", *(word(*item) for item in options.items())])
    op = build.__name__
    if op == "transform":
        op = ("CutMix" if options.get("cut") else "MixUp") + " transform"
        op += ", in place" * (options["ours"] in ("nn in place", "timm"))
        op += ", per sample" * bool(options.get("per_sample"))
    if options.get("beside", "opencv") != "opencv":  # which is the fastest of them
        op += f", beside {options['beside']}"
    op += ", gradients" * bool(options.get("gradients"))
    return Case(section, op, name, lambda device: build(device, *sizes, **options))


def _core(large: ops.Shape) -> Iterator[Case]:
    case = functools.partial(_case, "Ops")
    for shape in SMALL, large:
        for gradients in {}, {"gradients": True}:
            yield from (case(ops.mix, shape, k=k, **gradients) for k in (2, 4))
            yield case(ops.mix, shape, k=2, dtype=BF16, **gradients)
            yield case(ops.noisy_copies, shape, copies=4, **gradients)
            yield case(ops.cutmix, shape, **gradients)
        yield case(ops.noisy_copies, shape, copies=4, dtype=BF16)
    yield case(ops.mix, large, k=4, dtype=BF16)
    yield case(ops.mask_mix, SMALL, cell=4)
    yield case(ops.mask_mix, large, cell=16)
    yield case(ops.mask_mix, large, cell=16, gradients=True)
    yield case(ops.mask_mix, large, cell=1, dtype=BF16, layout="channels_last")
    yield case(ops.mask_mix, large, cell=1, boolean=True)
    yield case(ops.mask_mix, large, cell=28, dtype=U8, boolean=True)
    yield case(ops.cutmix, (large[0], 1, 160_000), cut_axes=1)
    yield case(ops.cutmix, (large[0] // 8, 1, 96, 96, 96), cut_axes=3)
    masks = (large[0] // 16, 150, 128, 128)
    yield from (
        case(ops.pixel_loss, masks, **how)
        for how in ({}, {"cut": True}, {"layout": "channels_last"})
    )
    yield case(ops.pixel_loss, masks, dtype=BF16)
    many = 16 * large[0]
    yield from (case(ops.soft_labels, *size) for size in ((1024, 1000), (many, 21_843)))
    yield case(ops.soft_labels, 1024, 1000, gradients=True)
    yield case(ops.loss, 1024, 1000, gradients=False)
    yield case(ops.loss, 1024, 1000, gradients=True)
    yield case(ops.loss, many, 21_843, dtype=BF16, gradients=True)
    for gradients in {}, {"gradients": True}:
        yield case(ops.sample_gamma, 128, **gradients)
        yield case(ops.fold_weights, 128, k=4, **gradients)
    yield from (case(ops.binary_loss, *size) for size in ((128, 10), (256, 1000), (1024, 1000)))
    yield case(ops.binary_loss, many // 2, 21_843, dtype=BF16)
    yield case(ops.sample_plan, 128, k=2)
    yield from (case(ops.load_batch, 128, side=side) for side in (32, 100))


def _modules(large: ops.Shape) -> Iterator[Case]:
    case = functools.partial(_case, "Modules and drop-ins")
    for shape in SMALL, large:
        for ours in "nn", "nn in place", "timm", "torchvision":
            yield case(modules.transform, shape, ours=ours)
            yield case(modules.transform, shape, ours=ours, cut=True)
        for ours in "nn", "nn in place", "timm":
            yield case(modules.transform, shape, ours=ours, per_sample=True)
        yield case(modules.gaussian_noise, shape)
    yield case(modules.transform, SMALL, ours="timm", cut=True, per_sample=True)
    yield from (case(modules.noisy_copies, SMALL, online=online) for online in (True, False))
    for size in (128, 10), (1024, 1000):
        yield from (case(modules.soft_loss, *size, ours=ours) for ours in ("nn", "timm"))


def _whole_batch(seed: int) -> Iterator[Case]:
    case = functools.partial(_case, "The whole batch", batch_cases.batch_augment)
    for rows, side in (128, 32), (256, 64), (64, 224), (32, 384):
        yield case((rows, 3, side, side))
    yield case((64, 3, 224, 224), layout="channels_last")
    yield case((64, 3, 224, 224), dtype=F32)
    yield case((256, 1, 28, 28))
    draw = random.Random(seed)
    for _ in range(3):
        height, width = draw.randint(40, 300), draw.randint(40, 300)
        shape = 2 * draw.randint(8, 48), 3, height, width  # timm takes only even batches
        yield _case("Random sweep", batch_cases.batch_augment, shape)


def _windows(device: str, seed: int) -> Iterator[Case]:
    rows, case = 16 if device == "cpu" else 64, functools.partial(_case, "Windows")
    large = rows, 3, 640, 640
    yield case(mosaic_cases.paste, large)
    yield case(mosaic_cases.paste, large, layout="channels_last")
    yield case(mosaic_cases.paste, large, dtype=F32)
    yield case(mosaic_cases.paste, (4 * rows, 3, 224, 224), dtype=BF16, resize=True)
    yield case(mosaic_cases.paste, SMALL, dtype=F32, resize=True)
    draw = random.Random(seed)
    untuned = draw.randint(4, 24), 3, draw.randint(200, 900), draw.randint(200, 900)
    for beside in ("opencv", "albumentations", "kornia") if device == "cpu" else ("kornia",):
        yield case(mosaic_cases.mosaic, large, beside=beside)
        yield _case("Random sweep", mosaic_cases.mosaic, untuned, beside=beside)


def _collate() -> Iterator[Case]:
    case = functools.partial(_case, "Modules and drop-ins", modules.collate)
    for samples in "PIL", "arrays":
        for options in {}, {"cut": True}, {"mode": "elem"}:
            yield from (
                case(shape, samples=samples, **options) for shape in (SMALL, (64, 3, 224, 224))
            )


def _wide() -> Iterator[Case]:
    case = functools.partial(_case, "Awkward shapes")
    yield from (
        case(ops.mix, shape)
        for shape in ((1, 15), (7, 784), (1000, 784), (65_536, 15), VIDEO, (100, 4099))
    )
    yield from (case(ops.mix, MEDIUM, k=k) for k in (1, 3, 8, 16))
    yield from (case(ops.mix, MEDIUM, dtype=dtype) for dtype in (U8, F16, F64))
    yield from (case(ops.mix, MEDIUM, layout=layout) for layout in ("channels_last", "misaligned"))
    for gradients in {}, {"gradients": True}:
        yield case(ops.mix, (1000, 784), hot_row=True, **gradients)
        yield case(ops.mix, (50_000, 784), rows=128, **gradients)
    yield from (case(ops.mix, shape, gradients=True) for shape in ((7, 784), (65_536, 15)))
    yield case(ops.mix, MEDIUM, k=8, gradients=True)
    yield case(ops.cutmix, MEDIUM, dtype=U8, layout="channels_last")
    yield from (case(ops.noisy_copies, shape, copies=1) for shape in ((1, 15), (65_536, 15), VIDEO))
    yield case(ops.noisy_copies, (1000, 784), copies=64)
    yield from (case(ops.noisy_copies, MEDIUM, copies=1, dtype=dtype) for dtype in (U8, F16, F64))
    for size in (65_536, 2), (128, 10), (7, 100_000):
        yield case(ops.soft_labels, *size)
        yield case(ops.loss, *size, gradients=True)
    yield from (case(ops.pixel_loss, shape) for shape in ((8, 21, 100, 100), (8, 2, 256, 256)))
    yield case(ops.sample_gamma, 65_536)
    yield case(ops.fold_weights, 65_536, k=16)
    yield case(ops.sample_plan, 65_536, k=8)


def _serial() -> Iterator[Case]:
    """Shapes that leave most of a GPU idle, unless their sums are split."""
    case = functools.partial(_case, "Awkward shapes")
    yield case(ops.mix, (100_000, 256), hot_row=True, gradients=True)
    yield from (case(ops.loss, *size, gradients=True) for size in ((2**20, 10), (8, 262_144)))
    yield case(ops.noisy_copies, (2, 16), copies=10_000)


def _sweep(seed: int, count: int = 48) -> Iterator[Case]:
    """Sizes are log-uniform, up to 4 million values."""
    draw, case = random.Random(seed), functools.partial(_case, "Random sweep")

    def up_to(most: float, least: float = 1) -> int:
        return round(math.exp(draw.uniform(math.log(least), math.log(most))))

    for number in range(count):
        rows = up_to(20_000)
        length = up_to(min(4e6 / rows, 200_000), 2)
        dtype = {"dtype": draw.choice([F32, F32, BF16, F16, F64])}
        yield [
            case(ops.mix, (rows, length), k=up_to(8), **dtype),
            case(ops.mix, (rows, length), k=up_to(8), **dtype, gradients=True),
            case(ops.noisy_copies, (rows, length), copies=up_to(8), **dtype),
            case(ops.mix, (rows, length), k=2),
            case(ops.soft_labels, rows, length),
            case(ops.loss, rows, length, **dtype, gradients=True),
        ][number % 6]


def _scaling() -> Iterator[Case]:
    """Pairs, of which the second has ten times the rows. Both are too large for a cache."""
    case = functools.partial(_case, "Scaling")
    yield from (case(ops.mix, (64 * times, 150_528), gradients=True) for times in (1, 10))
    yield from (case(ops.noisy_copies, (32 * times, 150_528), copies=4) for times in (1, 10))
    yield from (case(ops.soft_labels, 1024 * times, 21_843) for times in (1, 10))
    yield from (case(ops.loss, 512 * times, 21_843, gradients=True) for times in (1, 10))


def all_cases(device: str, sweep_seed: int) -> list[Case]:
    large = (64 if device == "cpu" else 256, 3, 224, 224)
    cases = [*_core(large), *_serial(), *_modules(large), *(_collate() if device == "cpu" else ())]
    cases = [*_whole_batch(sweep_seed), *_windows(device, sweep_seed), *cases]
    return [*cases, *_wide(), *_sweep(sweep_seed), *_scaling()]
