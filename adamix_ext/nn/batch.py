"""The arguments of a module's call, with a role for each of their values."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from adamix_ext.nn import nested
from adamix_ext.nn.checks import expect_rows
from adamix_ext.nn.roles import Role, Roles, Where, input_role, is_map_of, refusal, target_role

Classes = int | Sequence[Any] | Mapping[Any, Any] | None


class Leaf(NamedTuple):
    value: Any
    where: Where
    role: Role
    given: bool  # whether the user named the role
    classes: int | None = None


class _Found(NamedTuple):
    value: Any
    where: Where
    role: Role | None
    is_target: bool


class Batch:
    """`x` and `y`, or one dict that holds its targets under telling keys.

    Args:
        noisy: whether the batch is to get noisy copies, under which all targets are repeated alike.
        tokens: whether integer inputs may stay unmixed, as the model mixes further in.
        has_targets: whether a lone `x` may hold targets.
    """

    def __init__(
        self,
        x: Any,
        y: Any,
        roles: Roles,
        num_classes: Classes = None,
        *,
        noisy: bool = False,
        tokens: bool = False,
        has_targets: bool = True,
    ) -> None:
        self.parts = x if y is None else (x, y)
        self.num_classes, self.noisy = num_classes, noisy
        found = _find_in_x(x, roles, alone=has_targets and y is None)
        self.input_count = len(found)
        if y is not None:
            found += _find(y, Where("y"), roles.get("y"), roles, False)
        self.lead = _lead(found)
        self.rows = self.lead.size(0)
        self.tokens = tokens and not self.lead.is_floating_point()
        self.leaves = [self._decide(item) for item in found]

    def map(self, visit: Callable[[Leaf], Any]) -> Any:
        """(x, y), or without `y` x alone, with visit(leaf) in place of each leaf."""
        results = iter([visit(leaf) for leaf in self.leaves])
        if self.input_count == len(self.leaves):
            return nested.map_leaves(self.parts, lambda _: next(results))
        return tuple(nested.map_leaves(part, lambda _: next(results)) for part in self.parts)

    def repeat(self, leaf: Leaf, times: int) -> Any:
        """The leaf, `times` over. What has no entry for each sample stays as it is."""
        value = leaf.value
        if isinstance(value, Tensor) and value.dim() > 0 and value.size(0) == self.rows:
            return torch.cat([value] * times) if times else value[:0]
        if leaf.given and isinstance(value, np.ndarray) and value.shape[:1] == (self.rows,):
            return value[np.tile(np.arange(self.rows), times)]
        if leaf.given and isinstance(value, tuple | list) and len(value) == self.rows:
            return value * times
        return value

    def expect_classes_in_use(self, without_targets: bool) -> None:
        """A `num_classes` that no target uses shows that class ids were taken for numbers.

        Args:
            without_targets: whether to suspect a smaller input, where the batch has no targets.
        """
        if self.num_classes is None:
            return
        shared = isinstance(self.num_classes, int)
        if shared and any(self._uses_classes(leaf) for leaf in self.leaves):
            return
        for leaf in self.leaves:
            if leaf.given or self._uses_classes(leaf):
                continue
            if leaf.role == "values":
                suspect = leaf.classes is not None
            else:  # labels under a key that doesn't tell, in a batch that has no others
                suspect = shared and leaf.role == "input" and leaf.value.dim() < self.lead.dim()
                suspect = (
                    suspect and without_targets and not any(other.classes for other in self.leaves)
                )
            if suspect:
                raise refusal(
                    leaf.where,
                    f"would be mixed as plain numbers, and no target uses num_classes="
                    f"{self.num_classes}. Leave that out for real values",
                    classes="class ids",
                    values="real values",
                )

    def _uses_classes(self, leaf: Leaf) -> bool:
        if leaf.role not in ("values", "multilabel"):
            return leaf.role == "classes"
        tensor = leaf.value
        is_label_map = tensor.dim() > 2 and is_map_of(tensor, self.lead)
        return tensor.dim() > 1 and tensor.size(1) == leaf.classes and not is_label_map

    def _decide(self, item: _Found) -> Leaf:
        value, where, role, is_target = item
        given = role is not None
        if role != "keep" and not isinstance(value, Tensor):
            value = self._as_tensor(item)
        if role == "keep" or not isinstance(value, Tensor):
            return Leaf(value, where, "keep", given)
        expect_rows(value, self.rows, where)
        classes = None
        if role in ("classes", "values", "multilabel") or (is_target and not given):
            classes = self._classes_at(where)
        if role is None and is_target:
            role = "values" if self.noisy else target_role(value, where, classes, self.lead)
        elif role is None:
            role = input_role(value, where, self.lead, self.noisy, self.tokens)
        elif role == "input" and not (value.is_floating_point() or value.dtype == torch.uint8):
            raise ValueError(f"adamix: {where} must be floating or uint8, got {value.dtype}")
        if role == "classes" and classes is None and not isinstance(self.num_classes, int | None):
            raise ValueError(
                f"adamix: num_classes must have an entry for {where}, got {self.num_classes}"
            )
        return Leaf(value, where, role, given, classes)

    def _as_tensor(self, item: _Found) -> Any:
        """Arrays, and targets in lists, become tensors. What isn't data on the samples stays."""
        value, where, role, is_target = item
        is_array = isinstance(value, np.ndarray) and value.ndim > 0
        sized = is_array or isinstance(value, tuple | list)
        by_sample = sized and len(value) == self.rows
        required = role is not None or (where.argument == "y" and not where.keys)
        if value is None or not (required or is_target or is_array):
            return value
        if not (required or by_sample) and (sized or isinstance(value, str | int | float)):
            return value
        try:
            # A copy, as PyTorch takes no view with negative strides.
            return torch.as_tensor(value.copy() if is_array else value).to(
                self.lead.device, non_blocking=True
            )
        except (TypeError, ValueError, RuntimeError):
            if not (required or is_target):
                return value
        raise refusal(
            where,
            f"must be a tensor, or numbers that make one, got a {type(value).__name__} of others",
            keep="what should stay as it is",
        )

    def _classes_at(self, where: Where) -> int | None:
        classes: Any = self.num_classes
        for key in where.path:
            if isinstance(classes, Mapping):
                classes = classes.get(key)
            elif isinstance(classes, tuple | list):
                classes = classes[key] if isinstance(key, int) and key < len(classes) else None
        return None if isinstance(classes, Mapping | tuple | list) else classes


