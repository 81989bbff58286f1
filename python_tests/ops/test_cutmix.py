import helpers as h
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from adamix_ext import cutmix, reference


def test_pastes_a_box_and_blends_without_one(backend):
    x = torch.stack((torch.zeros(2, 3), torch.ones(2, 3))).to(backend)
    index = torch.tensor([[0, 1], [0, 1]], device=backend)
    weights = torch.tensor([[0.75, 0.25]] * 2, device=backend)
    boxes = torch.tensor([[1, 1, 2, 3], [1, 1, 1, 3]], device=backend)
    pasted, blended = cutmix(x, index, weights, boxes).tolist()
    assert pasted == [[0, 0, 0], [0, 1, 1]]
    assert blended == [[0.25] * 3] * 2


@given(
    row=st.sampled_from(
        [(1, 1), (5, 7), (3, 8, 16), (3, 9, 5), (2, 3, 4, 8), (2, 5, 40, 50), (3, 90, 100)]
    ),
    dtype=h.data_types,
    layout=st.sampled_from(h.LAYOUTS[:-1]),
    box_type=h.integers,
    cut_axes=st.integers(1, 3),
)
def test_any_box_layout_and_dtype(backend, row, dtype, layout, box_type, cut_axes):
    x = h.random_data((5, *row), dtype, backend, layout)
    index, weights = h.random_plan(5, 5, 2, backend)
    boxes = h.random_boxes(5, row[-cut_axes:], backend, box_type)
    out, *_ = h.check_against_reference(
        lambda x: cutmix(x, index, weights, boxes),
        lambda x: reference.cutmix(x, index, weights, boxes),
        [x],
        wanted=() if dtype == torch.uint8 else (0,),
        grad_layout=layout,
    )
    assert torch.equal(cutmix(x, index, weights, boxes, out=x), out)


def test_weights_get_a_gradient_in_rows_without_a_box(device):
    x, (index, weights) = torch.randn(2, 3, 3, device=device), h.random_plan(2, 2, 2, device)
    boxes = torch.tensor([[0, 0, 2, 2], [0, 0, 0, 0]], device=device)
    (grad,) = torch.autograd.grad(cutmix(x, index, weights.requires_grad_(), boxes).sum(), weights)
    assert not grad[0].any()
    torch.testing.assert_close(grad[1], x.sum((1, 2))[index[1]])


def test_a_row_without_a_box_leaves_out_a_term_of_weight_zero(backend):
    x, grad = torch.randn(2, 2, 4, 8, device=backend)
    x[0], grad[1] = torch.nan, torch.nan
    index = torch.tensor([[0, 1], [1, 0]], device=backend)
    weights = torch.tensor([[1.0, 0.0]] * 2, device=backend)
    out = cutmix(x.requires_grad_(), index, weights, index.new_zeros(2, 4))
    assert torch.equal(out[1], x[1])
    assert torch.equal(torch.autograd.grad(out, x, grad)[0][0], grad[0])


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize("shape", [(2, 4, 5, 6), (2, 3, 4, 5, 6)])
def test_a_span_and_a_volume(backend, layout, shape):
    x = h.random_data(shape, torch.float32, backend, layout)
    index, weights = torch.tensor([[0, 1]], device=backend), torch.ones(1, 2, device=backend)
    for corners, part in (
        ([2, 5], [slice(2, 5)]),
        ([1, 0, 2, 3, 4, 9], [slice(1, 3), slice(4), slice(2, 9)]),
    ):
        expected = x[:1].clone()
        expected[(..., *part)] = x[(1, ..., *part)]
        assert torch.equal(cutmix(x, index, weights, index.new_tensor([corners])), expected)
