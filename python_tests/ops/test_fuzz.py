"""Generated calls, valid and invalid: each gives the reference's answer or a clear error."""

import contextlib
import random

import helpers as h
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import adamix_ext
from adamix_ext import backends, reference

CALLS = 10_000
ODD_NUMBERS = {
    bool: [True, False],
    int: [-(2**63), -1, 0, 1, 2, 7, 2**55, 2**62, 2**63 - 1],
    float: [-1.0, 0.0, 0.5, 1.0, 2.0, float("nan"), float("inf")],
}
DTYPES = [*h.FLOATING, torch.uint8, torch.int32, torch.int64, torch.int16, torch.bool]


def valid_call(choose):
    n, b, k, c = (
        choose([1, 2, 5]),
        choose([0, 1, 3, 9]),
        choose([1, 2, 3, 6]),
        choose([1, 3, 19, 70]),
    )
    row = choose([(), (0,), (17,), (2, 33), (3, 4, 4), (2, 1, 3, 5)])
    dtype, key = choose(h.FLOATING[:2]), h.key_of(choose([0, -1, 99]))

    def data(*shape, dtype=dtype):
        return h.random_data(shape, dtype, "cpu", choose(h.LAYOUTS))

    plan, pair = (h.random_plan(n, b, fold, "cpu", dtype=dtype) for fold in (k, 2))
    labels, smoothing = torch.randint(c, (n,)), choose([0.0, 0.1])
    size = choose([(5,), (4, 5), (2, 4, 5)])
    masks, boxes = (
        torch.randint(c, (n, *size)),
        torch.randint(-1, 7, (b, 2 * choose(range(1, len(size) + 1)))),
    )
    calls = {
        "cutmix, any axes": lambda: (data(n, *row[:1], *size), *pair, boxes),
        "soft_labels, positions": lambda: (masks, *pair, c, smoothing, 0, boxes),
        "mix_cross_entropy, positions": lambda: (
            data(b, c, *size),
            masks,
            *pair,
            smoothing,
            0,
            "none",
            torch.rand(c),
            boxes,
        ),
        "soft_cross_entropy": lambda: (
            data(b, c, *row),
            data(b, c, *row).abs() / c,
            choose(["mean", "none"]),
        ),
        "noisy_copies, by sample": lambda: (data(n, *row), 2, torch.rand(n, *[1] * len(row)), key),
        "mix": lambda: (data(n, *row), *plan),
        "cutmix": lambda: (data(n, *row, 4, 5), *pair, torch.randint(-1, 7, (b, 4))),
        "soft_labels": lambda: (labels, *plan, c, smoothing, 0),
        "mix_cross_entropy": lambda: (
            data(b, c),
            labels,
            *plan,
            smoothing,
            -100,
            choose(["sum", "none"]),
            torch.rand(c),
        ),
        "mix_binary_cross_entropy": lambda: (
            data(b, c),
            labels,
            *plan,
            smoothing,
            0,
            choose(["mean", "sum"]),
            torch.rand(c),
        ),
        "noisy_copies": lambda: (
            data(n, *row),
            k - 1,
            choose([0.5, torch.rand(row[-1:])]),
            key,
            True,
            1,
            labels,
        ),
        "sample_gamma": lambda: (data(b, 3), key),
        "fold_weights": lambda: (data(b, k),),
        "load_batch": lambda: (
            data(n, 3, 5, k, dtype=torch.uint8),
            plan[0][:, 0],
            torch.rand(k),
            torch.rand(k) + 9,
            key,
            2,
            True,
        ),
        "sample_plan": lambda: (b, k, 0.3, key),
        "sample_cutmix_plan": lambda: (b, n, c, 0.3, key),
    }
    name = choose(list(calls))
    return name.partition(",")[0], calls[name]()


