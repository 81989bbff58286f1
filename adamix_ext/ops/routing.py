"""Decides what serves a call: the bare kernel, its autograd Function, or the reference."""

import functools
import re
from collections.abc import Callable
from typing import Any, NoReturn, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from adamix_ext import binaries, private_torch
from adamix_ext.backends import has_kernels
from adamix_ext.ops.checks import expect_one_device
from adamix_ext.private_torch import any_requires_grad, functorch_is_active
from adamix_ext.reference import written_into

P = ParamSpec("P")
R = TypeVar("R")

_library = torch.library.Library("adamix", "FRAGMENT")


# How the host code names these arguments.
_NAMES = {"std_tensor": "std", "into": "out"}
_FAILED_ALLOCATION = re.compile(r"adamix: cannot allocate (\d+) bytes on (\S+)")


def kernel(name: str, fake: Callable[..., Any], lead: str | None = None) -> Callable[..., Any]:
    """Gives the private op `name` its fake kernel, and returns a function that calls the op.

    Args:
        lead: the argument whose device the others must share; by default the first tensor.
    """
    if not binaries.BUILT:
        return _no_kernel
    op = getattr(torch.ops.adamix, name).default
    names = [_NAMES.get(name, name) for name in private_torch.argument_names(op)]

    def checked_fake(*arguments: Any) -> Any:
        expect_one_device(zip(names, arguments, strict=True), lead)
        return fake(*arguments)

    def call(*arguments: Any) -> Any:
        try:
            return op(*arguments)
        except RuntimeError as error:
            explain_failed_allocation(error)
            raise

    torch.library.register_fake(op, checked_fake, lib=_library)
    # Autograd is the public op's job; the default fallback would only add host time.
    _library.impl(name, torch.library.fallthrough_kernel, "Autograd")
    return call


def _no_kernel(*_: Any) -> NoReturn:
    raise AssertionError("adamix: with no kernels built, every call goes to the reference")


def explain_failed_allocation(error: RuntimeError) -> None:
    """The stable ABI hides why an allocation failed. Asked again from here, PyTorch says why."""
    if not (failed := _FAILED_ALLOCATION.match(str(error))):
        return
    if failed[2] != "cpu":
        torch.empty(int(failed[1]), dtype=torch.uint8, device=failed[2])
    # The CPU's allocator has no other failure, and what fits now lacked the op's own temporaries.
    raise torch.OutOfMemoryError(str(error)) from None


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


def in_function_transform() -> bool:
    """Whether torch.func or forward-mode AD is at work, which only the reference can follow."""
    return functorch_is_active() or private_torch.forward_ad_is_active()


def needs_reference(lead: Tensor) -> bool:
    """For a call on the device of `lead`.

    Ask this first: a dual tensor doesn't require grad, so the bare kernel would drop its tangent.
    """
    return not (isinstance(lead, Tensor) and has_kernels(lead.device)) or in_function_transform()


def needs_grad(*inputs: object) -> bool:
    return any_requires_grad(*inputs) and torch.is_grad_enabled()


def backward_is_differentiated() -> bool:
    """Inside a backward pass: whether its own derivative may be asked for."""
    return torch.is_grad_enabled() or in_function_transform()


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
    is_traced = needs_grad(out, *inputs) or torch.compiler.is_compiling()
    if not (is_traced or needs_reference(inputs[0])):
        into(*inputs, out)
        torch.autograd.graph.increment_version(out)
        return out
    return written_into(out, functional(*inputs))
