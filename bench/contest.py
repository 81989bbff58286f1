"""A case of the suite: ways to compute one thing, and how their results are checked."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

import adamix_ext

Run = Callable[[], Any]

# The first of these that a case has is the one whose ratio is reported.
OURS = "adamix", "torch.ops", "adamix compiled", "adamix out=", "adamix in place"
EAGER = "eager", "reference"
PEERS = *EAGER, "compiled", "matmul", "embedding_bag", "timm", "torchvision", "kornia"
LIMITS = "copy", "fresh copy"


@dataclass
class Contest:
    runs: dict[str, Run]
    check: Callable[[Any], None]
    moved_bytes: int  # that any implementation must read and write


@dataclass(frozen=True)
class Case:
    section: str
    name: str
    build: Callable[[str], Contest]  # for a device


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    return torch.compile(function, dynamic=False, fullgraph=True)


def contenders(
    op: str, call: Callable[[Any], Callable[..., Any]], eager: Callable[..., Any]
) -> dict[str, Callable[..., Any]]:
    """Each interface of `op`, and `eager` as it is and compiled. call(op) binds the options."""
    return {
        "adamix": call(getattr(adamix_ext, op)),
        "torch.ops": call(getattr(torch.ops.adamix, op)),
        "adamix compiled": compiled(call(getattr(adamix_ext, op))),
        "eager": eager,
        "compiled": compiled(eager),
    }


def bind(
    functions: dict[str, Callable[..., Any]], inputs: Sequence[Tensor], gradients: bool = False
) -> dict[str, Run]:
    """Runs of each function on `inputs`; with `gradients`, also backward to the floating ones."""
    if not gradients:
        return {name: lambda f=function: f(*inputs) for name, function in functions.items()}
    leaves = [x.requires_grad_() for x in inputs if x.is_floating_point()]
    grads = [torch.rand_like(y) for y in tree_leaves(functions["adamix"](*inputs))]

    def both_ways(function: Callable[..., Any]) -> Any:
        outputs = function(*inputs)
        return outputs, torch.autograd.grad(outputs, leaves, grads)

    return {name: lambda f=function: both_ways(f) for name, function in functions.items()}


def agrees_with(expected: Any, dtype: torch.dtype) -> Callable[[Any], None]:
    """Peers round at every step, so this only tells a right formula from a wrong one."""
    tolerance = {torch.float32: 1e-3, torch.float64: 1e-5, torch.uint8: 0.01}.get(dtype, 0.05)

    def check(result: Any) -> None:
        for got, wanted in zip(tree_leaves(result), tree_leaves(expected), strict=True):
            assert got.shape == wanted.shape
            assert (got.float() - wanted.float()).norm() <= tolerance * wanted.float().norm() + 1e-6

    return check


def limit_runs(moved_bytes: int, device: str) -> dict[str, Run]:
    """Copies that move as many bytes: into memory that exists, and into a new tensor."""
    source = torch.ones(max(moved_bytes // 8, 1), device=device)
    target = source.clone()
    return {"copy": lambda: target.copy_(source), "fresh copy": source.clone}
