import math

import torch
from torch import Tensor

from adamix_ext.keys import random_source
from adamix_ext.layout import (
    accumulation_type,
    empty_rows,
    in_layout_of,
    is_channels_last,
    rounded,
)
from adamix_ext.reference import checks, philox


def noisy_copies(
    x: Tensor,
    copies: int,
    std: float | Tensor,
    key: Tensor | None = None,
    original: bool = True,
    first_copy: int = 0,
    row_ids: Tensor | None = None,
    *,
    mean: float = 0.0,
    clip: tuple[float, float] | None = None,
) -> Tensor:
    _expect_noise(x, std, mean, clip)
    _expect_draw(x, copies, key, first_copy, row_ids)
    dtype = accumulation_type(x.dtype)
    std = std.to(dtype) if isinstance(std, Tensor) else std
    source = random_source(key, x.device)
    if not isinstance(source, Tensor):
        return _from_generator(x, copies, std, source, original, mean, clip)
    noise = keyed_normals(x, copies, source, first_copy, row_ids).to(dtype)
    noisy = (x.to(dtype) + mean + std * noise).flatten(0, 1)
    noisy = noisy if clip is None else noisy.clamp(*clip)
    # Joined before rounding, as the CPU's autocast refuses to join the other 16-bit type.
    joined = torch.cat((x.to(dtype), noisy)) if original else noisy
    return in_layout_of(rounded(joined, x.dtype), x)


def keyed_normals(
    x: Tensor, copies: int, key: Tensor, first_copy: int, row_ids: Tensor | None
) -> Tensor:
    """(copies, *x.shape), in the memory order of `x`."""
    ids = torch.arange(x.size(0), device=x.device) if row_ids is None else row_ids.long()
    length = math.prod(x.shape[1:])
    quads = torch.arange((length + 3) // 4, device=x.device)
    copy = torch.arange(first_copy, first_copy + copies, device=x.device)[:, None, None]
    noise = philox.normals(philox.draw(key, philox.NOISE, ids[:, None], quads, copy))
    noise = noise.flatten(2)[..., :length]
    if is_channels_last(x):
        return noise.reshape(copies, *x.movedim(1, -1).shape).movedim(-1, 2)
    return noise.reshape(copies, *x.shape)


def _from_generator(
    x: Tensor,
    copies: int,
    std: float | Tensor,
    generator: torch.Generator | None,
    original: bool,
    mean: float,
    clip: tuple[float, float] | None,
) -> Tensor:
    """The noise is drawn where the copies will lie."""
    exact, rows, channels_last = x.to(accumulation_type(x.dtype)), x.size(0), is_channels_last(x)
    out = empty_rows(exact, (copies + original) * rows, channels_last)
    noisy = out[rows * original :]
    contiguous = noisy.movedim(1, -1) if channels_last else noisy  # for the vectorised normal_
    by_copy = noisy.unflatten(0, (copies, rows))
    if isinstance(std, Tensor):
        contiguous.normal_(generator=generator)
        by_copy.mul_(std).add_(exact + mean if mean else exact)
    else:
        contiguous.normal_(mean, std, generator=generator)
        by_copy.add_(exact)
    if clip is not None:
        by_copy.clamp_(*clip)
    if original:
        out[:rows] = exact
    return rounded(out, x.dtype)


def _expect_noise(
    x: Tensor, std: float | Tensor, mean: float, clip: tuple[float, float] | None
) -> None:
    checks.expect_dtype("x", x, checks.DATA)
    checks.expect_axes("x", x, "N", "...")
    if isinstance(std, Tensor):
        checks.expect_one_device({"x": x, "std": std}.items())
        checks.expect_dtype("std", std, checks.FLOATING)
        checks.expect_no_uint8_gradient(x, "std", std)
        sizes = zip(reversed(std.shape), reversed(x.shape), strict=False)
        if std.dim() > x.dim() or any(own != 1 and own != size for own, size in sizes):
            checks.fail(
                f"std must broadcast over a row of x, {tuple(x.shape[1:])}, got shape "
                f"{tuple(std.shape)}. A std for each sample has the rank of x, as "
                f"({x.size(0)}, 1, ...) has"
            )
    elif not 0 <= std < math.inf:
        checks.fail(f"std must be finite and at least 0, got {std}")
    if not math.isfinite(mean):
        checks.fail(f"mean must be finite, got {mean}")
    if clip is not None:
        expect_clip(clip)


def expect_clip(clip: tuple[float, float]) -> None:
    if len(clip) != 2 or not clip[0] <= clip[1]:
        checks.fail(f"clip must be (low, high) with low <= high, got {tuple(clip)}")


def _expect_draw(
    x: Tensor, copies: int, key: Tensor | None, first_copy: int, row_ids: Tensor | None
) -> None:
    checks.expect_one_device({"x": x, "key": key, "row_ids": row_ids}.items())
    checks.expect_between("copies", copies, 0, 2**32, "[0, 2^32]")
    checks.expect_between("first_copy", first_copy, 0, 2**32 - copies, "[0, 2^32 - copies]")
    checks.expect_key(key)
    if row_ids is not None:
        checks.expect_indices("row_ids", row_ids, 2**56, "the ids that a key covers")
        checks.expect_shape("row_ids", row_ids, x.shape[:1])
