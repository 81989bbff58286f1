"""The reference's quick paths, against its definitions."""

import contextlib
from unittest import mock

import helpers as h
import pytest
import scipy.stats
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import adamix_ext as ax
from adamix_ext import backends, reference
from adamix_ext.nn import MixUp, NoisyCopies, randomness
from adamix_ext.reference import draws, philox


class Recorded(TorchDispatchMode):
    """The reference then reads no value, as on a GPU."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        assert torch.Tag.data_dependent_output not in op.tags
        return op(*args, **(kwargs or {}))


@pytest.fixture(params=[contextlib.nullcontext, Recorded], ids=["host", "device"])
def path(request):
    return request.param


@given(
    dtype=h.data_types,
    layout=st.sampled_from(h.LAYOUTS[:-1]),
    boxes=st.sampled_from([None, "shared", "each", "some"]),
    own_rows=st.booleans(),
    in_place=st.booleans(),
)
def test_mixing_gives_the_kernels_result(path, dtype, layout, boxes, own_rows, in_place):
    x, (index, weights) = h.random_data((6, 3, 5, 7), dtype, "cpu"), h.random_plan(6, 6, 2, "cpu")
    weights[1:3] = torch.eye(2)
    if dtype != torch.uint8:
        x[0, 0], x[4, 1] = torch.nan, -torch.inf
    if own_rows:
        index[:, 0] = torch.arange(6)
    corners = {
        "shared": torch.tensor([[1, -2, 4, 5]] * 6),
        "each": torch.tensor([[row % 3, 1, 4, 2 + row] for row in range(6)]),
        "some": h.random_boxes(6, (5, 7), "cpu"),
    }
    name, plan = (
        ("cutmix", [index, weights, corners[boxes]]) if boxes else ("mix", [index, weights])
    )
    x = h.in_layout(x, layout)
    expected = getattr(ax, name)(x, *plan)
    with path():
        got = getattr(reference, name)(x, *plan, out=x if in_place else None)
    assert got is x if in_place else got.stride() == expected.stride()
    limits = {"atol": 1, "rtol": 0} if dtype == torch.uint8 else {}
    assert_close(got, expected, equal_nan=True, **limits)


def test_autograd_sees_a_cut_in_place():
    x, scale = torch.randn(3, 4, 4), torch.ones((), requires_grad=True)
    loss, (index, weights) = (scale * x).sum(), ax.sample_plan(3, 2, 1.0)
    reference.cutmix(x, index, weights, torch.tensor([[0, 0, 2, 2]] * 3), out=x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("alpha", [1e-3, 0.2, 1.0, 7.0])
@pytest.mark.parametrize("has_gamma", [True, False])
def test_a_plan_with_no_key_has_the_kernels_distribution(monkeypatch, alpha, has_gamma):
    if not has_gamma:
        monkeypatch.setattr(draws, "standard_gamma", mock.Mock(side_effect=NotImplementedError))
    options = {"prob": 0.8, "mixup_alpha": 2 * alpha, "cutmix_prob": 0.4}
    plans = [ops.sample_cutmix_plan(20_000, 9, 30, alpha, **options) for ops in (reference, ax)]
    index = plans[0][0]
    assert torch.equal(index.sort(0).values, index[:, :1].expand(-1, 2))
    assert (index[:, 0] != index[:, 1]).all()
    for got, expected in zip(*([*plan[1].T, *plan[2].T] for plan in plans), strict=True):
        assert (
            scipy.stats.ks_2samp(
                got.round(decimals=5) if got.is_floating_point() else got,
                expected.round(decimals=5) if got.is_floating_point() else expected,
            ).pvalue
            > 1e-4
        )


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize("std", [0.5, torch.tensor([0.5, 1, 2]).view(3, 1, 1)], ids=["one", "each"])
def test_noise_with_no_key_is_normal_and_has_gradients(layout, std):
    x = h.random_data((50, 3, 9, 11), torch.float32, "cpu", layout).requires_grad_()
    std = std.clone().requires_grad_() if torch.is_tensor(std) else std
    out = reference.noisy_copies(x, 3, std, mean=2.0)
    assert out.stride() == ax.noisy_copies(x, 3, std).stride()
    assert torch.equal(out[:50], x)
    normals = ((out[50:].unflatten(0, (3, 50)) - x - 2) / std).detach()
    assert scipy.stats.kstest(normals.flatten(), "norm").pvalue > 1e-4
    out.sum().backward()
    assert (x.grad == 4).all()
    if torch.is_tensor(std):
        assert_close(std.grad.flatten(), normals.sum((0, 1, 3, 4)), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("rank", ["0", "3"])
@pytest.mark.parametrize("own_generator", [False, True])
def test_modules_repeat_under_a_seed_differ_by_rank_and_skip_philox(
    monkeypatch, rank, own_generator
):
    def results(rank):
        monkeypatch.setattr(randomness, "_cached_rank", lambda: int(rank))
        torch.manual_seed(1)
        generator = torch.Generator().manual_seed(2) if own_generator else None
        modules = (
            MixUp(cutmix_alpha=1.0, generator=generator),
            NoisyCopies(1, 1.0, generator=generator),
        )
        return [module(x) for module in modules for _ in range(2)]

    x = torch.randn(8, 3, 6, 6)
    with backends.use("reference"), mock.patch.object(philox, "philox", None):
        first, again, other = results(rank), results(rank), results("1")
    assert all(map(torch.equal, first, again))
    assert not any(map(torch.equal, first, other))
    assert not any(map(torch.equal, first[::2], first[1::2]))
