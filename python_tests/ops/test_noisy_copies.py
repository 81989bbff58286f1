import helpers as h
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from adamix_ext import noisy_copies, reference
from adamix_ext.reference import philox

# The known-answer vectors of Random123's Philox4x32-10: counter, key, result.
KNOWN_ANSWERS = [
    ("0 0 0 0", 0, "6627e8d5 e169c58d bc57ac4c 9b00dbd8"),
    ("ffffffff ffffffff ffffffff ffffffff", -1, "408f276d 41c83b0e a20bc7c6 6d5451fd"),
    (
        "243f6a88 85a308d3 13198a2e 03707344",
        0x299F31D0A4093822,
        "d16cfe09 94fdcceb 5001e420 24126ea1",
    ),
]


def noise(shape, device, copies=1, key=1, **options):
    zeros = torch.zeros(shape, device=device)
    out = noisy_copies(zeros, copies, 1.0, h.key_of(key, device), original=False, **options)
    return out.view(copies, *shape).cpu()


@pytest.mark.parametrize(("counter", "key", "expected"), KNOWN_ANSWERS)
def test_philox_known_answers(counter, key, expected):
    words = philox.philox([torch.tensor(int(word, 16)) for word in counter.split()], h.key_of(key))
    assert " ".join(f"{int(word):08x}" for word in words) == expected


@pytest.mark.parametrize("key", [0, -1, 0x299F31D0A4093822])
def test_every_backend_draws_that_philox(backend, key):
    ids = torch.tensor([0, 2**32 - 1, 2**32, 2**56 - 1])
    part = {"first_copy": 2**32 - 2, "original": False}
    expected = reference.noisy_copies(
        torch.zeros(4, 9000), 2, 1.0, h.key_of(key), row_ids=ids, **part
    )
    got = noise((4, 9000), backend, 2, key, first_copy=2**32 - 2, row_ids=ids.to(backend))
    torch.testing.assert_close(got.flatten(0, 1), expected, rtol=0, atol=1e-5)


@given(
    rows=st.sampled_from([0, 1, 3, 70]),
    row=h.row_shapes,
    dtype=h.data_types,
    layouts=st.tuples(h.layouts, h.layouts),
    copies=st.integers(0, 5),
    original=st.booleans(),
    std_axes=st.lists(st.booleans(), max_size=4),
    wanted=st.sampled_from([(0, 1), (0,), (1,)]),
)
def test_any_shape_layout_and_dtype(
    backend, rows, row, dtype, layouts, copies, original, std_axes, wanted
):
    x = h.random_data((rows, *row), dtype, backend, layouts[0])
    std_shape = [size if kept else 1 for size, kept in zip(row[::-1], std_axes, strict=False)][::-1]
    part = h.key_of(5, backend), original, 3, torch.randint(99, (rows,), device=backend)
    # The noise has float32's precision in every dtype, and gives its std's gradient the same.
    std = torch.rand(std_shape, device=backend)
    x = x.requires_grad_(dtype != torch.uint8 and 0 in wanted)
    std = std.requires_grad_(dtype != torch.uint8 and 1 in wanted)
    got, expected = (
        noisy_copies(x, copies, std, *part),
        reference.noisy_copies(x, copies, std, *part),
    )
    if dtype == torch.uint8:
        torch.testing.assert_close(got, expected, rtol=0, atol=1)
        assert (got != expected).sum() <= 1 + got.numel() / 10_000
        return
    rounding = max(torch.finfo(dtype).eps, 1e-6)
    torch.testing.assert_close(got, expected, rtol=rounding, atol=1e-5)
    grad = h.random_data(got.shape, dtype, backend, layouts[1])
    if 0 in wanted:
        exact = grad.double().view(copies + original, *x.shape).sum(0)
        h.assert_accurate(
            torch.autograd.grad(got, x, grad, retain_graph=True)[0], exact.to(dtype), exact
        )
    if 1 in wanted:
        grads = [torch.autograd.grad(y, std, grad)[0] for y in (got, expected)]
        terms = max(got.numel() / max(std.numel(), 1), 1)
        torch.testing.assert_close(*grads, rtol=1e-5, atol=1e-5 * terms**0.5)


def test_noise_is_standard_normal(backend):
    values = noise((50, 1000), backend, 8).flatten().double()
    assert stats.kstest(values, "norm").pvalue > 0.001
    assert abs(stats.kurtosis(values)) < 4 * (24 / len(values)) ** 0.5
    assert (
        stats.binomtest(int((values.abs() > 3.5).sum()), len(values), 2 * stats.norm.sf(3.5)).pvalue
        > 0.001
    )


