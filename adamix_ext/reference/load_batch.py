import math

import torch
import torch.nn.functional as F
from torch import Tensor

from adamix_ext.keys import new_key, random_source, with_stand_in
from adamix_ext.layout import empty_rows, to_channels_last
from adamix_ext.reference import checks, philox
from adamix_ext.reference.cutmix import cutmix
from adamix_ext.reference.mix import mix
from adamix_ext.reference.noisy_copies import keyed_normals

# As in csrc/common/load_batch.h.
_LEAST_AREA, _MOST_AREA, _LOG_ASPECT, _ATTEMPTS = 0.02, 1 / 3, math.log(1 / 0.3), 10


def load_batch(
    images: Tensor,
    rows: Tensor | None,
    mean: Tensor,
    std: Tensor,
    key: Tensor | None = None,
    pad: int = 0,
    flip: bool = False,
    dtype: torch.dtype | None = None,
    *,
    index: Tensor | None = None,
    weights: Tensor | None = None,
    boxes: Tensor | None = None,
    erase: float = 0.0,
    erase_value: float | None = None,
    noise_std: float = 0.0,
    channels_last: bool = True,
) -> Tensor:
    _expect_images(images, rows, mean, std)
    _expect_steps(pad, erase, noise_std)
    dtype = dtype or default_dtype(images)
    if dtype not in checks.FLOATING:
        checks.fail(f"dtype must be float32, float64, float16 or bfloat16, got {dtype}")
    if (index is None) != (weights is None) or (index is None and boxes is not None):
        checks.fail("index and weights must be given together, and boxes with them")
    if pad or flip or erase or noise_std:
        key = with_stand_in(new_key(images.device), None) if key is None else key
        checks.expect_key(key)
        checks.expect_one_device({"images": images, "key": key}.items())

    batch = images if rows is None else images.index_select(0, rows)
    if key is not None and (pad or flip):
        ids = torch.arange(images.size(0), device=images.device) if rows is None else rows.long()
        batch = _shifted_and_flipped(batch, ids, key, pad, flip)
    exact = torch.float64 if torch.float64 in (images.dtype, dtype) else torch.float32
    x = batch.permute(0, 3, 1, 2).to(exact)
    if index is not None and weights is not None:
        if boxes is not None:
            checks.expect_shape("boxes", boxes, (*index.shape[:1], 4))
        x = mix(x, index, weights) if boxes is None else cutmix(x, index, weights, boxes)
    x = (x - mean.to(exact)[:, None, None]).div_(std.to(exact)[:, None, None])
    if key is not None and (erase or noise_std):
        x = _erased_and_noisy(x, key, erase, erase_value, noise_std, channels_last)
    return to_channels_last(x.to(dtype)) if channels_last else x.to(dtype).contiguous()


def default_dtype(images: Tensor) -> torch.dtype:
    return images.dtype if images.is_floating_point() else torch.float32


def _shifted_and_flipped(batch: Tensor, ids: Tensor, key: Tensor, pad: int, flip: bool) -> Tensor:
    top, left, coin, _ = (word[:, None] for word in philox.draw(key, philox.CROP, ids))
    y, x = (torch.arange(size, device=batch.device) for size in batch.shape[1:3])
    y = y + (top * (2 * pad + 1) >> 32)
    x = torch.where((coin >> 31 == 1) & flip, x.flip(0), x) + (left * (2 * pad + 1) >> 32)
    each = torch.arange(ids.size(0), device=batch.device)[:, None, None]
    return F.pad(batch, (0, 0, pad, pad, pad, pad))[each, y[:, :, None], x[:, None, :]]


def _erased_and_noisy(
    x: Tensor,
    key: Tensor,
    erase: float,
    erase_value: float | None,
    noise_std: float,
    channels_last: bool,
) -> Tensor:
    normals: Tensor | float = 0.0
    if noise_std or erase_value is None:
        like = empty_rows(x, x.size(0), channels_last)
        if isinstance(source := random_source(key, x.device), Tensor):
            normals = keyed_normals(like, 1, source, 0, None)[0].to(x.dtype)
        else:
            (like.movedim(1, -1) if channels_last else like).normal_(generator=source)
            normals = like
    x = x + noise_std * normals if noise_std else x
    if not erase:
        return x
    # Noise on top of a box of noise is one draw with both variances.
    erase_std = math.hypot(1, noise_std) if erase_value is None else noise_std
    return torch.where(_erased(x, key, erase), (erase_value or 0.0) + erase_std * normals, x)


def _erased(x: Tensor, key: Tensor, erase: float) -> Tensor:
    """(B, 1, H, W): the first box of each row that fits, if the row loses one."""
    rows, _, height, width = x.shape
    ids, draws = (torch.arange(count, device=x.device) for count in (rows, 1 + _ATTEMPTS))
    words = philox.draw(key, philox.ERASE, ids[:, None], draws)
    area, aspect, top, left = (word[:, 1:] for word in words)
    share = _LEAST_AREA + (_MOST_AREA - _LEAST_AREA) * philox.uniform(area)
    side = (share * (height * width)).sqrt()
    stretch = (_LOG_ASPECT * (philox.uniform(aspect) - 0.5)).exp()
    lines, columns = (side * stretch + 0.5).long(), (side / stretch + 0.5).long()
    fits = (lines < height) & (columns < width) & (philox.uniform(words[0][:, :1]) < erase)
    first = fits.byte().argmax(1, keepdim=True)

    def covered(size: int, lengths: Tensor, word: Tensor) -> Tensor:
        length = (lengths * fits).gather(1, first)
        start = word.gather(1, first) * (size - length + 1) >> 32
        along = torch.arange(size, device=x.device)
        return (along >= start) & (along < start + length)

    return (
        covered(height, lines, top)[:, None, :, None] & covered(width, columns, left)[:, None, None]
    )


def _expect_images(images: Tensor, rows: Tensor | None, mean: Tensor, std: Tensor) -> None:
    checks.expect_dtype("images", images, checks.DATA)
    checks.expect_axes("images", images, "N", "H", "W", "C")
    if not 1 <= math.prod(images.shape[1:]) <= 2**30:
        checks.fail(f"an image must have 1 to 2^30 values, got shape {tuple(images.shape)}")
    checks.expect_one_device({"images": images, "rows": rows, "mean": mean, "std": std}.items())
    if rows is not None:
        checks.expect_indices("rows", rows, images.size(0), "the images")
        checks.expect_axes("rows", rows, "B")
    for name, values in ("mean", mean), ("std", std):
        checks.expect_dtype(name, values, checks.FLOATING)
        checks.expect_shape(name, values, images.shape[3:])


def _expect_steps(pad: int, erase: float, noise_std: float) -> None:
    checks.expect_between("pad", pad, 0, 2**20, "[0, 2^20]")
    checks.expect_between("erase", erase, 0, 1)
    if not 0 <= noise_std < math.inf:
        checks.fail(f"noise_std must be finite and at least 0, got {noise_std}")
