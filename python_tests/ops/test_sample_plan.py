import math

import helpers as h
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import adamix_ext
from adamix_ext import _C, backends, binaries, reference, sample_cutmix_plan, sample_plan


@given(
    n=st.sampled_from([0, 1, 2, 3, 7, 16, 17, 128, 1000]),
    fold=st.integers(1, 6),
    alpha=st.sampled_from([1e-300, 1e-4, 0.2, 1, 2, 1e9, 1e300]),
    key=st.integers(-(2**63), 2**63 - 1),
)
def test_structure(backend, n, fold, alpha, key):
    index, weights = sample_plan(n, fold, alpha, h.key_of(key, backend))
    assert (index.dtype, weights.dtype) == (torch.int64, torch.float32)
    rows = torch.arange(n, device=backend)
    assert torch.equal(index[:, 0], rows)
    assert torch.equal(index.sort(0).values, rows[:, None].expand(n, fold))
    assert n < fold or index.sort(1).values.diff().all()
    assert (weights >= 0).all()
    torch.testing.assert_close(weights.sum(1), torch.ones(n, device=backend))


@pytest.mark.parametrize("alpha", [0.2, 1.0, 2.5, 1e6])
@pytest.mark.parametrize("fold", [2, 4])
def test_weights_are_dirichlet(backend, alpha, fold):
    weights = sample_plan(20_000, fold, alpha, h.key_of(11, backend))[1].cpu()
    # Near 1, float32 has too few values for the test; each weight is below 0.99 often enough.
    marginal = stats.beta(alpha, (fold - 1) * alpha)
    for column in weights.T[[0, -1]]:
        below = column[column < 0.99].double()
        assert stats.kstest(marginal.cdf(below) / marginal.cdf(0.99), "uniform").pvalue > 0.001


@pytest.mark.parametrize("draw", [sample_plan, reference.sample_plan])
def test_a_tiny_alpha_picks_one_side(backend, draw):
    own = draw(20_000, 2, 1e-4, h.key_of(1, backend))[1][:, 0]
    assert ((own > 0.01) & (own < 0.99)).float().mean() < 0.002
    assert own.mean().item() == pytest.approx(0.5, abs=0.015)


@pytest.mark.parametrize("n", [3, 5, 16, 23])
def test_partners_are_uniform_over_neighbouring_keys(device, n):
    index = torch.stack(
        [sample_plan(n, 3, 1.0, h.key_of(key, device))[0] for key in range(4000)]
    ).cpu()
    pairs = (index[:, 0, 1] * n + index[:, 0, 2]).bincount()
    assert (pairs > 0).sum() == (n - 1) * (n - 2)
    assert stats.chisquare(pairs[pairs > 0]).pvalue > 0.001


def test_rows_and_neighbouring_keys_are_independent(backend):
    (index, weights), (next_index, next_weights) = (
        sample_plan(20_000, 2, 1.0, h.key_of(k, backend)) for k in (4, 5)
    )
    series = [
        *index.T,
        next_index[:, 1],
        index[:, 1].roll(1),
        weights[:, 0],
        weights[:, 0].roll(1),
        next_weights[:, 0],
    ]
    assert torch.stack(series).corrcoef().triu(1).abs().max() < 4 / 20_000**0.5


def test_every_backend_agrees_with_the_baseline(backend):
    options = {"prob": 0.8, "mixup_alpha": 0.4, "cutmix_prob": 0.5}
    got = sample_cutmix_plan(500, 32, 24, 1.5, h.key_of(9, backend), **options)
    _C.load_cpu_kernels(binaries.kernel_library("baseline"))
    with backends.use("kernels"):
        expected = sample_cutmix_plan(500, 32, 24, 1.5, h.key_of(9), **options)
    torch.testing.assert_close(got, expected, check_device=False)


