from collections.abc import Sequence

import torch
from torch import Tensor

from adamix_ext import reference
from adamix_ext.layout import empty_scores, is_channels_last
from adamix_ext.ops import routing
from adamix_ext.reference.paste import MOST_SIDE, expect_paste
from adamix_ext.tracing import needs_grad

_NARROW_IDS = torch.bool, torch.int8, torch.int16


@routing.public_op(
    "paste(Tensor x, Tensor index, Tensor windows, SymInt[] size, float fill=0.0, "
    "bool nearest=False) -> Tensor"
)
def paste(
    x: Tensor,
    index: Tensor,
    windows: Tensor,
    size: Sequence[int],
    fill: float = 0.0,
    nearest: bool = False,
) -> Tensor:
    """Copies a box of each of k sources to a box of the output, scaled where their sizes differ.

    A later source covers an earlier one. The result is (B, ..., *size), in the layout of `x`.

    Args:
        x: (N, ..., H, W), floating or uint8; with `nearest`, also integer or boolean.
        index: (B, k) the sources of each row.
        windows: (B, k, 8) integers: top, left, bottom and right in the source, and then in the
            output. The second box may reach outside, and an empty box pastes nothing.
        size: the output's height and width.
        fill: the value wherever no source shows.
        nearest: take the nearest pixel, for ids. Otherwise it is bilinear, with no antialiasing.
    """
    if routing.needs_reference(x) or needs_grad(x):
        return reference.paste(x, index, windows, size, fill, nearest)
    expect_paste(x, windows, size, fill, nearest)
    if windows.dtype != torch.int32:
        windows = windows.clamp(-2 * MOST_SIDE, 2 * MOST_SIDE).int()
    if x.dtype not in _NARROW_IDS:
        return _forward(x, index, windows, *size, fill, nearest)
    if x.dtype == torch.int16:
        return _forward(x.int(), index, windows, *size, fill, nearest).short()
    return _forward(x.byte(), index, windows, *size, fill % 256, nearest).to(x.dtype)


def _fake_forward(
    x: Tensor, index: Tensor, windows: Tensor, height: int, width: int, fill: float, nearest: bool
) -> Tensor:
    return empty_scores(x, (index.size(0), *x.shape[1:-2], height, width), is_channels_last(x))


_forward = routing.kernel("_paste", _fake_forward)
