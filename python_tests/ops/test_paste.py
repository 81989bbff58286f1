import itertools

import helpers as h
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from adamix_ext import paste, reference
from adamix_ext.layout import is_channels_last

sides = st.one_of(st.integers(1, 12), st.sampled_from([33, 64, 150]))
sizes = st.tuples(st.integers(1, 20), sides)
layers = st.sampled_from([(), (1,), (3,), (4,), (7,), (2, 3)])


def random_windows(rows, fold, size, out_size, device, dtype=torch.int32):
    """Some are empty, some reach outside, and some keep their size."""
    inside = h.random_boxes(rows * fold, size, "cpu").clamp(min=0)
    inside = inside.minimum(torch.tensor(size * 2))
    outside = h.random_boxes(rows * fold, out_size, "cpu") + torch.tensor([-2, -3, 2, 3])
    moved = inside + torch.randint(-2, 3, (rows * fold, 2)).repeat(1, 2)
    outside = torch.where(torch.rand(rows * fold, 1) < 0.25, moved, outside)
    return torch.cat((inside, outside), 1).view(rows, fold, 8).to(device, dtype)


def stretched(image, length):
    """Along the last axis, by a matrix. F.interpolate rounds its positions, and this does not."""
    count, unit = image.size(-1), 2 * length
    centres = ((2 * torch.arange(length) + 1) * count - length).clamp(0, (count - 1) * unit)
    distances = (centres - unit * torch.arange(count)[:, None]).abs()
    return image @ ((unit - distances).clamp(min=0).double() / unit)


def by_definition(x, index, windows, size, fill):
    """The definition, in float64, on a canvas with room for all that reaches outside."""
    margin = 200
    flat = x.cpu().double().reshape(len(x), 1, -1, *x.shape[-2:])
    out = flat.new_full((len(index), flat.size(2), *(side + 2 * margin for side in size)), fill)
    for row, j in itertools.product(*map(range, index.shape)):
        t, l, b, r, top, left, bottom, right = windows[row, j].tolist()  # noqa: E741
        if min(b - t, r - l, bottom - top, right - left) > 0:
            box = flat[index[row, j].item(), ..., t:b, l:r]
            scaled = stretched(stretched(box, right - left).mT, bottom - top).mT
            out[row, :, margin + top : margin + bottom, margin + left : margin + right] = scaled
    return out[..., margin:-margin, margin:-margin].reshape(len(index), *x.shape[1:-2], *size)


@settings(max_examples=50)
@given(layers, sizes, sizes, st.integers(1, 4), h.data_types, h.layouts, h.integers)
def test_images_are_interpolated(backend, layer, size, out_size, fold, dtype, layout, integer):
    x = h.random_data((3, *layer, *size), dtype, backend, layout)
    index = h.random_plan(3, 2, fold, backend, integer)[0]
    windows = random_windows(2, fold, size, out_size, backend, integer)
    out = paste(x, index, windows, out_size, 7)
    exact = by_definition(x, index, windows, out_size, 7)
    assert (out.shape, out.dtype) == (exact.shape, dtype)
    assert is_channels_last(out) == is_channels_last(x) or out_size == (1, 1)
    if dtype == torch.uint8:  # half a level for rounding, and the documented hundredth
        assert (out.cpu() - exact).abs().max() <= 0.51
    else:
        h.assert_accurate(out.cpu(), exact.to(dtype), exact)


@settings(max_examples=40)
@given(
    layers,
    sizes,
    sizes,
    st.sampled_from([torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]),
    h.layouts,
)
def test_ids_are_copied_exactly(backend, layer, size, out_size, dtype, layout):
    ids = torch.randint(-(2**62), 2**62, (3, *layer, *size))
    ids = h.in_layout((ids > 0 if dtype == torch.bool else ids.to(dtype)).to(backend), layout)
    index, windows = (
        h.random_plan(3, 2, 3, backend)[0],
        random_windows(2, 3, size, out_size, backend),
    )
    arguments = ids, index, windows, out_size, -100 if dtype.is_signed else 1, True
    assert torch.equal(paste(*arguments), reference.paste(*arguments))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.bfloat16, torch.int64])
