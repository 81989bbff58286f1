import pytest
import torch
from torch import nn
from torch.testing import assert_close

from adamix_ext.nn import policy

SHAPES = [
    (),
    (3,),
    (16_000,),
    (7, 5),
    (2, 3000),
    (3, 1, 1),
    (9, 8, 3),
    (5, 3, 40),
    (2, 5, 6, 7),
    (2,) * 5,
]
READERS = nn.Linear(6, 1), nn.Conv1d(2, 1, 1), nn.Conv2d(3, 1, 1), nn.Conv3d(1, 1, 1)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("reader", [*READERS, None], ids=lambda layer: type(layer).__name__)
def test_any_policy_reads_both_samples_of_any_shape(shape, reader):
    pair = torch.randn(2, 4, *shape or (1,), requires_grad=True)
    network = policy.policy_for_layer(reader) if reader else policy.policy_for_batch(pair.shape[1:])
    logits = network(torch.cat(pair.unbind(), 1))
    assert logits.shape == (4, 3)
    assert torch.autograd.grad(logits.sum(), pair)[0].flatten(2).any(2).all()


@pytest.mark.parametrize("size", [(1,), (5,), (1, 2), (3, 8), (4, 1, 7)])
def test_the_pooling_is_adaptive_and_deterministic(device, size):
    x = torch.randn(2, 3, *size, device=device, requires_grad=True)
    pool = nn.AdaptiveAvgPool1d, nn.AdaptiveAvgPool2d, nn.AdaptiveAvgPool3d
    expected = pool[len(size) - 1](2)(x)
    grad = torch.randn_like(expected)
    torch.use_deterministic_algorithms(True)
    try:
        pooled = policy.MeanOfHalves()(x)
        got = pooled, torch.autograd.grad(pooled, x, grad)
    finally:
        torch.use_deterministic_algorithms(False)
    assert_close(got, (expected, torch.autograd.grad(expected, x, grad)))


@pytest.mark.parametrize("shape", [(2, 5), (2, 16, 4), (2, 7, 7)])
def test_narrow_inputs_get_true_gradients_in_bfloat16(shape):
    network, x = policy.policy_for_batch(torch.Size((1, 1, *shape[1:]))), torch.randn(64, *shape)
    if len(shape) == 2:
        network = policy.policy_for_layer(nn.Conv1d(1, 1, 1))
    gradients = []
    for half in False, True:
        with torch.autocast("cpu", enabled=half):
            loss = network(x).square().sum()
        gradients.append(torch.autograd.grad(loss, network[2].weight)[0])
    assert (gradients[0] - gradients[1]).norm() < 0.1 * gradients[0].norm()
