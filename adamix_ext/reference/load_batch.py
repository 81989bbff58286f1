import torch
import torch.nn.functional as F
from torch import Tensor

from adamix_ext.keys import new_key
from adamix_ext.reference import checks, philox


def load_batch(
    images: Tensor,
    rows: Tensor,
    mean: Tensor,
    std: Tensor,
    key: Tensor | None = None,
    pad: int = 0,
    flip: bool = False,
    dtype: torch.dtype | None = None,
) -> Tensor:
    dtype, key = dtype or torch.float32, key if pad or flip else None
    _check(images, rows, mean, std, key, pad, dtype)
    return augmented(images, rows, mean, std, key, pad, flip).to(dtype)


def augmented(
    images: Tensor,
    rows: Tensor,
    mean: Tensor,
    std: Tensor,
    key: Tensor | None,
    pad: int,
    flip: bool,
) -> Tensor:
    """For images of any dtype."""
    batch = images.index_select(0, rows)
    if pad or flip:
        key = new_key(images.device) if key is None else key
        top, left, coin, _ = (word[:, None] for word in philox.draw(key, philox.CROP, rows.long()))
        y, x = (torch.arange(size, device=images.device) for size in images.shape[1:3])
        y = y + (top * (2 * pad + 1) >> 32)
        x = torch.where((coin >> 31 == 1) & flip, x.flip(0), x) + (left * (2 * pad + 1) >> 32)
        each = torch.arange(rows.size(0), device=images.device)[:, None, None]
        batch = F.pad(batch, (0, 0, pad, pad, pad, pad))[each, y[:, :, None], x[:, None, :]]
    return ((batch - mean.float()) / std.float()).permute(0, 3, 1, 2)


def _check(
    images: Tensor,
    rows: Tensor,
    mean: Tensor,
    std: Tensor,
    key: Tensor | None,
    pad: int,
    dtype: torch.dtype,
) -> None:
    checks.expect_dtype("images", images, [torch.uint8])
    checks.expect_axes("images", images, "N", "H", "W", "C")
    checks.expect_indices("rows", rows, images.size(0), "the images")
    checks.expect_axes("rows", rows, "B")
    if dtype not in (torch.float32, torch.float16, torch.bfloat16):
        checks.fail(f"dtype must be float32, float16 or bfloat16, got {dtype}")
    checks.expect_between("pad", pad, 0, 2**20, "[0, 2^20]")
    for name, values in ("mean", mean), ("std", std):
        checks.expect_dtype(name, values, checks.FLOATING)
        checks.expect_shape(name, values, images.shape[3:])
    checks.expect_key(key)
    checks.expect_one_device(
        {"images": images, "rows": rows, "mean": mean, "std": std, "key": key}.items()
    )
