from collections.abc import Sequence

import torch
from torch import Tensor

from adamix_ext.layout import accumulation_type, in_layout_of, rounded
from adamix_ext.reference import checks
from adamix_ext.reference.checks import fail

MOST_SIDE = 2**20
IDS = torch.bool, torch.int8, torch.int16, *checks.INTEGER


def paste(
    x: Tensor,
    index: Tensor,
    windows: Tensor,
    size: Sequence[int],
    fill: float = 0.0,
    nearest: bool = False,
) -> Tensor:
    expect_paste(x, windows, size, fill, nearest)
    checks.expect_one_device({"x": x, "index": index, "windows": windows}.items())
    checks.expect_axes("index", index, "B", "k")
    if index.size(1) == 0:
        fail(f"index must have at least one column, got shape {tuple(index.shape)}")
    checks.expect_indices("index", index, x.size(0), "the source rows")
    checks.expect_shape("windows", windows, (*index.shape, 8))
    (height, width), windows = x.shape[-2:], windows.long()
    valid = (windows[..., :4] >= 0) & (windows[..., 4:].abs() <= MOST_SIDE)
    checks.expect_all(
        valid.all(2)
        & (windows[..., 0:4:2] <= height).all(2)
        & (windows[..., 1:4:2] <= width).all(2),
        "windows must have their first box in the source, and their second within 2^20 of the "
        "origin",
    )

    dtype = x.dtype if nearest else accumulation_type(x.dtype)
    out = x.new_full((index.size(0), *x.shape[1:-2], *size), fill).to(dtype)
    for j in range(index.size(1) if height and width else 0):
        image, shown = x[index[:, j]].to(dtype), []
        for axis in -1, -2:
            edges = windows[:, j, axis % 2 :: 2, None]
            image, inside = _stretched(image, axis, edges, size[axis], nearest)
            shown.append(inside)
        out = torch.where(shown[0] & shown[1], image, out)
    return in_layout_of(out if nearest else rounded(out, x.dtype), x)


def expect_paste(
    x: Tensor, windows: Tensor, size: Sequence[int], fill: float, nearest: bool
) -> None:
    if isinstance(x, Tensor) and x.dtype in IDS and not nearest:
        fail(
            f"x must be floating or uint8 to be interpolated, got {x.dtype}. Ids need nearest=True"
        )
    checks.expect_dtype("x", x, (*checks.DATA, *IDS))
    checks.expect_axes("x", x, "N", "...", "H", "W")
    checks.expect_dtype("windows", windows, checks.INTEGER)
    if len(size) != 2 or not all(0 <= side <= MOST_SIDE for side in (*size, *x.shape[-2:])):
        fail(
            f"size must be (height, width), and the sides of x and size must lie in [0, 2^20], got "
            f"{tuple(size)} and {tuple(x.shape[-2:])}"
        )
    if not x.is_floating_point():
        limits = None if x.dtype == torch.bool else torch.iinfo(x.dtype)
        least, most = (max(limits.min, -(2**53)), min(limits.max, 2**53)) if limits else (0, 1)
        if not least <= fill <= most or fill != int(fill):
            fail(f"fill must be a value of {x.dtype}, got {fill}")


def _stretched(
    image: Tensor, axis: int, edges: Tensor, length: int, nearest: bool
) -> tuple[Tensor, Tensor]:
    """`image` with `length` positions along `axis`, and which of those lie in the window."""
    source_start, source_end, start, end = edges.unbind(1)

    def along_axis(values: Tensor) -> Tensor:
        return values[:, *[None] * (image.dim() - 2)].movedim(-1, axis)

    def taken(places: Tensor) -> Tensor:
        places = (source_start + places).clamp(0, image.size(axis) - 1)
        shape = list(image.shape)
        shape[axis] = length
        # take_along_dim would tie a compiled graph to one batch size.
        return image.gather(axis, along_axis(places).expand(shape))

    at, count = torch.arange(length, device=image.device), source_end - source_start
    inside = along_axis((at >= start) & (at < end) & (count > 0))
    # The position in the source is `place` / `divisor`, in whole numbers as in the kernels.
    size = (end - start).clamp(min=1)
    place, divisor = (2 * (at - start) + 1) * count - (0 if nearest else size), 2 * size
    place = place.clamp(min=0).minimum((count - 1) * divisor)
    first, rest = place // divisor, place % divisor
    if nearest:
        return taken(first), inside
    share = along_axis(torch.where(rest > 0, rest.to(image.dtype) / divisor, 0.5))
    return taken(first) * (1 - share) + taken(first + (rest > 0)) * share, inside
