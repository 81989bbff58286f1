import helpers as h
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from adamix_ext import mix_cross_entropy, reference

REDUCTIONS = ["mean", "sum", "none"]


def check(logits, labels, index, weights, *options, **how):
    return h.check_against_reference(
        lambda z, w: mix_cross_entropy(z, labels, index, w, *options),
        lambda z, w: reference.mix_cross_entropy(z, labels, index, w, *options),
        [logits, weights],
        **how,
    )


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("smoothing", [0.0, 0.2])
@pytest.mark.parametrize("weighted", [False, True])
def test_equals_cross_entropy_at_fold_one(backend, reduction, smoothing, weighted):
    logits = torch.randn(6, 11, dtype=torch.float64, device=backend)
    labels = torch.tensor([1, 10, -100, 0, 1, 5], device=backend)
    class_weight = torch.rand_like(logits[0]) if weighted else None
    plan = torch.arange(6, device=backend)[:, None], torch.ones(6, 1, device=backend)
    torch.testing.assert_close(
        mix_cross_entropy(logits, labels, *plan, smoothing, -100, reduction, class_weight),
        F.cross_entropy(
            logits, labels, class_weight, reduction=reduction, label_smoothing=smoothing
        ),
        rtol=1e-13,
        atol=0,
    )


@given(
    sizes=st.tuples(st.integers(1, 9), st.integers(0, 9), st.sampled_from([1, 2, 3, 16])),
    classes=st.sampled_from([1, 2, 10, 100, 1000, 5003]),
    dtype=h.floating,
    options=st.tuples(
        st.sampled_from([0.0, 0.1, 1.0]), st.sampled_from([-100, 0]), st.sampled_from(REDUCTIONS)
    ),
    weighted=st.booleans(),
    layout=h.layouts,
    wanted=st.sampled_from([(0, 1), (0,), (1,)]),
)
def test_any_shape_layout_and_dtype(
    backend, sizes, classes, dtype, options, weighted, layout, wanted
):
    labels = torch.randint(classes, sizes[:1], device=backend)
    labels[1::3] = options[1]
    plan = h.random_plan(*sizes, backend, dtype=torch.promote_types(dtype, torch.float32))
    class_weight = torch.rand(classes, device=backend) + 0.5 if weighted else None
    logits = h.random_data((sizes[1], classes), dtype, backend, layout)
    check(logits, labels, *plan, *options, class_weight, wanted=wanted, grad_layout=layout)


def test_large_logits_and_many_rows(backend):
    logits = torch.randn(700, 37, device=backend) * 30 + 1e5
    labels = torch.randint(37, (700,), device=backend)
    check(logits, labels, *h.random_plan(700, 700, 2, backend), 0.1)


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_masked_classes_without_mass_stay_finite(backend, smoothing):
    logits = torch.randn(2, 300, device=backend)
    logits[:, :200] = -torch.inf
    class_weight = logits[0].isfinite().float() if smoothing else None
    labels = torch.tensor([250, 5], device=backend)
    index = torch.tensor([[0, 1], [0, 0]], device=backend)
    weights = torch.tensor([[1.0, 0.0], [0.5, 0.5]], device=backend)
    results = check(logits, labels, index, weights, smoothing, -100, "mean", class_weight)
    assert all(result.isfinite().all() for result in results)


def test_a_masked_class_with_mass_and_a_nan_logit_are_not_hidden(backend):
    logits = torch.tensor([[-torch.inf, 0, 0], [0, torch.nan, 0]], device=backend)
    labels = torch.zeros(2, dtype=torch.int64, device=backend)
    losses = mix_cross_entropy(logits, labels, *h.random_plan(2, 2, 2, backend), reduction="none")
    assert losses[0] == torch.inf
    assert losses[1].isnan()


def test_mean_of_ignored_labels_is_zero(backend):
    labels = torch.full((3,), -100, device=backend)
    results = check(torch.randn(3, 5, device=backend), labels, *h.random_plan(3, 3, 2, backend))
    assert not any(result.any() for result in results)