def lead_of(x: Any, roles: Roles) -> Tensor:
    return _lead(_find_in_x(x, roles, alone=True))


def _find_in_x(x: Any, roles: Roles, alone: bool) -> list[_Found]:
    # A lone dict's own key "x" must not be taken for the whole of it.
    role = None if alone and isinstance(x, Mapping) else roles.get("x")
    return _find(x, Where("x"), role, roles, keys_tell=alone)


def _find(node: Any, where: Where, role: Any, roles: Roles, keys_tell: bool) -> list[_Found]:
    """The leaves of `node`, each with the innermost role that was given on its path."""
    is_leaf = isinstance(node, Tensor) or not nested.is_branch(node)
    if isinstance(role, tuple) and (is_leaf or isinstance(node, Mapping) or len(node) != len(role)):
        raise ValueError(f"adamix: the roles {role} need as many tensors, in a tuple, as {where}")
    if is_leaf:
        is_target = where.argument == "y" or (keys_tell and where.has_target_key())
        return [_Found(node, where, role, is_target)]
    found = []
    for step, child in nested.children(node):
        inner = role[step] if isinstance(role, tuple) else role
        key = node._fields[step] if hasattr(node, "_fields") else step
        if isinstance(key, str) or isinstance(node, Mapping):
            inner = roles.get(key, inner)
        keys = (*where.keys, key) if isinstance(key, str) else where.keys
        found += _find(
            child, Where(where.argument, (*where.path, step), keys), inner, roles, keys_tell
        )
    return found


def _lead(found: list[_Found]) -> Tensor:
    """The first input of the highest rank: it sets the batch size, the device and the boxes."""
    lead, best = None, (0, 0)
    for value, where, role, is_target in found:
        if not isinstance(value, Tensor) or where.argument == "y":
            continue
        is_data = value.is_floating_point() or value.dtype == torch.uint8
        is_input = role == "input" or (role is None and not is_target and is_data)
        rank = (2 if is_input else int(role is not None or not is_target), value.dim())
        if rank[0] and rank > best:
            lead, best = value, rank
    if lead is None:
        raise TypeError("adamix: x must be or hold input tensors, got none")
    if lead.dim() == 0:
        raise ValueError("adamix: x must have shape (B, ...), got ()")
    return lead