def test_nearest_takes_the_pixel_under_each_centre(backend, dtype):
    x = torch.arange(7 * 41, device=backend).view(1, 1, 7, 41).remainder(251).to(dtype)
    windows = torch.tensor([[[0, 0, 7, 41, 0, 0, 17, 23]]], device=backend)
    out = paste(x, windows[..., 0], windows, (17, 23), nearest=True)
    assert torch.equal(out, F.interpolate(x.double(), (17, 23), mode="nearest-exact").to(dtype))


def test_a_pixel_that_has_no_share_does_not_show(backend):
    x = torch.tensor([[[1, torch.inf, torch.nan, 4]] * 2], device=backend)
    windows = torch.tensor([[[0, 0, 2, 4, 0, 0, 3, 4]]], device=backend)
    out = paste(x, windows[..., 0], windows, (3, 4))
    torch.testing.assert_close(out, x[:, :1].expand(1, 3, 4), equal_nan=True)


def test_a_large_image_keeps_exact_positions(backend):
    x = torch.rand(1, 1, 2, 70_001, device=backend)
    windows = torch.tensor([[[0, 0, 2, 70_001, 0, -50_000, 2, 49_991]]], device=backend)
    centres = (np.arange(50_000, 99_991) + 0.5) * 70_001 / 99_991 - 0.5
    exact = np.interp(centres, np.arange(70_001), x[0, 0, 1].cpu())
    out = paste(x, windows[..., 0], windows, (2, 49_991))
    torch.testing.assert_close(out[0, 0, 1].cpu(), torch.from_numpy(exact).float())


def test_the_gradient(device):
    x = torch.randn(3, 2, 5, 6, dtype=torch.float64, device=device, requires_grad=True)
    index, windows = h.random_plan(3, 2, 2, device)[0], random_windows(2, 2, (5, 6), (4, 7), device)
    assert torch.autograd.gradcheck(
        lambda x: paste(x, index, windows, (4, 7)), x, nondet_tol=1e-12, fast_mode=True
    )


def test_empty_batches_and_sizes(backend):
    x, windows = torch.ones(2, 3, 4, 4, device=backend), torch.zeros(2, 1, 8, device=backend).int()
    assert paste(x, windows[:0, :, 0], windows[:0], (5, 5)).shape == (0, 3, 5, 5)
    assert paste(x, windows[..., 0], windows, (0, 5)).shape == (2, 3, 0, 5)
    assert paste(x[..., :0], windows[..., 0], windows, (2, 2), 3).unique().tolist() == [3]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": torch.ones(2, 4, 4).long()}, "nearest=True"),
        ({"x": torch.ones(2, 4)}, r"x must have shape \(N, ..., H, W\)"),
        ({"x": torch.ones(2, 4, 4).byte(), "fill": -100}, "fill must be a value of torch.uint8"),
        ({"size": (4,)}, r"size must be \(height, width\)"),
        ({"size": (4, -1)}, r"must lie in \[0, 2\^20\]"),
        ({"index": torch.tensor([[2]])}, r"index must lie in \[0, 2\)"),
        ({"windows": torch.zeros(1, 1, 8)}, "windows must be int32 or int64"),
        ({"windows": torch.zeros(1, 1, 4).long()}, r"windows must have shape \(1, 1, 8\)"),
        ({"windows": torch.tensor([[[0, 0, 5, 4, 0, 0, 4, 4]]])}, "first box in the source"),
        ({"windows": torch.tensor([[[0, 0, 4, 4, 0, 0, 4, 2**32 + 4]]])}, r"within 2\^20"),
    ],
)
def test_refusals(either_backend, change, message):
    windows = torch.tensor([[[0, 0, 4, 4] * 2]])
    arguments = {"x": torch.ones(2, 4, 4), "index": windows[..., 0], "windows": windows}
    with pytest.raises(ValueError, match=message):
        paste(**arguments | {"size": (4, 4)} | change)
