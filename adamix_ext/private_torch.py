"""All that this package uses of PyTorch's private API.

A name that a torch lacks fails only the feature that calls it.
"""

import pkgutil
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import torch
from torch import nn
from torch.autograd import forward_ad


def _find(path: str) -> Any:
    def missing(*_: Any, **__: Any) -> NoReturn:
        raise ImportError(
            f"adamix: this needs {path}, which torch {torch.__version__} lacks. This release is "
            "tested with torch 2.11 to 2.16: install one of those, or a newer adamix-ext"
        )

    try:
        return pkgutil.resolve_name(path)
    except (AttributeError, ImportError):
        return missing


any_requires_grad = _find("torch._C:_any_requires_grad")
functorch_is_active = _find("torch._C:_are_functorch_transforms_active")
dispatch_mode_count = _find("torch._C:_len_torch_dispatch_stack")
assert_async = _find("torch:_assert_async")
standard_gamma = _find("torch:_standard_gamma")
add_to_each_ = _find("torch:_foreach_add_")
tree_flatten = _find("torch.utils._pytree:tree_flatten")
tree_unflatten = _find("torch.utils._pytree:tree_unflatten")
_graph_task_id = _find("torch._C:_current_graph_task_id")
_new_shared_storage = _find("torch:UntypedStorage._new_shared")
_config_entry = _find("torch.compiler.config:_config.get")
# To be called during a backward pass.
when_backward_ends = _find("torch.autograd:Variable._execution_engine.queue_callback")


def forward_ad_is_active() -> bool:
    return forward_ad._current_level >= 0


def in_backward_pass() -> bool:
    return _graph_task_id() != -1


def unwrapped(op: Any) -> Callable[..., Any]:
    """What an op's __call__ calls, which saves a Python frame."""
    return getattr(op, "_op", op)


def dispatch_in_python(packet: Any) -> None:
    """Spares an op whose kernel is in Python the way to C++ and back, where torch can.

    torch does that for an overload alone, so a call of the packet with no `out` is sent there.
    """
    if not set(packet.overloads()) <= {"default", "out"}:
        return
    default = packet.default
    if not hasattr(default, "_enable_pyobj_dispatch"):
        return
    default._enable_pyobj_dispatch(True)
    dispatch, resolve = default._op, type(packet).__call__

    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if "out" in kwargs or torch.overrides.has_torch_function(args):
            return resolve(self, *args, **kwargs)
        return dispatch(*args, **kwargs)

    packet.__class__ = type(type(packet).__name__, (type(packet),), {"__call__": call})


def argument_names(op: Any) -> list[str]:
    return [argument.name for argument in op._schema.arguments]


def replace_in_compile_cache_tag(old: str, new: str) -> None:
    """In every thread. The public setter reaches only its own, which then ignores the default."""
    config: Any = torch.compiler.config
    tag = config.cache_key_tag.replace(old, "") + new
    try:
        entry = _config_entry("cache_key_tag")
    except ImportError:
        pass
    else:
        entry.default = entry.env_value_default = tag
    if config.cache_key_tag != tag:
        config.cache_key_tag = tag


def is_compiled(module: nn.Module) -> bool:
    return hasattr(module, "_orig_mod") or module._compiled_call_impl is not None


@contextmanager
def traced_hook(module: nn.Module, hook: Callable[..., Any], before: bool) -> Iterator[None]:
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


def shared_bytes(count: int) -> torch.Tensor:
    """Uninitialised uint8 that another process can map, where share_memory_() would copy."""
    return torch.empty(0, dtype=torch.uint8).set_(_new_shared_storage(count))
