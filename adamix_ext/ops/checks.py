"""The refusals of csrc/host, with its words, for the calls that the reference serves."""

from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from adamix_ext.layout import may_overlap_itself
from adamix_ext.private_torch import assert_async, functorch_is_active

FLOATING = torch.float32, torch.float64, torch.float16, torch.bfloat16
DATA = *FLOATING, torch.uint8
INTEGER = torch.int32, torch.int64


def fail(message: str) -> NoReturn:
    raise ValueError(f"adamix: {message}")


def expect_one_device(arguments: Iterable[tuple[str, Any]], lead: str | None = None) -> None:
    devices = {name: x.device for name, x in arguments if isinstance(x, Tensor)}
    lead = lead or next(iter(devices))
    for name, device in devices.items():
        if device != devices[lead]:
            fail(f"{name} must be on {devices[lead]}, as {lead} is, got {device}")


def expect_dtype(name: str, x: object, dtypes: Sequence[torch.dtype]) -> None:
    if not isinstance(x, Tensor):
        fail(f"{name} must be a tensor, got {type(x).__name__}")
    if x.dtype not in dtypes:
        *others, last, got = (str(dtype).removeprefix("torch.") for dtype in (*dtypes, x.dtype))
        fail(f"{name} must be {', '.join(others)}{' or ' * bool(others)}{last}, got {got}")


def expect_shape(name: str, x: Tensor, shape: Sequence[int]) -> None:
    if tuple(x.shape) != tuple(shape):
        fail(f"{name} must have shape {tuple(shape)}, got {tuple(x.shape)}")


def expect_axes(name: str, x: Tensor, *axes: str) -> None:
    """An axis "..." stands for any number of them."""
    if not (x.dim() >= len(axes) - 1 if "..." in axes else x.dim() == len(axes)):
        meaning = ", ".join(axes) + "," * (len(axes) == 1)
        fail(f"{name} must have shape ({meaning}), got {tuple(x.shape)}")


def expect_between(name: str, value: float, low: float, high: float, bounds: str = "") -> None:
    if not low <= value <= high:
        fail(f"{name} must lie in {bounds or [low, high]}, got {value}")


def expect_all(condition: Tensor, rule: str) -> None:
    """An error on the CPU, and elsewhere a device assert, which doesn't wait."""
    try:
        assert_async(condition.all(), f"adamix: {rule}")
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


def expect_indices(name: str, values: Tensor, end: int, meaning: str) -> None:
    expect_dtype(name, values, INTEGER)
    valid = (values >= 0) & (values.long() < end)
    expect_values(values, valid, f"{name} must lie in [0, {end}), {meaning}")


def expect_key(key: Tensor) -> None:
    expect_dtype("key", key, [torch.int64])
    if key.numel() != 1:
        fail(f"key must have one element, got shape {tuple(key.shape)}")


def expect_plan(
    name: str, x: Tensor, index: Tensor, weights: Tensor, boxes: Tensor | None = None
) -> None:
    """For mixing the rows of `x`."""
    expect_axes(name, x, "N", "...")
    expect_dtype("index", index, INTEGER)
    expect_axes("index", index, "B", "k")
    rows, fold = index.shape
    if fold < 1:
        fail(f"index must have at least one column, got shape {tuple(index.shape)}")
    expect_dtype("weights", weights, FLOATING)
    expect_shape("weights", weights, index.shape)
    expect_one_device({name: x, "index": index, "weights": weights, "boxes": boxes}.items())
    if rows and not x.size(0):
        fail(f"index must be empty where there are no source rows, got shape {tuple(index.shape)}")
    expect_indices("index", index, x.size(0), "the source rows")
    if boxes is None:
        return
    expect_dtype("boxes", boxes, INTEGER)
    if boxes.dim() != 2 or boxes.size(0) != rows or boxes.size(1) not in (2, 4, 6):
        fail(
            f"boxes must have shape ({rows}, 4), or 2 or 6 columns to cut one or three axes, "
            f"got {tuple(boxes.shape)}"
        )
    cut = ("T",), ("H", "W"), ("D", "H", "W")
    expect_axes(name, x, "N", "...", *cut[int(boxes.size(1)) // 2 - 1])
    if fold != 2:
        fail(f"index must have 2 columns for CutMix, got {fold}")


def expect_targets(
    labels: Tensor,
    index: Tensor,
    weights: Tensor,
    boxes: Tensor | None,
    classes: int,
    smoothing: float,
    ignore_index: int,
) -> None:
    expect_dtype("labels", labels, INTEGER)
    if classes < 1:
        fail(f"num_classes must be at least 1, got {classes}")
    expect_between("num_classes", classes, 1, 2**31 - 1, "[1, 2^31)")
    expect_between("smoothing", smoothing, 0, 1)
    expect_plan("labels", labels, index, weights, boxes)
    used = labels.index_select(0, index.flatten()).long()
    expect_values(
        used,
        (used >= 0) & (used < classes) | (used == ignore_index),
        f"labels must lie in [0, {classes}) for {classes} classes, or be ignore_index "
        f"({ignore_index})",
    )


def expect_logits(logits: Tensor) -> None:
    expect_dtype("logits", logits, FLOATING)
    if logits.dim() < 2 or logits.size(1) < 1:
        shape = tuple(logits.shape)
        fail(f"logits must have shape (B, C, ...) with at least one class, got {shape}")


def expect_out(out: Tensor, result: Tensor) -> None:
    expect_dtype("out", out, [result.dtype])
    expect_shape("out", out, result.shape)
    expect_one_device({"x": result, "out": out}.items())
    if may_overlap_itself(out):
        fail(
            "out must not be an expanded view, or one whose elements share memory, "
            f"got strides {out.stride()} for shape {tuple(out.shape)}"
        )
