"""A case of the suite: ways to compute one thing, and how their results are checked."""

import importlib
import importlib.util
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

import adamix_ext

Run = Callable[[], Any]
Functions = dict[str, Callable[..., Any]]

OURS = "adamix", "torch.ops", "adamix compiled"
COMPILED = "compiled", "compiled, planar"
PEERS = "eager", *COMPILED, "matmul", "embedding_bag", "timm", "torchvision", "kornia"
PEERS += "opencv", "albumentations"
LIMIT = "copy"


class Contest:
    """Functions of the same inputs, which they may overwrite.

    Args:
        check: of a result. By default it must agree with that of "eager".
        moved_bytes: that any implementation must read and write.
        gradients: whether each also runs backward, to the floating inputs.
        calls_in_a_mean: where calls differ in cost, a turn counts the mean of at least so many.
    """

    def __init__(
        self,
        functions: Functions,
        inputs: Sequence[Any],
        moved_bytes: int,
        check: Callable[[Any], None] | None = None,
        gradients: bool = False,
        calls_in_a_mean: int = 0,
    ) -> None:
        self.moved_bytes, self.calls_in_a_mean = moved_bytes, calls_in_a_mean
        tensors = [x for x in inputs if isinstance(x, Tensor)]
        self._contents = [(x.detach(), x.clone()) for x in tensors]
        self.runs = (_both_ways if gradients else _forward)(functions, inputs)
        data = [x for x in tensors if x.is_floating_point() or x.dtype == torch.uint8]
        self.check = check or agrees_with(self.runs["eager"](), data[0].dtype)

    def write_inputs(self) -> None:
        """As the op before would have: they are then as warm in the caches as in a real loop."""
        for tensor, content in self._contents:
            tensor.data.copy_(content)


@dataclass(frozen=True)
class Case:
    section: str
    op: str  # the group that the case is summed up in
    name: str
    build: Callable[[str], Contest]  # for a device


def peer(module: str) -> Any:
    """The module, or None where it isn't installed."""
    return importlib.util.find_spec(module.partition(".")[0]) and importlib.import_module(module)


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    return torch.compile(function, dynamic=False, fullgraph=True)


def contenders(
    op: str, call: Callable[[Any], Callable[..., Any]], eager: Callable[..., Any]
) -> Functions:
    """Each interface of `op`, and `eager` as it is and compiled. call(op) binds the options."""
    return {
        "adamix": call(getattr(adamix_ext, op)),
        "torch.ops": call(getattr(torch.ops.adamix, op)),
        "adamix compiled": compiled(call(getattr(adamix_ext, op))),
        "eager": eager,
        "compiled": compiled(eager),
    }


def _forward(functions: Functions, inputs: Sequence[Any]) -> dict[str, Run]:
    return {name: lambda f=function: f(*inputs) for name, function in functions.items()}


def _both_ways(functions: Functions, inputs: Sequence[Tensor]) -> dict[str, Run]:
    leaves = [x.requires_grad_() for x in inputs if x.is_floating_point()]
    grads = [torch.rand_like(y) for y in tree_leaves(functions["adamix"](*inputs))]

    def run(function: Callable[..., Any]) -> Any:
        outputs = function(*inputs)
        return outputs, torch.autograd.grad(outputs, leaves, grads)

    return {name: lambda f=function: run(f) for name, function in functions.items()}


def agrees_with(expected: Any, dtype: torch.dtype) -> Callable[[Any], None]:
    """Peers round at every step, so this only tells a right formula from a wrong one."""
    tolerance = {torch.float32: 1e-3, torch.float64: 1e-5, torch.uint8: 0.01}.get(dtype, 0.05)
    wanted = [x.detach().clone() for x in tree_leaves(expected)]

    def check(result: Any) -> None:
        for got, value in zip(tree_leaves(result), wanted, strict=True):
            assert got.shape == value.shape
            assert (got.float() - value.float()).norm() <= tolerance * value.float().norm() + 1e-6

    return check


def copy_of(moved_bytes: int, device: str) -> Run:
    """A copy into a new tensor, which moves as many bytes."""
    return torch.ones(max(moved_bytes // 8, 1), device=device).clone
