"""Walks over values nested in tuples, lists and dicts."""

import copy
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

import numpy as np
from torch import Tensor

from adamix_ext.nn.detection_targets import is_targets


def is_branch(node: Any) -> bool:
    """A list of numbers, strings or detection targets is one value, with an item a sample."""
    if isinstance(node, Tensor):
        return False
    if is_targets(node):
        return False
    if isinstance(node, tuple | list):
        return any(isinstance(item, Tensor | np.ndarray) or is_branch(item) for item in node)
    return isinstance(node, Mapping)


def children(node: Any) -> list[tuple[Any, Any]]:
    return list(node.items() if isinstance(node, Mapping) else enumerate(node))


def map_leaves(node: Any, visit: Callable[[Any], Any]) -> Any:
    """`node`, in containers of the same kinds, with visit(leaf) in place of each leaf."""
    if not is_branch(node):
        return visit(node)
    if isinstance(node, Mapping):
        mapped = {key: map_leaves(child, visit) for key, child in node.items()}
        if type(node) is dict or not isinstance(node, MutableMapping):
            return mapped
        same_kind = copy.copy(node)
        for key, child in mapped.items():
            same_kind[key] = child
        return same_kind
    items = [map_leaves(child, visit) for child in node]
    return type(node)(*items) if hasattr(node, "_fields") else type(node)(items)


def tensors_of(node: Any) -> list[Tensor]:
    if isinstance(node, Tensor):
        return [node]
    return [x for _, child in children(node) for x in tensors_of(child)] if is_branch(node) else []


def signature(node: Any, leaves: list[Any]) -> tuple[Any, ...]:
    """All that a role can follow from. The leaves of `node` are added to `leaves`."""
    if is_branch(node):
        return type(node), *[(key, signature(child, leaves)) for key, child in children(node)]
    leaves.append(node)
    if isinstance(node, Tensor | np.ndarray):
        return type(node), node.dtype, node.shape
    return type(node), isinstance(node, tuple | list) and len(node), is_targets(node)
