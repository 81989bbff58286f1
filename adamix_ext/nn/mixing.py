"""What each role means under a mix."""

from typing import Any

import torch
from torch import Tensor

from adamix_ext.nn import checks, detection, tv_types
from adamix_ext.nn.plan import Plan
from adamix_ext.nn.roles import Where, described, is_map_of, refusal, target_role
from adamix_ext.nn.schema import Field


def mix_field(
    field: Field,
    value: Any,
    plan: Plan,
    main_input: Tensor | None,
    smoothing: float = 0.0,
    ignore_index: int = -100,
    partner: Any = None,
) -> Any:
    """`main_input` is the one that the plan was drawn for."""
    role = field.role
    if role == "keep":
        return value
    if role == "objects":
        assert main_input is not None
        return detection.follow(field, value, partner, plan, main_input.shape[-2:])
    plan = plan.to(value.device)
    if role == "input":
        return plan.apply(value, partner=partner)
    if role == "classes":
        if field.classes is None:
            raise refusal(
                field.where,
                f"is {described(value)}: class indices, which need num_classes",
                values="numbers",
                multilabel="tags of 0 and 1",
            )
        partner = None if partner is None else class_ids(field, partner, main_input)
        ids = class_ids(field, value, main_input)
        return plan.soft_labels(ids, field.classes, smoothing, ignore_index, partner=partner)
    if role == "union":
        return plan.union(value, partner=partner)
    if role == "dominant":
        return plan.dominant(value, partner=partner, ignore_index=ignore_index)
    mixed = _mix_numbers(field, value, partner, plan, smoothing)
    return mixed.as_subclass(type(value)) if tv_types.kind_of(value) else mixed


def mix_targets(
    plan: Plan, y: Tensor, num_classes: int | None = None, smoothing: float = 0.0
) -> Tensor:
    """One tensor of targets, in the role that its dtype and shape leave."""
    where = Where("y")
    checks.expect_rows(y, plan.index.size(0), where)
    field = Field(where, target_role(y, where, num_classes, None), False, num_classes)
    return mix_field(field, y, plan, None, smoothing)


def class_ids(field: Field, ids: Tensor, main_input: Tensor | None) -> Tensor:
    """As integers, and without a single channel on axis 1."""
    if type(ids) is not Tensor:
        ids = tv_types.plain(ids)
    if ids.is_floating_point():
        checks.expect_all(ids == ids.round(), f"{field.where} must hold whole class ids")
        ids = ids.long()
    if ids.dim() == 1 or ids.size(1) != 1 or (ids.dim() > 2 and is_map_of(ids, main_input)):
        return ids
    return ids.squeeze(1)


def overwrite(inputs: list[tuple[Tensor, Tensor | None]], plan: Plan) -> None:
    """Mixes each input in place, with its partner; and once, even if it is a view of another."""
    if len(inputs) > 1 and (torch.compiler.is_compiling() or _share_memory([x for x, _ in inputs])):
        # The largest goes last, as it holds the others.
        inputs = sorted(inputs, key=lambda pair: pair[0].dim())
        results = [plan.to(x.device).apply(x, partner=partner) for x, partner in inputs]
        for (x, _), result in zip(inputs, results, strict=True):
            x.copy_(result)
        return
    for x, partner in inputs:
        plan.to(x.device).apply(x, inplace=True, partner=partner)


def _share_memory(tensors: list[Tensor]) -> bool:
    """Refuses those in which one row's memory may belong to another row."""

    def span(x: Tensor) -> tuple[int, int, int]:
        last = sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))
        start, width = x.data_ptr(), x.element_size()
        return start, start + (last + 1) * width, x.stride(0) * width

    spans = sorted(span(x) for x in tensors if x.numel() and x.size(0) > 1 and not x.is_meta)
    pairs = [(a, b) for i, a in enumerate(spans) for b in spans[i + 1 :] if b[0] < a[1]]
    if any(a[2] != b[2] or (b[0] - a[0] >= a[2] and (b[0] - a[0]) % a[2] == 0) for a, b in pairs):
        raise ValueError(
            "adamix: two inputs share memory, but not row by row, so they can't both be mixed in "
            "place. Clone one, or set inplace=False"
        )
    return bool(pairs)


def _as_numbers(field: Field, value: Tensor, are_probabilities: bool) -> Tensor:
    numbers, where = tv_types.plain(value), field.where
    if not numbers.is_floating_point():
        numbers = numbers.float()
        if not field.given:
            checks.expect_unit_range(
                numbers,
                f"{where} has integer rows, which must be 0 or 1. For a class id at each position, "
                "give it the role 'classes', and for plain numbers 'values'",
            )
    if field.role == "multilabel":
        checks.expect_unit_range(numbers, f"{where} must hold tags in [0, 1]")
    elif are_probabilities:
        if field.classes == 1:
            raise refusal(
                where, "has one class, so it can't be smoothed", multilabel="a binary label"
            )
        checks.expect_probabilities(
            numbers,
            f"{where} must hold probabilities to be smoothed over its classes. For independent "
            "tags, give it the role 'multilabel'",
        )
    return numbers


def _mix_numbers(
    field: Field, value: Tensor, partner: Tensor | None, plan: Plan, smoothing: float
) -> Tensor:
    are_tags = field.role == "multilabel"
    by_class = are_tags or (value.dim() > 1 and value.size(1) == field.classes)
    smoothing = smoothing if by_class else 0.0
    numbers = _as_numbers(field, value, bool(smoothing))
    partner = None if partner is None else _as_numbers(field, partner, bool(smoothing))
    mixed = _for_numbers(field, numbers, plan.for_targets(), by_class).apply(
        numbers, partner=partner
    )
    if not smoothing:
        return mixed
    return mixed * (1 - smoothing) + smoothing / (2 if are_tags else numbers.size(1))


def _for_numbers(field: Field, numbers: Tensor, plan: Plan, by_class: bool) -> Plan:
    """Targets follow a cut where they have positions. `by_class` is of axis 1."""
    if plan.size is None and plan.masks is None:
        return plan
    if numbers.dim() > 2 and plan.masks is not None:
        has_inputs_shape = numbers.shape[1:] == plan.size
        return plan.for_labels(numbers[:, 0]) if by_class and not has_inputs_shape else plan
    if numbers.dim() > 2:
        has_channels_last = plan.axes is None and numbers.shape[1:-1] == plan.size
        if by_class and not has_channels_last and numbers.shape[1:] != plan.size:
            return plan.for_labels(numbers[:, 0])
        return plan
    if not field.given and not plan.fitted_to(numbers).is_blend:
        raise refusal(
            field.where,
            f"is as long as the axis that is cut, {numbers.size(1)}, so it may or may not follow "
            "the cut",
            values="a value for each frame",
            classes="a class id for each frame",
            multilabel="tags of the whole sample",
        )
    return plan.blend() if field.role == "multilabel" else plan