def damaged(arguments, choose):
    place = choose(range(len(arguments)))
    value = arguments[place]
    if torch.is_tensor(value):
        x = value.detach()
        changes = [
            lambda: x.to(choose(DTYPES)),
            lambda: x[None],
            lambda: x.flatten(),
            lambda: torch.atleast_1d(x)[1:],
            lambda: torch.atleast_1d(x)[..., 1:],
            lambda: x.new_zeros(()),
            lambda: x + 1 if x.is_floating_point() else x.long() + choose([-1, 1, 2**40]),
            lambda: h.in_layout(torch.atleast_1d(x), choose(h.LAYOUTS)),
            lambda: (
                x.new_zeros(()).expand(2**55, *x.shape[1:2])
                if x.dim() == 2 and x.size(1) < 99
                else x
            ),
        ]
        value = choose(changes)()
    elif type(value) in ODD_NUMBERS:
        value = choose(ODD_NUMBERS[type(value)])
    return (*arguments[:place], value, *arguments[place + 1 :])


def attempt(function, arguments):
    """The result, or None after an error of the product's own."""
    try:
        return function(*arguments)
    except (ValueError, RuntimeError) as error:
        if not str(error).startswith(("adamix: ", "adamix failed to allocate")):
            raise
        return None


class PrivateCalls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "adamix":
            self.calls.append((op, args))
        return op(*args, **(kwargs or {}))


def test_public_ops():
    choose, answered = random.Random(0).choice, 0
    for call in range(CALLS):
        name, arguments = valid_call(choose)
        arguments = damaged(arguments, choose) if call % 3 else arguments
        got = attempt(getattr(adamix_ext, name), arguments)
        assert call % 3 or got is not None
        tensors = [x for x in tree_leaves((got, arguments)) if torch.is_tensor(x)]
        if got is None or max(max(x.shape, default=0) for x in tensors) > 2**32:
            continue  # an expanded or empty giant, which the reference would build
        answered += 1
        dtype = tree_leaves(got)[name.endswith("plan")].dtype
        relative = 0 if dtype == torch.uint8 else max(2 * torch.finfo(dtype).eps, 1e-5)
        expected = getattr(reference, name)(*arguments)
        torch.testing.assert_close(
            got, expected, rtol=relative, atol=1 if dtype == torch.uint8 else 1e-5
        )
    assert CALLS / 3 < answered < CALLS * 0.9


def test_both_backends_refuse_the_same_calls():
    choose, refused = random.Random(2).choice, 0
    for _ in range(CALLS // 3):
        name, arguments = valid_call(choose)
        arguments = damaged(arguments, choose)
        if any(torch.is_tensor(x) and max(x.shape, default=0) > 2**32 for x in arguments):
            continue  # an expanded giant, which the reference would build
        by_kernels = attempt(getattr(adamix_ext, name), arguments)
        with backends.use("reference"):
            by_reference = attempt(getattr(adamix_ext, name), arguments)
        assert (by_kernels is None) == (by_reference is None), (name, arguments)
        refused += by_kernels is None
    assert CALLS / 10 < refused < CALLS / 3


def test_private_ops(backend):
    if not backends.has_kernels(torch.device(backend)):
        pytest.skip("the reference has no private ops")
    if backend == "cuda":
        pytest.skip("a device assert ends the process")
    choose, outcomes = random.Random(1).choice, []
    while len(outcomes) < CALLS / 2:
        name, arguments = valid_call(choose)
        with PrivateCalls() as recorder:
            op = getattr(adamix_ext, name)
            with contextlib.suppress(TypeError):  # most ops have no out=
                op(*arguments, out=op(*arguments))
            for x in arguments:
                if torch.is_tensor(x) and x.is_floating_point():
                    x.requires_grad_(choose([True, True, False]))
            if outputs := [y.sum() for y in tree_leaves(op(*arguments)) if y.requires_grad]:
                sum(outputs).backward()
        for op, given in recorder.calls * 3:
            outcomes.append(attempt(op, damaged(given, choose)) is None)
    assert 0.2 < sum(outcomes) / len(outcomes) < 0.9
