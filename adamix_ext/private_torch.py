"""All that this package uses of PyTorch's private API."""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from torch.autograd import forward_ad

any_requires_grad = torch._C._any_requires_grad
functorch_is_active = torch._C._are_functorch_transforms_active
assert_async = torch._assert_async


def forward_ad_is_active() -> bool:
    return forward_ad._current_level >= 0


def in_backward_pass() -> bool:
    return torch._C._current_graph_task_id() != -1


def argument_names(op: Any) -> list[str]:
    return [argument.name for argument in op._schema.arguments]


def extend_compile_cache_tag(tag: str) -> None:
    config: Any = torch.compiler.config
    config.cache_key_tag += tag
    # A value that is set holds for this thread alone; other threads get the default.
    config._config["cache_key_tag"].default = config.cache_key_tag


def is_compiled(module: nn.Module) -> bool:
    return hasattr(module, "_orig_mod") or module._compiled_call_impl is not None


@contextmanager
def hooked(module: nn.Module, hook: Callable[..., Any], before: bool = False) -> Iterator[None]:
    """Gives `module` one more forward hook, or pre-hook, for as long as the block lasts.

    Unlike register_forward_hook, this compiles into one graph when it is done inside a call.
    """
    name = "_forward_pre_hooks" if before else "_forward_hooks"
    others = getattr(module, name)
    setattr(module, name, OrderedDict({**others, -1: hook}))
    try:
        yield
    finally:
        # Dynamo 2.11 would bring an empty one back as a plain dict, which takes no more hooks.
        setattr(module, name, others or OrderedDict())


def when_backward_ends(callback: Callable[[], None]) -> None:
    """To be called during a backward pass."""
    torch.autograd.Variable._execution_engine.queue_callback(callback)


def shared_bytes(count: int) -> torch.Tensor:
    """Uninitialised uint8 that another process can map, where share_memory_() would copy."""
    return torch.empty(0, dtype=torch.uint8).set_(torch.UntypedStorage._new_shared(count))
