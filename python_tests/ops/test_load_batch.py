import random

import helpers as h
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from torch.testing import assert_close

from adamix_ext import load_batch, reference, sample_cutmix_plan

NARROW = [torch.float32, torch.float16, torch.bfloat16]


@given(
    image=st.tuples(st.integers(1, 33), st.integers(1, 33), st.integers(1, 5)),
    batch=st.sampled_from([0, 1, 9]),
    pad=st.sampled_from([0, 1, 4, 40]),
    flip=st.booleans(),
    dtype=st.sampled_from([torch.float32, torch.float16, torch.bfloat16]),
    layout=h.layouts,
)
def test_any_shape_layout_and_dtype(backend, image, batch, pad, flip, dtype, layout):
    images = h.random_data((6, *image), torch.uint8, backend, layout)
    mean, std = torch.rand(2, image[2], device=backend) * 100 + 20
    arguments = (
        images,
        torch.randint(6, (batch,), device=backend),
        mean,
        std,
        h.key_of(2, backend),
        pad,
        flip,
    )
    out = load_batch(*arguments, dtype)
    h.assert_accurate(
        out,
        reference.load_batch(*arguments, dtype),
        reference.load_batch(*arguments, torch.float64),
    )
    assert out.is_contiguous(memory_format=torch.channels_last)


def test_every_crop_and_flip_is_equally_likely(backend):
    image = torch.arange(1, 17, dtype=torch.uint8, device=backend).view(4, 4)
    padded = F.pad(image, (1, 1, 1, 1)).float()
    crops = [padded[y : y + 4, x : x + 4] for y in range(3) for x in range(3)]
    choices = torch.stack(crops + [crop.flip(1) for crop in crops])
    zero, one = torch.tensor([[0.0], [1.0]], device=backend)
    rows = torch.arange(3600, device=backend)
    out = load_batch(
        image[None, :, :, None].expand(3600, 4, 4, 1), rows, zero, one, pad=1, flip=True
    )
    counts = (out == choices).flatten(2).all(2).sum(0)
    assert counts.sum() == 3600
    assert stats.chisquare(counts.cpu()).pvalue > 0.001


@settings(max_examples=200)
@given(
    image=st.tuples(
        st.sampled_from([1, 5, 16, 70]),
        st.sampled_from([1, 7, 8, 24, 45, 136]),
        st.sampled_from([1, 2, 3, 3, 3, 4]),
    ),
    types=st.tuples(st.sampled_from([torch.uint8, torch.uint8, *NARROW]), st.sampled_from(NARROW)),
    layout=st.sampled_from(
        ["planes", "planes", "contiguous", "contiguous", "misaligned", "strided"]
    ),
    channels_last=st.booleans(),
    moves=st.sampled_from([(0, False), (0, True), (3, False), (3, True), (50, True)]),
    mix=st.sampled_from([None, 1, 2, 2, 3, "cut", "cut"]),
    erase=st.sampled_from([{}, {"erase": 0.7}, {"erase": 1.0, "erase_value": 2.5}]),
    noise_std=st.sampled_from([0.0, 0.0, 0.3]),
    gathers=st.booleans(),
)
def test_every_step_in_every_layout(
    backend, image, types, layout, channels_last, moves, mix, erase, noise_std, gathers
):
    images = h.random_data((5, *image), types[0], backend, layout)
    if layout == "planes":
        images = images.permute(0, 3, 1, 2).contiguous().permute(0, 2, 3, 1)
    scale = 100 if types[0] == torch.uint8 else 1
    mean, std = (torch.rand(2, image[2], device=backend) + 0.3) * scale
    rows = torch.tensor([4, 0, 0, 2], device=backend) if gathers else None
    options = {"channels_last": channels_last, "noise_std": noise_std, **erase}
    if mix:
        index, weights = h.random_plan(4 if gathers else 5, 6, 2 if mix == "cut" else mix, backend)
        weights[0], weights[1, 0] = 0, 0
        boxes = h.random_boxes(6, image[:2], backend) if mix == "cut" else None
        options |= {"index": index, "weights": weights, "boxes": boxes}
    arguments = images, rows, mean, std, h.key_of(11, backend), *moves
    out = load_batch(*arguments, types[1], **options)
    plain, exact = (
        reference.load_batch(*arguments, to, **options) for to in (types[1], torch.float64)
    )
    if noise_std or erase:  # the noise has float32's precision, on a GPU to 5e-6
        assert_close(out.double(), exact, rtol=torch.finfo(types[1]).eps, atol=2e-5)
    else:
        h.assert_accurate(out, plain, exact)
    assert (out.movedim(1, -1) if channels_last else out).is_contiguous()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("channels_last", [False, True])
