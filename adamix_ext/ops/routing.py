"""Decides what serves a call: the bare kernel, its autograd Function, or the reference."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch._C import _any_requires_grad, _are_functorch_transforms_active
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

import adamix_ext.binaries  # noqa: F401  (defines the private ops)

P = ParamSpec("P")
R = TypeVar("R")

_library = torch.library.Library("adamix", "FRAGMENT")


def kernel(name: str, fake: Callable[..., Any]) -> Callable[..., Any]:
    """Gives the private op `name` its fake kernel, and returns the op."""
    torch.library.register_fake(f"adamix::{name}", fake, lib=_library)
    # Autograd is the public op's job; the default fallback would only add host time.
    _library.impl(name, torch.library.fallthrough_kernel, "Autograd")
    return getattr(torch.ops.adamix, name).default


def public_op(*schemas: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Also serves the decorated function as torch.ops.adamix.NAME, one overload for each schema."""

    def register(function: Callable[P, R]) -> Callable[P, R]:
        for schema in schemas:
            _library.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
            name = schema.partition("(")[0]
            _library.impl(name, function, "CompositeImplicitAutograd")
            _library.impl(name, function, "FuncTorchBatchedDecomposition")
        op = getattr(torch.ops.adamix, function.__name__)

        @functools.wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            # Dynamo records the op whole, and the stage after it traces through `function`.
            return (op if is_dynamo_compiling() else function)(*args, **kwargs)

        return call

    return register


def transformed() -> bool:
    """Whether torch.func or forward-mode AD is at work, which only the references can follow.

    Ask this first: a dual tensor doesn't require grad, so the bare kernel would drop its tangent.
    """
    return _are_functorch_transforms_active() or forward_ad._current_level >= 0


def needs_grad(*inputs: object) -> bool:
    return _any_requires_grad(*inputs) and torch.is_grad_enabled()


def backward_is_differentiated() -> bool:
    """Inside a backward pass: whether its own derivative may be asked for."""
    return torch.is_grad_enabled() or transformed()


def reference_gradients(
    function: Callable[..., Any], grad: Any, *inputs: Tensor
) -> tuple[Tensor, ...]:
    """The gradients of a reference, which unlike a kernel's can be differentiated again."""
    return torch.func.vjp(function, *inputs)[1](grad)


def refuse_uint8_gradient(x: Tensor, name: str, coefficient: object) -> None:
    if x.dtype != torch.uint8 or not isinstance(coefficient, Tensor):
        return
    if needs_grad(coefficient) or forward_ad.unpack_dual(coefficient).tangent is not None:
        raise ValueError(
            f"adamix: {name} needs a gradient, which a uint8 result cannot carry. "
            f"Convert x to a floating dtype, or detach {name}"
        )


def write_into(
    out: Tensor, functional: Callable[..., Tensor], into: Callable[..., None], *inputs: Tensor
) -> Tensor:
    """The `out=` form of an op. Autograd and tracing get a copy, which they understand."""
    if not (transformed() or needs_grad(out, *inputs) or torch.compiler.is_compiling()):
        into(*inputs, out)
        torch.autograd.graph.increment_version(out)
        return out
    result = functional(*inputs)
    if result.shape != out.shape or result.dtype != out.dtype:
        raise ValueError(
            f"adamix: out must be {result.dtype} of shape {tuple(result.shape)}, "
            f"got {out.dtype} of shape {tuple(out.shape)}"
        )
    return out.copy_(result)
