import helpers as h
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from adamix_ext import mix, reference
from adamix_ext.layout import is_channels_last


def check(x, index, weights, wanted=(0, 1), grad_layout="contiguous"):
    return h.check_against_reference(
        lambda x, w: mix(x, index, w),
        lambda x, w: reference.mix(x, index, w),
        [x, weights],
        () if x.dtype == torch.uint8 else wanted,
        grad_layout,
    )


def test_known_values(backend):
    x = torch.tensor([[1.0, 2.0], [10.0, 20.0]], device=backend)
    index = torch.tensor([[0, 1], [1, 1], [1, 0]], device=backend)
    weights = torch.tensor([[0.5, 0.25], [1.0, 1.0], [-1.0, 0.0]], device=backend)
    assert mix(x, index, weights).tolist() == [[3, 6], [20, 40], [-10, -20]]


@given(
    sizes=st.tuples(st.integers(1, 9), st.integers(0, 9), st.sampled_from([1, 2, 3, 4, 5, 16])),
    row=h.row_shapes,
    types=st.tuples(h.data_types, h.integers),
    layouts=st.tuples(h.layouts, h.layouts, h.layouts),
    wanted=st.sampled_from([(0, 1), (0,), (1,)]),
)
def test_any_shape_layout_and_dtype(backend, sizes, row, types, layouts, wanted):
    x = h.random_data((sizes[0], *row), types[0], backend, layouts[0])
    plan = h.random_plan(*sizes, backend, types[1], torch.promote_types(types[0], torch.float32))
    out, *_ = check(x, *(h.in_layout(part, layouts[1]) for part in plan), wanted, layouts[2])
    assert out.movedim(1, -1).is_contiguous() if is_channels_last(x) else out.is_contiguous()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("sources", "rows", "fold", "length"),
    [(3, 4, 2, 70_001), (3, 4, 3, 40_000), (1, 300, 2, 40), (900, 700, 3, 8), (40_000, 5, 2, 3)],
)
def test_long_rows_and_long_plans(backend, dtype, sources, rows, fold, length):
    check(
        h.random_data((sources, length), dtype, backend),
        *h.random_plan(sources, rows, fold, backend),
    )


@pytest.mark.parametrize("weight_type", [torch.float16, torch.bfloat16, torch.float64])
def test_weights_of_any_floating_dtype(backend, weight_type):
    x = h.random_data((5, 33), torch.float32, backend)
    index, weights = h.random_plan(5, 4, 3, backend, dtype=weight_type)
    assert torch.equal(mix(x, index, weights), mix(x, index, weights.float()))


def test_uint8_rounds_to_nearest_and_saturates(backend):
    x = torch.tensor([[250, 1, 3], [25, 2, 0]], dtype=torch.uint8, device=backend)
    index = torch.tensor([[0, 1]] * 3, device=backend)
    weights = torch.tensor([[1.0, 1.0], [0.3, 0.7], [-1.0, 1.0]], device=backend) + 1e-4
    assert mix(x, index, weights).tolist() == [[255, 3, 3], [93, 2, 1], [0, 1, 0]]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_types_round_once_as_pytorch_does(backend, dtype):
    x = torch.arange(-(2**15), 2**15, dtype=torch.int16, device=backend).view(dtype)[None]
    weights = torch.tensor([[1.37]], device=backend)
    out = mix(x, torch.zeros(1, 1, dtype=torch.int64, device=backend), weights)
    torch.testing.assert_close(out, (x.float() * weights).to(dtype), rtol=0, atol=0, equal_nan=True)


@given(
    rows=st.sampled_from([1, 2, 7, 40]),
    row=h.row_shapes,
    dtype=h.data_types,
    layout=st.sampled_from(h.LAYOUTS[:-1]),
    in_place=st.booleans(),
)
def test_out(backend, rows, row, dtype, layout, in_place):
    x = h.random_data((rows, *row), dtype, backend, layout if in_place else None)
    plan = h.random_plan(rows, rows, 3, backend)
    expected = mix(x, *plan)
    out = x if in_place else h.random_data(x.shape, dtype, backend, layout)
    assert mix(x, *plan, out=out) is out
    assert torch.equal(out, expected)


def test_out_that_overlaps_x_or_has_many_rows(backend):
    buffer = torch.randn(1501, 8, device=backend)
    plan = h.random_plan(1500, 1500, 2, backend)
    for out in buffer[1:], buffer[:-1]:
        expected = mix(buffer[:-1], *plan)
        assert torch.equal(mix(buffer[:-1], *plan, out=out), expected)


def test_autograd_sees_a_write_to_out(device):
    x, scale = torch.randn(3, 4, device=device), torch.ones((), device=device, requires_grad=True)
    loss = (scale * x).sum()
    torch.ops.adamix.mix(x, *h.random_plan(3, 3, 2, device), out=x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_backward_is_bit_identical_over_100_runs(device):
    x = torch.randn(64, 20_000, device=device, requires_grad=True)
    index, weights = h.random_plan(64, 64, 4, device)
    out, grad = mix(x, index, weights.requires_grad_()), torch.randn_like(x)
    first = torch.autograd.grad(out, (x, weights), grad, retain_graph=True)
    for _ in range(100):
        again = torch.autograd.grad(out, (x, weights), grad, retain_graph=True)
        assert all(map(torch.equal, first, again))


@pytest.mark.parametrize("fold", [2, 3, 6])
@pytest.mark.parametrize("length", [3, 512, 515])
@pytest.mark.parametrize("bad", [torch.nan, -torch.inf])
def test_a_term_of_weight_zero_is_left_out(backend, fold, length, bad):
    x, grad = torch.randn(2, 3, length, device=backend)
    index = torch.tensor([[row] + [0] * (fold - 1) for row in range(3)], device=backend)
    weights = (torch.arange(fold, device=backend) == 0).float().repeat(3, 1).requires_grad_()
    out = mix(x.requires_grad_(), index, weights)
    expected = (grad[:, None] * x[index]).sum(2)
    torch.testing.assert_close(torch.autograd.grad(out, weights, grad)[0], expected)

    x, grad[2] = x.detach().index_fill(0, index[0, :1], bad).requires_grad_(), bad
    assert torch.equal(reference.mix(x, index, weights)[1:], x[1:])
    for factors in weights, weights.detach():
        out = mix(x, index, factors)
        assert torch.equal(out[1:], x[1:])
        assert torch.equal(torch.autograd.grad(out, x, grad)[0][:2], grad[:2])
