"""`paste` beside plain PyTorch, and `Mosaic` beside OpenCV, Albumentations and kornia."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from adamix_ext import nn
from bench.contest import Contest, Functions, contenders, peer
from bench.op_cases import Shape, data

cv2, albumentations, kornia = peer("cv2"), peer("albumentations"), peer("kornia.augmentation")


def _moved_bytes(x: Tensor, plan: nn.Plan) -> int:
    """The result, and the part of each source that shows, each source at most once."""
    windows = plan.windows.float().unflatten(2, (2, 2, 2))
    sides = windows.diff(dim=3)[:, :, :, 0]
    shown = windows[:, :, 1].clamp(min=0).minimum(windows.new_tensor(x.shape[2:])).diff(dim=2)
    read = (shown[:, :, 0] * sides[:, :, 0] / sides[:, :, 1]).prod(2).sum(1).mean()
    return int(x.nbytes * (1 + min(read / x[0, 0].numel(), 1)))


def eager_paste(x: Tensor, index: Tensor, windows: Tensor) -> Tensor:
    """Each pixel finds its source first, and then reads four values: one kernel, if compiled."""
    (rows, channels, height, width), device = x.shape, x.device
    source = index.new_full((rows, 1, 1, 1), -1)
    places = [torch.zeros((), device=device)] * 2
    pixels = torch.arange(height, device=device)[:, None], torch.arange(width, device=device)
    for j in range(index.size(1)):
        inside, own = True, []
        for axis, at in enumerate(pixels):
            first, last, start, end = windows[:, j, axis::2].T.float()[..., None, None, None]
            place = (at + 0.5 - start) * ((last - first) / (end - start)) + (first - 0.5)
            own.append(place.clamp(first, last - 1))
            inside = inside & ((at >= start) & (at < end))
        source = torch.where(inside, index[:, j, None, None, None], source)
        places = [torch.where(inside, new, old) for new, old in zip(own, places, strict=True)]
    (y, across), layers = places, torch.arange(channels, device=device)[:, None, None]

    def line(y: Tensor) -> Tensor:
        left, right = (x[source, layers, y.long(), at.long()] for at in (across, across.ceil()))
        return left.float().lerp(right.float(), across.frac())

    out = torch.where(source < 0, 0, line(y).lerp(line(y.ceil()), y.frac()))
    return (out.round() if x.dtype == torch.uint8 else out).to(x.dtype)


def paste(
    device: str,
    shape: Shape,
    dtype: torch.dtype = torch.uint8,
    layout: str = "",
    resize: bool = False,
) -> Contest:
    x = data(shape, dtype, device, layout)
    plan = (nn.ResizeMix() if resize else nn.Mosaic()).sample(x)
    functions = contenders(
        "paste",
        lambda op: lambda *inputs: op(*inputs, shape[2:]),
        eager_paste,
    )
    return Contest(functions, (x, plan.index, plan.windows), _moved_bytes(x, plan))


def mosaic(device: str, shape: Shape, beside: str) -> Contest:
    """Of uint8 images whose colours lie side by side, as they are decoded. kornia gets floats."""
    x, ours = data(shape, torch.uint8, device, "channels_last"), nn.Mosaic()
    functions: Functions = {"adamix": ours}
    library, make = {
        "opencv": (cv2, _canvas_and_warp),
        "albumentations": (albumentations, _with_albumentations),
        "kornia": (kornia, _with_kornia),
    }[beside]
    if library:
        functions[beside] = make(x)

    def check(images: Any) -> None:
        assert len(images) == shape[0]
        assert sorted(images[0].shape) == sorted(shape[1:])
        assert 90 < np.mean([float((image * 1.0).mean()) for image in images]) < 130

    return Contest(functions, (x,), _moved_bytes(x, ours.sample(x)), check, calls_in_a_mean=2)


def _canvas_and_warp(like: Tensor) -> Callable[[Tensor], list[np.ndarray]]:
    """As YOLO does it: four images on a canvas of twice the sides, which is scaled and cropped."""
    cv2.setNumThreads(torch.get_num_threads())
    (rows, channels, height, width), draw = like.shape, np.random.default_rng(0)

    def one(images: np.ndarray) -> np.ndarray:
        canvas = np.full((2 * height, 2 * width, channels), 114, np.uint8)
        y, x = (draw.uniform(0.5, 1.5, 2) * (height, width)).astype(int)
        up, down = min(y, height), min(2 * height - y, height)
        left, right = min(x, width), min(2 * width - x, width)
        first, second, third, fourth = (images[row] for row in draw.integers(rows, size=4))
        canvas[y - up : y, x - left : x] = first[-up:, -left:]
        canvas[y - up : y, x : x + right] = second[-up:, :right]
        canvas[y : y + down, x - left : x] = third[:down, -left:]
        canvas[y : y + down, x : x + right] = fourth[:down, :right]
        scale = draw.uniform(0.5, 1.5)
        matrix = np.array([[scale, 0, width * (0.5 - scale)], [0, scale, height * (0.5 - scale)]])
        return cv2.warpAffine(canvas, matrix, (width, height), borderValue=(114,) * channels)

    def run(x: Tensor) -> list[np.ndarray]:
        images = x.permute(0, 2, 3, 1).numpy()
        return [one(images) for _ in images]

    return run


def _with_albumentations(like: Tensor) -> Callable[[Tensor], list[np.ndarray]]:
    cv2.setNumThreads(torch.get_num_threads())
    size = tuple(like.shape[2:])
    transform = albumentations.Mosaic(target_size=size, cell_shape=size, p=1.0)

    def run(x: Tensor) -> list[np.ndarray]:
        samples = [{"image": image} for image in x.permute(0, 2, 3, 1).numpy()] * 2
        return [
            transform(**samples[row], mosaic_metadata=samples[row + 1 : row + 4])["image"]
            for row in range(len(x))
        ]

    return run


def _with_kornia(like: Tensor) -> Callable[[Tensor], Tensor]:
    """Its floats are made beforehand."""
    transform, floats = kornia.RandomMosaic(p=1.0), like.float().contiguous()
    return lambda _: transform(floats)