def test_copies_rows_positions_and_neighbouring_keys_are_independent(backend):
    first = noise((2, 40_000), backend, 2, key=7)
    others = [noise((1, 40_000), backend, key=key)[0] for key in (8, 7 + 2**32)]
    shifted = [first[0, :1].roll(step, 1) for step in (1, 2, 4)]
    series = torch.cat([first.flatten(0, 1), *others, *shifted])
    for values in series, series.square():
        assert (values.corrcoef() - torch.eye(len(values))).abs().max() < 4.5 / 40_000**0.5


@pytest.mark.parametrize("length", [1, 15, 100, 2051])
def test_any_part_of_a_key_is_the_same_bits(backend, length):
    whole, ids = noise((40, length), backend, 5), torch.randperm(40)[:13]
    part = noise((13, length), backend, 2, first_copy=3, row_ids=ids.to(backend))
    assert torch.equal(part, whole[3:, ids])


def test_noise_follows_memory_order(backend):
    x = torch.zeros(2, 3, 4, 5, device=backend).contiguous(memory_format=torch.channels_last)
    out = noisy_copies(x, 1, 1.0, h.key_of(1, backend), original=False)
    assert torch.equal(out.permute(0, 2, 3, 1).view(2, 60).cpu(), noise((2, 60), backend)[0])


def test_mean_and_clip_leave_the_original_alone(backend):
    x = torch.full((3, 50), 2.0, device=backend)
    arguments = 2, 1.0, h.key_of(1, backend)
    expected = torch.cat((x.cpu(), (noise((3, 50), backend, 2).flatten(0, 1) + 0.5).clamp(0, 1)))
    for values in x, x.clone().requires_grad_():
        out = noisy_copies(values, *arguments, mean=-1.5, clip=(0.0, 1.0))
        torch.testing.assert_close(out.cpu(), expected)


def test_torch_ops_keeps_the_gradient_of_a_one_element_std(device):
    std = torch.tensor(0.5, device=device, requires_grad=True)
    out = torch.ops.adamix.noisy_copies(torch.zeros(4, 3, device=device), 2, std)
    torch.testing.assert_close(torch.autograd.grad(out.sum(), std)[0], out.sum() / 0.5)


def test_manual_seed_repeats_and_calls_differ(device):
    x = torch.zeros(4, 8, device=device)
    first, second = noisy_copies(x, 1, 1), noisy_copies(x, 1, 1)
    torch.manual_seed(0)
    assert torch.equal(noisy_copies(x, 1, 1), first)
    assert not torch.equal(first, second)


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize("row", [(3, 2, 2), (3, 20, 30)])
@pytest.mark.parametrize("std_row", [(1, 1, 1), (3, 1, 1), None])
def test_a_std_for_each_sample(backend, layout, row, std_row):
    x, key = h.random_data((7, *row), torch.float32, backend, layout), h.key_of(3, backend)
    std = torch.rand(7, *std_row or row, device=backend, requires_grad=True)
    out = noisy_copies(x, 2, std, key, original=False).unflatten(0, (2, 7))
    expected = x + std * noisy_copies(0 * x, 2, 1.0, key, original=False).unflatten(0, (2, 7))
    torch.testing.assert_close(out, expected)
    torch.testing.assert_close(reference.noisy_copies(x, 2, std, key)[7:], out.flatten(0, 1))
    grad = torch.randn_like(out)
    grads = [torch.autograd.grad(y, std, grad) for y in (out, expected)]
    torch.testing.assert_close(*grads, rtol=1e-5, atol=1e-5 * x[0].numel() ** 0.5)


def test_a_vector_std_is_a_rows_even_where_it_could_be_the_samples(device):
    out = noisy_copies(torch.zeros(2, 2, device=device), 1, torch.tensor([0.0, 1.0], device=device))
    assert (out[2:] != 0).tolist() == [[False, True]] * 2


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("original", [True, False])
def test_the_usual_call_gives_the_bits_of_one_with_every_option(backend, dtype, original):
    x, key = h.random_data((259, 8200), dtype, backend), h.key_of(7, backend)
    std, ids = torch.tensor(0.3, device=backend), torch.arange(259, device=backend)
    usual = noisy_copies(x, 2, 0.3, key, original, 5)
    assert torch.equal(usual, noisy_copies(x, 2, std, key, original, 5, ids, clip=(-99, 99)))
