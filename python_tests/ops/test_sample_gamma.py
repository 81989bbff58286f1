import helpers as h
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from adamix_ext import reference, sample_gamma


@given(
    rows=st.sampled_from([0, 1, 7, 16, 300]),
    dtype=h.floating,
    layout=h.layouts,
    first=st.integers(0, 2),
)
def test_any_shape_layout_and_dtype(backend, rows, dtype, layout, first):
    key = h.key_of(-3, backend)
    h.check_against_reference(
        lambda z: sample_gamma(z, key)[first:],
        lambda z: reference.sample_gamma(z, key)[first:],
        [h.random_data((rows, 3), dtype, backend, layout)],
        grad_layout=layout,
    )


def test_gamma_is_uniform_in_a_narrow_region_from_bfloat16_logits(backend):
    logits = torch.tensor([0.485, 0.026, 0.489], device=backend).log().bfloat16().expand(20_000, 3)
    gamma, alpha, delta = sample_gamma(logits, h.key_of(1, backend))
    assert gamma.dtype == alpha.dtype == delta.dtype == torch.float32
    assert stats.kstest(((gamma - alpha) / delta).cpu(), "uniform").pvalue > 0.001
    neighbour = sample_gamma(logits, h.key_of(2, backend))[0]
    correlations = torch.stack((gamma, gamma.roll(1), neighbour)).corrcoef().triu(1)
    assert correlations.abs().max() < 4 / 20_000**0.5


def test_extreme_logits(backend):
    logits = torch.tensor([[1e4, 0, 0], [-torch.inf, 0, -torch.inf], [0, 0, 1e4]], device=backend)
    gamma, alpha, delta = sample_gamma(logits)
    assert (alpha.tolist(), delta.tolist()) == ([1, 0, 0], [0, 1, 0])
    assert gamma[0] == 1 > gamma[1] > gamma[2] == 0
