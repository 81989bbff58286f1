import helpers as h
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from adamix_ext import mix, reference
from adamix_ext.layout import is_channels_last

# Each axis as its cells, and the length of one.
grids = st.one_of(
    st.lists(st.tuples(st.integers(1, 4), st.integers(1, 4)), min_size=1, max_size=4),
    st.sampled_from(
        [
            [(1, 3), (3, 4), (4, 16)],
            [(1, 3), (9, 1), (48, 1)],
            [(1100, 1)],
            [(400, 3)],
            [(2, 2), (3, 700)],
            [(2, 1500)],
            [(5, 1), (1, 17)],
            [(2, 2)] * 5,
            [(1, 2), (2, 1)] * 3,
            [(1, 0), (2, 2)],
        ]
    ),
)


def expanded(x, index, masks):
    """The definition, with the masks in full."""
    for axis, side in enumerate(x.shape[1:], 2):
        masks = masks.repeat_interleave(side // masks.size(axis), axis)
    exact = torch.float64 if x.dtype == torch.float64 else torch.float32
    total = (masks.to(exact) * x.to(exact)[index]).sum(1)
    return (total.round().clamp(0, 255) if x.dtype == torch.uint8 else total).to(x.dtype)


@settings(max_examples=40)
@given(grids, st.integers(0, 5), st.integers(1, 3), h.data_types, h.layouts, st.booleans())
def test_any_grid_with_both_gradients(backend, grid, rows, fold, dtype, layout, boolean):
    cells, sides = [n for n, _ in grid], [n * cell for n, cell in grid]
    x = h.random_data((4, *sides), dtype, backend, layout)
    index = h.random_plan(4, rows, fold, backend)[0]
    masks = torch.rand(rows, fold, *cells, device=backend) / fold
    ways = [(lambda x, f=f: f(x, index, masks < 0.5 / fold)) for f in (mix, expanded)]
    inputs = [x]
    if not boolean:
        ways, inputs = [(lambda x, m, f=f: f(x, index, m)) for f in (mix, expanded)], [x, masks]
    wanted = [] if dtype == torch.uint8 else [0] if dtype == torch.float64 else None
    out = h.check_against_reference(*ways, inputs, wanted)[0]
    assert is_channels_last(out) == is_channels_last(x) or not out.numel()


def test_a_batch_beyond_the_cache():
    x, index = torch.randn(32, 3, 224, 224), h.random_plan(32, 32, 2, "cpu")[0]
    masks = torch.rand(32, 2, 1, 14, 14)
    torch.testing.assert_close(mix(x, index, masks), reference.mix(x, index, masks))


@pytest.mark.parametrize("dtype", [torch.bool, torch.float32])
def test_a_nan_shows_only_where_its_source_does(backend, dtype):
    x = torch.tensor([[1.0] * 16, [torch.nan] * 16], device=backend)
    masks = torch.tensor([[[1, 0], [0, 1]]], device=backend).to(dtype)
    out = mix(x, torch.tensor([[0, 1]], device=backend), masks, out=x[:1])
    assert out.isnan().tolist() == [[False] * 8 + [True] * 8]


@pytest.mark.parametrize("shape", [(2, 2, 1, 3, 4), (2, 2, 4, 4), (2, 3, 1, 4, 4), (2, 2, 1, 0, 4)])
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_any_other_length_is_refused(backend, shape, layout):
    x = h.random_data((2, 3, 8, 8), torch.float32, backend, layout)
    with pytest.raises(ValueError, match=r"divides each further axis.*\(2, 3, 8, 8\)"):
        mix(x, h.random_plan(2, 2, 2, backend)[0], x.new_ones(shape))
