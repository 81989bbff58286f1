"""Decides what serves a call: the bare kernel, its autograd Function, or the reference."""

import functools
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.autograd.graph import increment_version
from torch.compiler import is_dynamo_compiling

from adamix_ext import binaries, private_torch
from adamix_ext.backends import has_kernels
from adamix_ext.ops.kernel_errors import raise_documented_error
from adamix_ext.private_torch import forward_ad_is_active, functorch_is_active
from adamix_ext.reference.checks import expect_one_device
from adamix_ext.reference.mix import written_into
from adamix_ext.tracing import in_function_transform, needs_grad

_CPU = torch.device("cpu")
_library = torch.library.Library("adamix", "FRAGMENT")


# How the host code names these arguments.
_NAMES = {"std_tensor": "std", "into": "out"}


def kernel(name: str, fake: Callable[..., Any], main: str | None = None) -> Callable[..., Any]:
    """Gives the private op `name` its fake kernel, and returns a function that calls the op.

    Args:
        main: the argument whose device the others must share; by default the first tensor.
    """
    if not binaries.BUILT:
        return _no_kernel
    op = getattr(torch.ops.adamix, name).default
    run = private_torch.unwrapped(op)

    def checked_fake(*arguments: Any) -> Any:
        names = [_NAMES.get(name, name) for name in private_torch.argument_names(op)]
        expect_one_device(zip(names, arguments, strict=True), main)
        return fake(*arguments)

    def call(*arguments: Any) -> Any:
        try:
            return run(*arguments)
        except RuntimeError as error:
            raise_documented_error(error)
            raise

    torch.library.register_fake(op, checked_fake, lib=_library)
    # Autograd is the public op's job; the default fallback would only add host time.
    _library.impl(name, torch.library.fallthrough_kernel, "Autograd")
    return call


def _no_kernel(*_: Any) -> NoReturn:
    raise AssertionError("adamix: with no kernels built, every call goes to the reference")


def public_op[**P, R](*schemas: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Also serves the decorated function as torch.ops.adamix.NAME, one overload for each schema."""

    def register(function: Callable[P, R]) -> Callable[P, R]:
        for schema in schemas:
            _library.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
            name = schema.partition("(")[0]
            _library.impl(name, function, "CompositeImplicitAutograd")
            _library.impl(name, function, "FuncTorchBatchedDecomposition")
        op = getattr(torch.ops.adamix, function.__name__)
        private_torch.dispatch_in_python(op)

        @functools.wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            # Dynamo records the op whole, and the stage after it traces through `function`.
            return (op if is_dynamo_compiling() else function)(*args, **kwargs)

        return call

    return register


def needs_reference(main: Tensor) -> bool:
    """For a call on the device of `main`.

    Ask this first: a dual tensor doesn't require grad, so the bare kernel would drop its tangent.
    """
    if not isinstance(main, Tensor) or not has_kernels(_CPU if main.is_cpu else main.device):
        return True
    return functorch_is_active() or forward_ad_is_active()


def backward_is_differentiated() -> bool:
    """Inside a backward pass: whether its own derivative may be asked for."""
    return torch.is_grad_enabled() or in_function_transform()


def reference_gradients(
    function: Callable[..., Any], grad: Any, *inputs: Tensor
) -> tuple[Tensor, ...]:
    """The gradients of a reference, which unlike a kernel's can be differentiated again."""
    return torch.func.vjp(function, *inputs)[1](grad)


def write_into(
    out: Tensor, functional: Callable[..., Tensor], into: Callable[..., None], *inputs: Tensor
) -> Tensor:
    """The `out=` form of an op. Autograd and tracing get a copy, which they understand."""
    if needs_grad(out, *inputs) or torch.compiler.is_compiling():
        return written_into(out, functional(*inputs))
    into(*inputs, out)
    increment_version(out)
    return out
