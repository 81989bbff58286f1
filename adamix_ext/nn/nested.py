"""Batches: tensors nested in tuples, lists and dicts, which are either inputs or targets."""

import copy
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

from torch import Tensor

Visit = Callable[[Tensor, tuple[Any, ...]], Tensor]


def _map_children(node: Any, visit: Callable[[Any, Any], Any]) -> Any:
    if isinstance(node, Mapping):
        mapped = {key: visit(key, child) for key, child in node.items()}
        if type(node) is dict or not isinstance(node, MutableMapping):
            return mapped
        same_kind = copy.copy(node)
        same_kind.update(mapped)
        return same_kind
    if isinstance(node, tuple | list):
        items = [visit(i, child) for i, child in enumerate(node)]
        return node._make(items) if hasattr(node, "_make") else type(node)(items)
    return node


def map_tensors(node: Any, visit: Visit, path: tuple[Any, ...] = ()) -> Any:
    """`node` with visit(tensor, its path of keys) in place of each tensor."""
    if isinstance(node, Tensor):
        return visit(node, path)
    return _map_children(node, lambda key, child: map_tensors(child, visit, (*path, key)))


def map_batch(x: Any, y: Any, on_input: Visit, on_target: Visit) -> Any:
    """Maps (x, y). Without `y`, `x` may be a dict that holds its targets under telling keys."""
    if y is not None:
        if not isinstance(y, Tensor) and not tensors_of(y):
            raise TypeError(f"adamix: y must be or hold tensors, got {type(y).__name__}")
        return map_tensors(x, on_input), map_tensors(y, on_target)

    def by_key(tensor: Tensor, path: tuple[Any, ...]) -> Tensor:
        return (on_target if _is_target(path) else on_input)(tensor, path)

    return map_tensors(x, by_key)


def tensors_of(node: Any) -> list[tuple[Tensor, tuple[Any, ...]]]:
    found = []

    def collect(tensor: Tensor, path: tuple[Any, ...]) -> Tensor:
        found.append((tensor, path))
        return tensor

    map_tensors(node, collect)
    return found


def lead_input(x: Any) -> Tensor:
    """The first input of the highest rank: it sets the batch size, the device and the boxes."""
    if not isinstance(x, Tensor):
        inputs = [tensor for tensor, path in tensors_of(x) if not _is_target(path)]
        if not inputs:
            raise TypeError(f"adamix: x must be or hold input tensors, got {type(x).__name__}")
        rank = max(tensor.dim() for tensor in inputs)
        x = next(tensor for tensor in inputs if tensor.dim() == rank)
    if x.dim() == 0:
        raise ValueError("adamix: x must have shape (B, ...), got ()")
    return x


def expect_rows(tensor: Tensor, rows: int, path: tuple[Any, ...] = ()) -> None:
    if tensor.dim() == 0 or tensor.size(0) != rows:
        raise ValueError(
            f"adamix: {describe(path)} must have the batch's {rows} rows, "
            f"got shape {tuple(tensor.shape)}"
        )


def describe(path: tuple[Any, ...]) -> str:
    return "the tensor at " + "".join(f"[{key!r}]" for key in path) if path else "every tensor"


def _is_target(path: tuple[Any, ...]) -> bool:
    keys = [key.lower() for key in path if isinstance(key, str)]
    return any(key == "y" or "label" in key or "target" in key for key in keys)