def test_a_batch_beyond_the_cache(dtype, channels_last):
    images = torch.randint(256, (48, 3, 281, 290), dtype=torch.uint8).permute(0, 2, 3, 1)
    key, scale = h.key_of(3), torch.full((3,), 99.0)
    index, weights, boxes = sample_cutmix_plan(48, 281, 290, 1.0, key, cutmix_prob=0.5)
    options = {"index": index, "weights": weights, "boxes": boxes, "channels_last": channels_last}
    options |= {"erase": 0.5, "erase_value": 7.0}
    arguments = images, None, scale, scale, key, 0, True, dtype
    assert_close(load_batch(*arguments, **options), reference.load_batch(*arguments, **options))


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_bfloat16_rounds_a_tie_to_even(backend, channels):
    images = torch.randint(256, (2, 9, 31, channels), dtype=torch.uint8)
    mean, std = torch.arange(channels) * 200.0, 2.0 ** torch.arange(channels)
    exact = ((images.float().mean(0, keepdim=True) - mean) / std).movedim(-1, 1)
    plan = torch.tensor([[0, 1]]), torch.full((1, 2), 0.5)
    images, mean, std, index, weights = (x.to(backend) for x in (images, mean, std, *plan))
    out = load_batch(images, None, mean, std, dtype=torch.bfloat16, index=index, weights=weights)
    assert torch.equal(out.cpu(), exact.bfloat16())


def test_a_source_that_does_not_show_spreads_no_nan(backend):
    images = torch.ones(2, 6, 16, 3, device=backend).index_fill(0, h.key_of(1, backend), torch.nan)
    zero, index = torch.zeros(3, device=backend), torch.tensor([[0, 1]] * 2, device=backend)
    weights = torch.tensor([[1.0, 0.0], [0.5, 0.5]], device=backend)
    boxes = torch.tensor([[0, 0, 0, 0], [1, 2, 3, 5]], device=backend)
    out = load_batch(images, None, zero, zero + 1, index=index, weights=weights, boxes=boxes)
    assert out.isnan().sum((1, 2, 3)).tolist() == [0, 3 * 2 * 3]


def test_erased_boxes_have_timms_distribution(backend):
    erasing = pytest.importorskip("timm.data.random_erasing").RandomErasing(0.6, device="cpu")
    random.seed(0)
    ones, zero = torch.ones(3000, 1, 20, 30), torch.zeros(1, device=backend)
    ours = load_batch(
        ones.to(backend).movedim(1, -1), None, zero, zero + 1, erase=0.6, erase_value=0
    )

    def sides_and_corners(images):
        lines, columns = ((images[:, 0] == 0).any(axis).byte() for axis in (2, 1))
        return lines.sum(1), columns.sum(1), lines.argmax(1), columns.argmax(1)

    for pair in zip(sides_and_corners(ours.cpu()), sides_and_corners(erasing(ones)), strict=True):
        assert stats.ks_2samp(*pair).pvalue > 1e-3


def test_the_box_holds_unit_noise_and_the_rest_the_added_noise(backend):
    images, one = torch.full((40, 32, 32, 3), 50.0, device=backend), torch.ones(3, device=backend)
    out = load_batch(images, None, one * 0, one, erase=1.0, noise_std=0.5).flatten().cpu()
    assert stats.kstest(out[out < 25] / 1.25**0.5, "norm").pvalue > 1e-3
    assert stats.kstest((out[out > 25] - 50) / 0.5, "norm").pvalue > 1e-3
