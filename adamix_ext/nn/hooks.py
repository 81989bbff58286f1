"""Reaches the features inside a model, for the length of one call."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling

from adamix_ext import private_torch
from adamix_ext.nn import nested

Hook = Callable[..., Any]
Change = Callable[[Tensor], Tensor]


def call_model(model: nn.Module, x: Any) -> Any:
    if isinstance(x, Mapping):
        return model(**x)
    return model(*x) if isinstance(x, tuple | list) else model(x)


@contextmanager
def hooked(module: nn.Module, hook: Hook, before: bool = False) -> Iterator[None]:
    """Gives `module` one more forward hook, or pre-hook, for this thread's calls in the block."""
    if is_dynamo_compiling():
        with private_torch.traced_hook(module, hook, before):
            yield
        return
    thread = threading.get_ident()

    def in_this_thread(*call: Any) -> Any:
        return hook(*call) if is_dynamo_compiling() or threading.get_ident() == thread else None

    register = module.register_forward_pre_hook if before else module.register_forward_hook
    with register(in_this_thread):
        yield


def call_with_hooks(
    model: nn.Module, x: Any, hooks: list[tuple[nn.Module, Hook]], before: bool = False
) -> Any:
    if not hooks:
        return call_model(model, x)
    with hooked(*hooks[0], before):
        return call_with_hooks(model, x, hooks[1:], before)


def feature_hook(name: str, change: Change, rows: int, before: bool = False) -> Hook:
    """Puts change(features) in place of a layer's output or, `before` it, of its input."""

    def hook(_layer: nn.Module, inputs: tuple[Any, ...], output: Any = None) -> Any:
        values = inputs if before else output
        tensors = nested.tensors_of(values)
        if len(tensors) != 1 or tensors[0].shape[:1] != (rows,):
            raise ValueError(
                f"adamix: {name} must {'take' if before else 'return'} one tensor with the batch's "
                f"{rows} rows, got shapes {[tuple(tensor.shape) for tensor in tensors]}"
            )
        changed = change(tensors[0])
        return nested.map_leaves(values, lambda value: changed if value is tensors[0] else value)

    return hook


def mix_features(
    model: nn.Module, x: Any, changes: dict[str, Change], rows: int, before: bool = False
) -> Any:
    """The model's output, with each named layer's features changed; see `feature_hook`."""
    called: list[str] = []

    def counted(name: str) -> Change:
        def change(features: Tensor) -> Tensor:
            called.append(name)
            return changes[name](features)

        return change

    hooks = [
        (model.get_submodule(name), feature_hook(name, counted(name), rows, before))
        for name in changes
    ]
    output = call_with_hooks(model, x, hooks, before)
    if sorted(called) != sorted(changes):
        message = f"adamix: the model must call each of {list(changes)} once, but called {called}"
        if len(called) < len(changes):
            message += (
                ". Gradient checkpointing, as timm's, may call a layer's parts and not the layer: "
                "name its last part, or turn checkpointing off"
            )
        raise ValueError(message)
    return output
