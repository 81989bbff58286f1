import helpers as h
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from adamix_ext import mix_binary_cross_entropy, reference


@given(
    sizes=st.tuples(st.integers(1, 6), st.sampled_from([0, 1, 7]), st.integers(1, 4)),
    classes=st.sampled_from([1, 2, 9, 64, 1003]),
    positions=st.sampled_from([(), (), (3,), (2, 5)]),
    dtype=h.floating,
    layout=h.layouts,
    smoothing=st.sampled_from([0.0, 0.1]),
    reduction=st.sampled_from(["mean", "sum"]),
    weighted=st.booleans(),
)
def test_any_shape_layout_and_dtype(
    backend, sizes, classes, positions, dtype, layout, smoothing, reduction, weighted
):
    logits = h.random_data((sizes[1], classes, *positions), dtype, backend, layout) * 4
    labels = torch.randint(-1, classes, (sizes[0], *positions), device=backend)
    plan = h.random_plan(*sizes, backend)
    boxes = h.random_boxes(sizes[1], positions, backend) if positions and sizes[2] == 2 else None
    weight = torch.rand(classes, device=backend) * 3 if weighted else None
    arguments = labels, *plan, smoothing, -1, reduction, weight, boxes
    h.check_against_reference(
        lambda z: mix_binary_cross_entropy(z, *arguments),
        lambda z: reference.mix_binary_cross_entropy(z, *arguments),
        [logits],
    )


@pytest.mark.parametrize("shape", [(3, 70_001), (9000, 3)], ids=str)
def test_long_rows_and_many_rows(backend, shape):
    logits = torch.randn(shape, device=backend, requires_grad=True)
    labels = torch.randint(shape[1], shape[:1], device=backend)
    plan = h.random_plan(shape[0], shape[0], 2, backend)
    soft = reference.soft_labels(labels, *plan, shape[1], 0.1).double()
    losses = [
        mix_binary_cross_entropy(logits, labels, *plan, 0.1, reduction="sum"),
        F.binary_cross_entropy_with_logits(logits.double(), soft, reduction="sum").float(),
    ]
    assert_close(*losses)
    assert_close(*(torch.autograd.grad(loss, logits) for loss in losses))


def test_sure_answers_keep_their_small_loss(backend):
    logits = torch.full((1, 1000), -16.0, device=backend).index_fill(1, h.key_of(5, backend), 1e4)
    plan = torch.zeros(1, 1, dtype=torch.int64, device=backend), torch.ones(1, 1, device=backend)
    loss = mix_binary_cross_entropy(logits, h.key_of(5, backend), *plan, reduction="sum")
    assert loss.item() == pytest.approx(999 * 1.1253517e-7, rel=1e-5)


def test_what_has_no_mass_does_not_count(backend):
    logits = torch.tensor([[0.0, -torch.inf], [torch.nan, 3.0]], device=backend).requires_grad_()
    labels, index = torch.tensor([0, -100], device=backend), torch.arange(2, device=backend)
    loss = mix_binary_cross_entropy(logits, labels, index[:, None], torch.ones_like(logits[:, :1]))
    assert loss.item() == pytest.approx(0.693147 / 2)
    assert torch.autograd.grad(loss, logits)[0].tolist() == [[pytest.approx(-0.25), 0], [0, 0]]
