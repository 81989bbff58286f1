"""Decides what each value of a batch is, from its type, dtype, shape and key."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from adamix_ext.nn import nested, tv_types
from adamix_ext.nn.checks import expect_rows
from adamix_ext.nn.detection_targets import is_targets
from adamix_ext.nn.roles import (
    Role,
    Roles,
    Where,
    expect_no_coordinates,
    input_role,
    is_map_of,
    refusal,
    target_role,
)

Classes = int | Sequence[Any] | Mapping[Any, Any] | None
# What is done to the batch: a mix that may blend; one that only cuts; a mix further into a model,
# which token ids may enter as they are; noisy copies; shifts and flips alone; or nothing to any
# value but the main input.
Use = Literal["blend", "cut", "features", "noise", "move", "leave"]
# Where a `num_classes` that nothing uses shows that class ids were taken for numbers.
Suspects = Literal["none", "targets", "all"]


class Field(NamedTuple):
    """What one value of a batch is."""

    where: Where
    role: Role | Literal["objects"]  # the last for detection targets
    given: bool  # whether the user named the role
    classes: int | None = None
    kept_keys: tuple[Any, ...] = ()  # in detection targets


class Schema(NamedTuple):
    fields: list[Field]
    main_input: int  # its number


class _Found(NamedTuple):
    value: Any
    where: Where
    role: Role | None
    is_target: bool


def decide(
    x: Any,
    y: Any,
    roles: Roles,
    num_classes: Classes,
    use: Use,
    has_targets: bool,
    suspects: Suspects,
) -> tuple[Schema, list[Any]]:
    """The schema, and the values, of which those that are data have become tensors."""
    found = _find_in_x(x, roles, alone=has_targets and y is None)
    if y is not None:
        found += _find(y, Where("y"), roles.get("y"), roles, False)
    number = _main_input(found)
    main_input = found[number].value
    if use == "leave":
        fields = [Field(item.where, "keep", False) for item in found]
        return Schema(fields, number), [item.value for item in found]
    values = [
        item.value
        if item.role == "keep" or isinstance(item.value, Tensor) or is_targets(item.value)
        else _as_tensor(item, main_input)
        for item in found
    ]
    fields = [
        _field(_Found(value, *item[1:]), main_input, roles, num_classes, use)
        for item, value in zip(found, values, strict=True)
    ]
    if num_classes is not None and suspects != "none":
        _expect_classes_in_use(fields, values, main_input, num_classes, suspects)
    return Schema(fields, number), values


def main_input_of(x: Any, roles: Roles) -> Tensor:
    if type(x) is Tensor and x.dim():
        return x
    found = _find_in_x(x, roles, alone=True)
    return tv_types.plain(found[_main_input(found)].value)


def _field(item: _Found, main_input: Tensor, roles: Roles, num_classes: Classes, use: Use) -> Field:
    value, where, role, is_target = item
    given = role is not None
    if role != "keep" and is_targets(value):
        if main_input.dim() < 3 or len(value) != main_input.size(0):
            raise ValueError(
                f"adamix: {len(value)} detection targets need images of shape ({len(value)}, C, H, "
                f"W), got {tuple(main_input.shape)}"
            )
        kept_keys = tuple(key for key, role in roles.items() if role == "keep")
        return Field(where, "objects", given, None, kept_keys)
    if role == "keep" or not isinstance(value, Tensor):
        return Field(where, "keep", given)
    expect_no_coordinates(value, where, main_input, given, is_target and use == "noise")
    expect_rows(value, main_input.size(0), where)
    classes = None
    if role in ("classes", "values", "multilabel") or (is_target and not given):
        classes = _classes_at(where, num_classes)
    kind = tv_types.kind_of(value)
    if role is None and kind == "Mask":
        role = _mask_role(where, classes, use)
    elif role is None and use == "move" and kind is None and (is_target or not _is_data(value)):
        role = "values" if value.is_floating_point() else "dominant"
    elif role is None and is_target and use == "noise":
        role = "values"
    elif role is None and is_target and kind is None:
        role = target_role(value, where, classes, main_input)
    elif role is None and kind is None:
        role = input_role(value, where, main_input, use == "noise", use == "features")
    elif role in (None, "input"):
        if not _is_data(value):
            raise ValueError(f"adamix: {where} must be floating or uint8, got {value.dtype}")
        role = "input"
    assert role is not None
    if role == "classes" and classes is None and not isinstance(num_classes, int | None):
        raise ValueError(f"adamix: num_classes must have an entry for {where}, got {num_classes}")
    return Field(where, role, given, classes)


def _is_data(value: Tensor) -> bool:
    return value.is_floating_point() or value.dtype == torch.uint8


def _mask_role(where: Where, classes: int | None, use: Use) -> Role:
    if classes is not None:
        return "classes"
    if use in ("cut", "noise", "move"):
        return "dominant"
    raise refusal(
        where,
        "is a Mask, whose ids can't be blended",
        classes="soft labels, with num_classes",
        dominant="the ids of the heavier source",
    )


def _expect_classes_in_use(
    fields: list[Field],
    values: list[Any],
    main_input: Tensor,
    num_classes: Classes,
    suspects: Suspects,
) -> None:
    def uses_classes(field: Field, value: Any) -> bool:
        if field.role not in ("values", "multilabel"):
            return field.role == "classes"
        is_label_map = value.dim() > 2 and is_map_of(value, main_input)
        return value.dim() > 1 and value.size(1) == field.classes and not is_label_map

    pairs, shared = list(zip(fields, values, strict=True)), isinstance(num_classes, int)
    if shared and any(uses_classes(*pair) for pair in pairs):
        return
    # Labels under a key that doesn't tell, in a batch that has no others, pass for a smaller input.
    suspects_inputs = shared and suspects == "all" and not any(field.classes for field in fields)
    for field, value in pairs:
        if field.given or uses_classes(field, value):
            continue
        is_small_input = field.role == "input" and value.dim() < main_input.dim()
        is_plain_target = field.role == "values" and field.classes is not None
        if is_plain_target or (suspects_inputs and is_small_input):
            raise refusal(
                field.where,
                f"would be mixed as plain numbers, and no target uses num_classes={num_classes}. "
                "Leave that out for real values",
                classes="class ids",
                values="real values",
            )


def _as_tensor(item: _Found, main_input: Tensor) -> Any:
    """Arrays, and targets in lists, become tensors. What isn't data on the samples stays."""
    value, where, role, is_target = item
    is_array = isinstance(value, np.ndarray) and value.ndim > 0
    sized = is_array or isinstance(value, tuple | list)
    by_sample = sized and len(value) == main_input.size(0)
    required = role is not None or (where.argument == "y" and not where.keys)
    if value is None or not (required or is_target or is_array):
        return value
    if not (required or by_sample) and (sized or isinstance(value, str | int | float)):
        return value
    try:
        # A copy, as PyTorch takes no view with negative strides.
        tensor = torch.as_tensor(value.copy() if is_array else value)
        return tensor.to(main_input.device, non_blocking=True)
    except (TypeError, ValueError, RuntimeError):
        if not (required or is_target):
            return value
    raise refusal(
        where,
        f"must be a tensor, or numbers that make one, got a {type(value).__name__} of others",
        keep="what should stay as it is",
    )


