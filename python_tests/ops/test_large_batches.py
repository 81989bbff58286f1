"""The CPU's paths for large batches: traversals of a plan's cycles, and non-temporal stores."""

import helpers as h
import pytest
import torch
from torch.testing import assert_close

import adamix_ext as ax
from adamix_ext import _C, binaries, reference

# Rows that start anywhere in a cache line, and enough of them for non-temporal stores.
ROWS, LENGTH = 13, 330_001


@pytest.fixture(params=_C.instruction_sets())
def _instruction_set(request):
    _C.load_cpu_kernels(binaries.kernel_library(request.param))
    yield
    _C.load_cpu_kernels(binaries.kernel_library(binaries.INSTRUCTION_SET))


pytestmark = pytest.mark.usefixtures("_instruction_set")


def plans(rows, fold):
    """One long cycle with some unmixed rows; pairs; and any sources, with repeats and gaps."""
    own = torch.arange(rows)
    pairs = torch.stack([own, *[own.flip(0)] * (fold - 1)], 1), torch.rand(rows, fold)
    return ax.sample_plan(rows, fold, 1.0, prob=0.7), pairs, h.random_plan(rows, rows, fold, "cpu")


def assert_columns_match(ours, plain, inputs, grad=None):
    """The ops treat columns alike, so the reference needs only some: a spread, and both ends."""
    length = inputs.size(-1)
    columns = torch.cat(
        (torch.arange(70), torch.arange(70, length, 97), torch.arange(length - 70, length))
    )
    x, part = inputs.detach(), inputs.detach()[..., columns]
    got, expected = (
        ours(x.requires_grad_(grad is not None)),
        plain(part.requires_grad_(grad is not None)),
    )
    rounding = {"rtol": 0, "atol": 1} if x.dtype == torch.uint8 else {}
    assert_close(got[..., columns], expected, **rounding)
    if grad is not None:
        (to_x,) = torch.autograd.grad(got, x, grad)
        assert_close(to_x[..., columns], torch.autograd.grad(expected, part, grad[..., columns])[0])


@pytest.mark.parametrize(
    ("dtype", "fold"),
    [(torch.float32, 2), (torch.float32, 5), (torch.float64, 3), (torch.uint8, 2)],
)
def test_mix(dtype, fold):
    x = (torch.rand(ROWS, LENGTH * 4 // dtype.itemsize) * (255 if dtype == torch.uint8 else 1)).to(
        dtype
    )
    for plan in plans(ROWS, fold):
        ours, plain = (lambda x, ops=ops, plan=plan: ops.mix(x, *plan) for ops in (ax, reference))
        assert_columns_match(ours, plain, x, x.flip(0) if x.is_floating_point() else None)
        own = x.clone()
        assert torch.equal(ax.mix(own, *plan, out=own), ours(x))


def test_the_weights_gradient_and_half_types():
    x = torch.rand(2 * ROWS, LENGTH).bfloat16().requires_grad_()
    index, weights = ax.sample_plan(len(x), 2, 1.0)
    out, grad = ax.mix(x, index, weights.requires_grad_()), x.detach().flip(1)
    to_x, to_weights = torch.autograd.grad(out, (x, weights), grad)
    matrix = torch.zeros(len(x), len(x)).scatter_add(1, index, weights.detach())
    assert_close(
        (out, to_x), ((matrix @ x.float()).bfloat16(), (matrix.T @ grad.float()).bfloat16())
    )
    assert_close(
        to_weights.double(), (grad.double() @ x.double().T).gather(1, index), rtol=1e-5, atol=0
    )


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_cutmix(layout):
    x = h.in_layout(torch.rand(ROWS, 3, 331, 333), layout).requires_grad_()
    plan = ax.sample_cutmix_plan(ROWS, 331, 333, 1.0, cutmix_prob=0.7)
    for index, _ in plans(ROWS, 2)[::2]:
        results = [ops.cutmix(x, index, *plan[1:]) for ops in (ax, reference)]
        assert_close(*((y, torch.autograd.grad(y, x, x.detach())) for y in results))
        own = x.detach().clone()
        assert torch.equal(ax.cutmix(own, index, *plan[1:], out=own), results[0])


def test_noisy_copies():
    x, key, rows = torch.rand(ROWS, LENGTH), h.key_of(1), torch.tensor([0, ROWS - 1])
    out = ax.noisy_copies(x, 1, 0.5, key).unflatten(0, (2, ROWS))
    assert torch.equal(out[0], x)
    assert_close(out[1, rows], reference.noisy_copies(x[rows], 1, 0.5, key, False, 0, rows))


@pytest.mark.parametrize("shape", [(410, 21_001), (2, 37, 256, 256), (2, 37, 255, 257)], ids=str)
def test_labels_and_the_loss(shape):
    logits = torch.randn(shape, requires_grad=True)
    labels, plan = torch.randint(shape[1], (shape[0], *shape[2:])), ax.sample_plan(shape[0], 2, 1.0)
    soft = reference.soft_labels(labels, *plan, shape[1], 0.1)
    assert_close(ax.soft_labels(labels, *plan, shape[1], 0.1), soft)
    losses = (
        ax.mix_cross_entropy(logits, labels, *plan, 0.1, reduction="sum"),
        reference.soft_cross_entropy(logits, soft, "sum"),
    )
    assert_close(*((loss, torch.autograd.grad(loss, logits)) for loss in losses))