def test_one_draw_for_the_batch_and_a_probability(backend):
    key = h.key_of(3, backend)
    assert len(sample_plan(50, 3, 1.0, key, per_sample=False)[1].unique(dim=0)) == 1
    unmixed = sample_plan(10_000, 3, 1.0, key, prob=0.3)[1][:, 0] == 1
    assert unmixed.float().mean().item() == pytest.approx(0.7, abs=0.02)


def test_boxes_match_their_weights(backend):
    _, weights, boxes = sample_cutmix_plan(
        10_000, 20, 30, 1.0, h.key_of(3, backend), cutmix_prob=0.25
    )
    top, left, bottom, right = boxes.T
    assert ((top >= 0) & (top <= bottom) & (bottom <= 20)).all()
    assert ((left >= 0) & (left <= right) & (right <= 30)).all()
    share = (bottom - top) * (right - left) / 600
    torch.testing.assert_close(weights[share > 0, 1], share[share > 0])
    assert (share > 0).float().mean().item() == pytest.approx(0.25, abs=0.02)


@given(
    n=st.sampled_from([0, 1, 2, 3, 7, 16, 17, 100]),
    fold=st.integers(1, 5),
    alpha=st.sampled_from([1e-300, 0.01, 0.2, 1, 2, 1e9]),
    key=st.integers(-(2**63), 2**63 - 1),
    per_sample=st.booleans(),
    size=st.sampled_from([(9,), (1,), (1, 50), (7, 5), (4, 5, 6), (5, 1, 6), (1, 1, 1)]),
)
def test_the_reference_draws_the_same_numbers(backend, n, fold, alpha, key, per_sample, size):
    key, (depth, height, width) = h.key_of(key, backend), (1, 1, *size)[-3:]
    options = {"per_sample": per_sample, "prob": 0.9, "prob_scale": torch.tensor(0.8).to(backend)}
    cuts = {"depth": depth, "cut_axes": len(size), "mixup_alpha": 0.5, "cutmix_prob": 0.7}
    got, expected = (
        (
            ops.sample_plan(n, fold, alpha, key, **options),
            ops.sample_cutmix_plan(n, height, width, 1.5, key, **options, **cuts),
        )
        for ops in (adamix_ext, reference)
    )
    torch.testing.assert_close(got, expected)


def test_every_circle_of_odd_length_is_as_likely(device):
    index = torch.stack([sample_plan(7, 7, 1.0, h.key_of(k, device))[0][0] for k in range(20_000)])
    counts = index.cpu().unique(dim=0, return_counts=True)[1]
    assert len(counts) == 720
    assert stats.chisquare(counts).pvalue > 0.001


@pytest.mark.parametrize("size", [(1000,), (1, 1000), (40, 50), (30, 1, 40), (20, 30, 25)])
def test_boxes_over_any_axes_have_their_weights_share(backend, size):
    depth, height, width = (1, 1, *size)[-3:]
    _, weights, boxes = sample_cutmix_plan(
        4000, height, width, 1.0, h.key_of(3, backend), depth=depth, cut_axes=len(size)
    )
    spans = boxes[:, len(size) :] - boxes[:, : len(size)]
    torch.testing.assert_close(weights[:, 1], spans.prod(1) / math.prod(size))
    # A side s keeps s - s²/4 of its axis after clipping, and s is the root of a uniform share.
    axes = sum(extent > 1 for extent in size)
    side = torch.linspace(0, 1, 10_001) ** (1 / axes)
    assert weights[:, 1].mean().item() == pytest.approx(
        ((side - side**2 / 4) ** axes).mean().item(), rel=0.1
    )


def test_the_kernel_reads_prob_scale(backend):
    key, scale = h.key_of(3, backend), torch.tensor(0.5, device=backend)
    torch.testing.assert_close(
        sample_plan(99, 2, 1.0, key, prob=0.5, prob_scale=scale),
        sample_plan(99, 2, 1.0, key, prob=0.25),
    )


def test_an_infinite_alpha_gives_even_weights(backend):
    weights = sample_plan(40, 4, float("inf"), h.key_of(1, backend))[1]
    assert torch.equal(weights, torch.full_like(weights, 0.25))
