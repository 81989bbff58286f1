"""Shapes whose work a GPU shares out in parts, and then adds up."""

import helpers as h
import pytest
import torch

import adamix_ext as ax
from adamix_ext import reference


def skewed_plan(uses, device):
    """A fold-2 plan in which source s is used uses[s] times."""
    index = torch.arange(len(uses)).repeat_interleave(torch.tensor(uses))
    index = index[torch.randperm(len(index))].view(-1, 2)
    return index.to(device), torch.randn(index.shape).to(device)


# Around the sizes of a piece and of a merge, with light sources before, between and after.
USES = [[1, 33, 0, 32, 31, 64, 65, 2, 500], [3, 1024, 1025, 1057, 1], [5, 34_000, 1, 1100]]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("uses", USES, ids=str)
def test_sources_with_many_uses(backend, dtype, uses):
    index, weights = skewed_plan(uses, backend)
    for length in (3, 8) if sum(uses) > 1000 else (3, 8, 131, 520):
        h.check_against_reference(
            lambda x, w: ax.mix(x, index, w),
            lambda x, w: reference.mix(x, index, w),
            [h.random_data((len(uses), length), dtype, backend), weights],
        )


@pytest.mark.parametrize("uses", USES[:2], ids=str)
def test_cutmix_sources_with_many_uses(backend, uses):
    index, weights = skewed_plan(uses, backend)
    boxes = ax.sample_cutmix_plan(len(index), 4, 6, 1.0, h.key_of(1, backend), cutmix_prob=0.7)[2]
    h.check_against_reference(
        lambda x: ax.cutmix(x, index, weights, boxes),
        lambda x: reference.cutmix(x, index, weights, boxes),
        [torch.randn(len(uses), 4, 6, device=backend)],
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("rows", "classes"), [(2, 70_001), (9001, 2)])
def test_the_loss_over_long_rows_and_over_many(backend, dtype, weighted, rows, classes):
    labels = torch.linspace(0, classes - 1, rows, device=backend).long()
    index, weights = h.random_plan(rows, rows, 3, backend)
    options = 0.1, -100, "mean", torch.rand(classes, device=backend) if weighted else None

    def of(ops):
        return lambda z, w: (
            ops.mix_cross_entropy(z, labels, index, w, *options),
            ops.soft_labels(labels, index, w, classes, 0.1),
        )

    logits = h.random_data((rows, classes), dtype, backend)
    h.check_against_reference(of(ax), of(reference), [logits, weights])


@pytest.mark.parametrize("original", [False, True])
@pytest.mark.parametrize("std_shape", [(), (2, 1)])
@pytest.mark.parametrize("length", [5, 8])
def test_many_copies_of_a_tiny_tensor(backend, original, std_shape, length):
    x = torch.randn(2, length, device=backend, requires_grad=True)
    std = torch.rand(std_shape, device=backend, requires_grad=True)
    arguments = x, 10_000, std, h.key_of(2, backend), original, 7
    got, expected = ax.noisy_copies(*arguments), reference.noisy_copies(*arguments)
    torch.testing.assert_close(got, expected, rtol=1e-6, atol=1e-5)
    grad = torch.randn_like(got)
    grads = [torch.autograd.grad(y, (x, std), grad) for y in (got, expected)]
    torch.testing.assert_close(*grads, rtol=1e-5, atol=1e-5 * got.numel() ** 0.5)
