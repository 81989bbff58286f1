"""What each role means under a mix."""

from typing import Any

from torch import Tensor

from adamix_ext.nn import checks
from adamix_ext.nn.batch import Leaf
from adamix_ext.nn.plan import Plan
from adamix_ext.nn.roles import described, is_map_of, refusal


def mix_leaf(
    leaf: Leaf, plan: Plan, lead: Tensor | None, smoothing: float = 0.0, ignore_index: int = -100
) -> Any:
    """`lead` is the input that the plan was drawn for."""
    if leaf.role == "keep":
        return leaf.value
    plan = plan.to(leaf.value.device)
    if leaf.role == "input":
        return plan.apply(leaf.value)
    if leaf.role == "union":
        return plan.union(leaf.value)
    if leaf.role == "dominant":
        return plan.dominant(leaf.value)
    if leaf.role != "classes":
        return _mix_numbers(leaf, plan, smoothing)
    if leaf.classes is None:
        raise refusal(
            leaf.where,
            f"is {described(leaf.value)}: class indices, which need num_classes",
            values="numbers",
            multilabel="tags of 0 and 1",
        )
    return plan.soft_labels(class_ids(leaf, lead), leaf.classes, smoothing, ignore_index)


def class_ids(leaf: Leaf, lead: Tensor | None) -> Tensor:
    """As integers, and without a single channel on axis 1."""
    ids = leaf.value
    if ids.is_floating_point():
        checks.expect_all(ids == ids.round(), f"{leaf.where} must hold whole class ids")
        ids = ids.long()
    has_channel = (
        ids.dim() > 1 and ids.size(1) == 1 and not (ids.dim() > 2 and is_map_of(ids, lead))
    )
    return ids.squeeze(1) if has_channel else ids


def _mix_numbers(leaf: Leaf, plan: Plan, smoothing: float) -> Tensor:
    numbers, where = leaf.value, leaf.where
    if not numbers.is_floating_point():
        numbers = numbers.float()
        if not leaf.given:
            checks.expect_unit_range(
                numbers,
                f"{where} has integer rows, which must be 0 or 1. For a class id at each position, "
                "give it the role 'classes', and for plain numbers 'values'",
            )
    if leaf.role == "multilabel":
        checks.expect_unit_range(numbers, f"{where} must hold tags in [0, 1]")
        mixed = _follow(leaf, numbers, plan, by_class=True)
        return mixed * (1 - smoothing) + smoothing / 2 if smoothing else mixed
    by_class = numbers.dim() > 1 and numbers.size(1) == leaf.classes
    mixed = _follow(leaf, numbers, plan, by_class)
    if not (smoothing and by_class):
        return mixed
    if leaf.classes == 1:
        raise refusal(where, "has one class, so it can't be smoothed", multilabel="a binary label")
    checks.expect_probabilities(
        numbers,
        f"{where} must hold probabilities to be smoothed over its classes. For independent tags, "
        "give it the role 'multilabel'",
    )
    return mixed * (1 - smoothing) + smoothing / numbers.size(1)


def _follow(leaf: Leaf, numbers: Tensor, plan: Plan, by_class: bool) -> Tensor:
    """Mixes targets, which follow a cut where they have positions. `by_class` is of axis 1."""
    if plan.size is None:
        return plan.apply(numbers)
    cuts, size = plan.cuts(numbers), [extent for extent in plan.size if extent > 1]
    if numbers.dim() == 2 and cuts and not leaf.given:
        raise refusal(
            leaf.where,
            f"is as long as the axis that is cut, {size[-1]}, so it may or may not follow the cut",
            values="a value for each frame",
            classes="a class id for each frame",
            multilabel="tags of the whole sample",
        )
    if numbers.dim() <= 2:
        return (Plan(plan.index, plan.weights) if leaf.role == "multilabel" else plan).apply(
            numbers
        )
    if not cuts and list(numbers.shape[1:-1]) == size:
        raise ValueError(
            f"adamix: {leaf.where} can follow a cut only along its last axes. Move the last axis "
            f"of its shape {tuple(numbers.shape)} to 1"
        )
    return (plan.for_labels(numbers[:, 0]) if by_class and not cuts else plan).apply(numbers)