def _classes_at(where: Where, classes: Any) -> int | None:
    for key in where.path:
        if isinstance(classes, Mapping):
            classes = classes.get(key)
        elif isinstance(classes, tuple | list):
            classes = classes[key] if isinstance(key, int) and key < len(classes) else None
    return None if isinstance(classes, Mapping | tuple | list) else classes


def _find_in_x(x: Any, roles: Roles, alone: bool) -> list[_Found]:
    # A lone dict's own key "x" must not be taken for the whole of it.
    role = None if alone and isinstance(x, Mapping) else roles.get("x")
    return _find(x, Where("x"), role, roles, infer_targets_from_keys=alone)


def _find(
    node: Any, where: Where, role: Any, roles: Roles, infer_targets_from_keys: bool
) -> list[_Found]:
    """The leaves of `node`, each with the innermost role that was given on its path."""
    is_leaf = not nested.is_branch(node)
    if isinstance(role, tuple) and (is_leaf or isinstance(node, Mapping) or len(node) != len(role)):
        raise ValueError(f"adamix: the roles {role} need as many tensors, in a tuple, as {where}")
    if is_leaf:
        is_target = where.argument == "y" or (infer_targets_from_keys and where.has_target_key())
        return [_Found(node, where, role, is_target)]
    found = []
    for step, child in nested.children(node):
        inner = role[step] if isinstance(role, tuple) else role
        key = node._fields[step] if hasattr(node, "_fields") else step
        if isinstance(key, str) or isinstance(node, Mapping):
            inner = roles.get(key, inner)
        keys = (*where.keys, key) if isinstance(key, str) else where.keys
        place = Where(where.argument, (*where.path, step), keys)
        found += _find(child, place, inner, roles, infer_targets_from_keys)
    return found


def _main_input(found: list[_Found]) -> int:
    """The first input of the highest rank: it sets the batch size, the device and the boxes."""
    main, best = None, (0, 0)
    for number, (value, where, role, is_target) in enumerate(found):
        if not isinstance(value, Tensor) or where.argument == "y":
            continue
        is_data = _is_data(value) and tv_types.kind_of(value) in (None, "Image", "Video")
        is_input = role == "input" or (role is None and not is_target and is_data)
        rank = (2 if is_input else int(role is not None or not is_target), value.dim())
        if rank[0] and rank > best:
            main, best = number, rank
    if main is None:
        raise TypeError("adamix: x must be or hold input tensors, got none")
    if found[main].value.dim() == 0:
        raise ValueError("adamix: x must have shape (B, ...), got ()")
    return main
