"""The refusals of csrc/host, with its words, for the calls that the reference serves."""

from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.autograd import forward_ad

from adamix_ext.layout import may_overlap_itself
from adamix_ext.private_torch import assert_async, functorch_is_active
from adamix_ext.tracing import can_read_values, needs_grad

FLOATING = torch.float32, torch.float64, torch.float16, torch.bfloat16
DATA = *FLOATING, torch.uint8
INTEGER = torch.int32, torch.int64


def fail(message: str) -> NoReturn:
    raise ValueError(f"adamix: {message}")


def expect_one_device(arguments: Iterable[tuple[str, Any]], main: str | None = None) -> None:
    """That of the argument `main`, or else of the first tensor."""
    devices = {name: x.device for name, x in arguments if isinstance(x, Tensor)}
    main = main or next(iter(devices))
    for name, device in devices.items():
        if device != devices[main]:
            fail(f"{name} must be on {devices[main]}, as {main} is, got {device}")


def expect_dtype(name: str, x: object, dtypes: Sequence[torch.dtype]) -> None:
    if not isinstance(x, Tensor):
        fail(f"{name} must be a tensor, got {type(x).__name__}")
    if x.dtype not in dtypes:
        *others, last, got = (str(dtype).removeprefix("torch.") for dtype in (*dtypes, x.dtype))
        expected = f"{', '.join(others)} or {last}" if others else last
        fail(f"{name} must be {expected}, got {got}")


def expect_shape(name: str, x: Tensor, shape: Sequence[int]) -> None:
    if tuple(x.shape) != tuple(shape):
        fail(f"{name} must have shape {tuple(shape)}, got {tuple(x.shape)}")


def expect_axes(name: str, x: Tensor, *axes: str) -> None:
    """An axis "..." stands for any number of them."""
    if not (x.dim() >= len(axes) - 1 if "..." in axes else x.dim() == len(axes)):
        meaning = f"{axes[0]}," if len(axes) == 1 else ", ".join(axes)
        fail(f"{name} must have shape ({meaning}), got {tuple(x.shape)}")


def expect_between(name: str, value: float, low: float, high: float, bounds: str = "") -> None:
    if not low <= value <= high:
        fail(f"{name} must lie in {bounds or [low, high]}, got {value}")


def expect_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        fail(f"{name} must be one of {choices}, got {value!r}")


def expect_all(condition: Tensor, rule: str) -> None:
    """An error on the CPU, and elsewhere a device assert, which doesn't wait."""
    try:
        assert_async(condition.all(), f"adamix: {rule}")
    except NotImplementedError:
        # MPS has no assert before torch 2.13, and a wait is better than a wrong result.
        if not condition.all():
            raise ValueError(f"adamix: {rule}") from None
    except RuntimeError:
        if not condition.is_cpu:
            raise
        raise ValueError(f"adamix: {rule}") from None


def expect_values(values: Tensor, valid: Tensor, rule: str) -> None:
    if functorch_is_active():  # vmap has no rule for an assert; the indexing that follows raises
        return
    try:
        expect_all(valid, rule)
    except ValueError as error:
        raise ValueError(f"{error}, got {values[~valid][0].item()}") from None


def known_to_lie_below(values: Tensor, end: int) -> bool:
    """Whether a quick look shows all `values` to lie in [0, end)."""
    if functorch_is_active() or not can_read_values(values) or not values.numel():
        return False
    least, most = values.aminmax()
    return int(least) >= 0 and int(most) < end


def expect_indices(name: str, values: Tensor, end: int, meaning: str) -> None:
    expect_dtype(name, values, INTEGER)
    if not known_to_lie_below(values, end):
        valid = (values >= 0) & (values.long() < end)
        expect_values(values, valid, f"{name} must lie in [0, {end}), {meaning}")


def expect_key(key: Tensor | None) -> None:
    if key is None:
        return
    expect_dtype("key", key, [torch.int64])
    if key.numel() != 1:
        fail(f"key must have one element, got shape {tuple(key.shape)}")


def expect_no_uint8_gradient(x: Tensor, name: str, coefficient: object) -> None:
    if x.dtype != torch.uint8 or not isinstance(coefficient, Tensor):
        return
    if needs_grad(coefficient) or forward_ad.unpack_dual(coefficient).tangent is not None:
        fail(
            f"{name} needs a gradient, which a uint8 result cannot carry. "
            f"Convert x to a floating dtype, or detach {name}"
        )


def expect_out(out: Tensor, result: Tensor) -> None:
    expect_dtype("out", out, [result.dtype])
    expect_shape("out", out, result.shape)
    expect_one_device({"x": result, "out": out}.items())
    if may_overlap_itself(out):
        fail(
            "out must not be an expanded view, or one whose elements share memory, "
            f"got strides {out.stride()} for shape {tuple(out.shape)}"
        )
