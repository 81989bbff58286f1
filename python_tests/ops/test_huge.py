"""Sizes past 32-bit offsets and past CUDA's 65,535 blocks."""

import helpers as h
import pytest
import torch

import adamix_ext as ax
from adamix_ext import reference


def test_more_rows_than_a_grid_axis_holds(backend):
    rows = 70_001
    index, weights = ax.sample_plan(rows, 2, 1.0, h.key_of(1, backend))
    labels, key = torch.arange(rows, device=backend) % 3, h.key_of(2, backend)

    def pipeline(ops):
        def run(x, weights):
            logits = ops.mix(ops.noisy_copies(x, 1, 0.5, key, False), index, weights)
            loss = ops.mix_cross_entropy(logits, labels, index, weights, reduction="none")
            return loss, ops.soft_labels(labels, index, weights, 3), ops.sample_gamma(x, key)[0]

        return run

    h.check_against_reference(
        pipeline(ax), pipeline(reference), [torch.randn(rows, 3, device=backend), weights]
    )


@pytest.mark.large
def test_more_than_2_to_the_31_elements(device):
    length = 2**30 + 24
    x = torch.zeros(3, length, dtype=torch.uint8, device=device)
    x[:, -3:] = torch.tensor([[10], [20], [200]])
    index, weights = (
        torch.tensor([[0, 1], [1, 2], [2, 0]], device=device),
        torch.full((3, 2), 0.5, device=device),
    )
    assert ax.mix(x, index, weights)[:, -4:].tolist() == [
        [0, value, value, value] for value in (15, 110, 105)
    ]
    key, row = h.key_of(1, device), torch.tensor([2], device=device)
    last = ax.noisy_copies(x, 1, 9.0, key, False)[2].clone()
    assert torch.equal(last, ax.noisy_copies(x[2:], 1, 9.0, key, False, 0, row)[0])
    assert last[-3:].min() > 150


@pytest.mark.large
def test_backward_over_a_row_of_more_than_2_to_the_31_elements(device):
    x = torch.zeros(1, 2**31 + 24, dtype=torch.bfloat16, device=device)
    x[0, -2:] = 3
    weights = torch.full((1, 1), 2.0, device=device, requires_grad=True)
    index = torch.zeros(1, 1, dtype=torch.int64, device=device)
    grad_x, grad_weights = torch.ops.adamix._mix_backward(x, x, index, weights, 1, False, True)
    assert (grad_x[0, -3:].tolist(), grad_weights.item()) == ([0, 6, 6], 18)
