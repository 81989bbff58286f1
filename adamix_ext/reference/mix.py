import torch
from torch import Tensor

from adamix_ext.layout import accumulation_type, in_layout_of, is_channels_last, rounded
from adamix_ext.reference import checks
from adamix_ext.tracing import can_read_values, is_transformed


def mix(x: Tensor, index: Tensor, weights: Tensor, *, out: Tensor | None = None) -> Tensor:
    if isinstance(weights, Tensor) and weights.dim() > 2:
        return written_into(out, _by_masks(x, index, weights))
    expect_mix(x, index, weights)
    if is_transformed(x, weights, out):
        return written_into(out, weighted_sum(x, index, weights))
    return written_into(out, blend(x, index, weights, inplace=is_in_place(x, index, out)))


def expect_mix(x: Tensor, index: Tensor, weights: Tensor) -> None:
    checks.expect_dtype("x", x, checks.DATA)
    checks.expect_axes("x", x, "N", "...")
    expect_plan("x", x, index, weights)
    checks.expect_no_uint8_gradient(x, "weights", weights)


def expect_plan(name: str, x: Tensor, index: Tensor, weights: Tensor) -> None:
    """For mixing the rows of `x`."""
    expect_index(name, x, index)
    checks.expect_dtype("weights", weights, checks.FLOATING)
    checks.expect_shape("weights", weights, index.shape)
    checks.expect_one_device({name: x, "weights": weights}.items())


def expect_masks(x: Tensor, index: Tensor, masks: Tensor) -> None:
    checks.expect_axes("index", index, "B", "k")
    if (masks.dim(), masks.shape[:2]) != (x.dim() + 1, index.shape) or not all(
        cells == side or (cells > 0 and side % cells == 0)
        for cells, side in zip(masks.shape[2:], x.shape[1:], strict=True)
    ):
        checks.fail(
            f"weights must have shape {tuple(index.shape)}, or after those a length that divides "
            f"each further axis of x, got {tuple(masks.shape)} for x of shape {tuple(x.shape)}"
        )


def expect_index(name: str, x: Tensor, index: Tensor) -> None:
    checks.expect_dtype("index", index, checks.INTEGER)
    checks.expect_axes("index", index, "B", "k")
    shape = tuple(index.shape)
    if shape[1] < 1:
        checks.fail(f"index must have at least one column, got shape {shape}")
    checks.expect_one_device({name: x, "index": index}.items())
    if shape[0] and not x.size(0):
        checks.fail(f"index must be empty where there are no source rows, got shape {shape}")
    checks.expect_indices("index", index, x.size(0), "the source rows")


def written_into(out: Tensor | None, result: Tensor) -> Tensor:
    if out is None or out is result:
        return result
    checks.expect_out(out, result)
    return out.copy_(result)


def is_in_place(x: Tensor, index: Tensor, out: Tensor | None) -> bool:
    if out is not x or x.size(0) != index.size(0):
        return False
    checks.expect_out(x, x)
    return True


def sources(x: Tensor, index: Tensor) -> Tensor:
    """x[index]: (B, k, ...)."""
    return x.index_select(0, index.flatten()).unflatten(0, index.shape)


def weighted_sum(x: Tensor, index: Tensor, weights: Tensor) -> Tensor:
    """The definition, for autograd and the compiler. It rounds as `blend` does."""
    dtype, total = accumulation_type(x.dtype), None
    factors = weights.to(dtype).reshape(*weights.shape, *[1] * (x.dim() + 1 - weights.dim()))
    for j in reversed(range(index.size(1))):
        source, factor = x.index_select(0, index[:, j]).to(dtype), factors[:, j]
        # Only where it matters, so that the gradient of a weight of 0 stays what it is.
        source = source.masked_fill((factor == 0) & ~source.isfinite(), 0)
        total = source * factor if total is None else total.addcmul(source, factor)
    assert total is not None
    return in_layout_of(rounded(total, x.dtype), x)


def blend(x: Tensor, index: Tensor, weights: Tensor, inplace: bool = False) -> Tensor:
    """`weighted_sum` in the fewest passes, for a call that is only run."""
    index, weights = _without_zero_weights(index, weights.to(accumulation_type(x.dtype)))
    columns = index.unbind(1)
    factors = weights.reshape(*index.shape, *[1] * (x.dim() - 1)).unbind(1)
    total = gather(x, columns[-1]).to(weights.dtype).mul_(factors[-1])
    for j in reversed(range(len(columns) - 1)):
        source = x if j == 0 and is_each_row(x, columns[0]) else gather(x, columns[j])
        if j == 0 and inplace and x.dtype == total.dtype:
            return torch.addcmul(total, source, factors[0], out=x)
        total.addcmul_(source, factors[j])
    result = rounded(total, x.dtype)
    return x.copy_(result) if inplace else result


def gather(x: Tensor, rows: Tensor) -> Tensor:
    """x[rows], in the layout of `x`."""
    if is_channels_last(x):
        return x.movedim(1, -1).index_select(0, rows).movedim(-1, 1)
    return x.index_select(0, rows)


def is_each_row(x: Tensor, rows: Tensor) -> bool:
    """Whether x[rows] is known to be `x`."""
    return can_read_values(rows) and rows.tolist() == list(range(min(len(x), len(rows) + 1)))


def _by_masks(x: Tensor, index: Tensor, masks: Tensor) -> Tensor:
    checks.expect_dtype("x", x, checks.DATA)
    checks.expect_axes("x", x, "N", "...")
    expect_index("x", x, index)
    if masks.dtype != torch.bool:
        checks.expect_dtype("weights", masks, checks.FLOATING)
    expect_masks(x, index, masks)
    checks.expect_one_device({"x": x, "weights": masks}.items())
    checks.expect_no_uint8_gradient(x, "weights", masks)
    # An axis of several cells becomes two, so that its weights broadcast.
    split, shape = x, x.shape
    for axis in reversed(range(1, x.dim())):
        if masks.size(axis + 1) not in (1, shape[axis]):
            cells = masks.size(axis + 1)
            split = split.unflatten(axis, (cells, shape[axis] // cells))
            masks = masks.unsqueeze(axis + 2)
    return in_layout_of(weighted_sum(split, index, masks).reshape(index.size(0), *shape[1:]), x)


def _without_zero_weights(index: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """0 × NaN is NaN. So such a term becomes a negligible share of its row's heaviest source."""
    if can_read_values(weights) and weights.all():
        return index, weights
    used, heaviest = weights != 0, weights.abs().argmax(1, keepdim=True)
    negligible = weights.gather(1, heaviest) * torch.finfo(weights.dtype).eps ** 2
    return index.where(used, index.gather(1, heaviest)), weights.where(used, negligible)
