"""Labels and losses for each pixel, frame or token."""

import helpers as h
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import adamix_ext as ax
from adamix_ext import reference
from adamix_ext.layout import to_channels_last

ARRANGEMENTS = {
    "planar": lambda x: x,
    "classes last": to_channels_last,
    "shifted tokens": lambda x: to_channels_last(torch.cat((x, x), 2))[:, :, : x.size(2)],
    "strided": lambda x: h.in_layout(x, "strided"),
    "misaligned": lambda x: h.in_layout(x, "misaligned"),
}
arrangements = st.sampled_from(list(ARRANGEMENTS))
sizes = st.sampled_from([(1,), (5,), (40,), (3, 7), (2, 3, 4), (33, 35), (0,)])
class_counts = st.sampled_from([1, 2, 15, 37])


@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_unmixed_it_is_pytorchs_loss(backend, arrangement, reduction):
    logits = torch.randn(3, 11, 4, 5, dtype=torch.float64, device=backend)
    logits, weight = ARRANGEMENTS[arrangement](logits), torch.rand_like(logits[0, :, 0, 0])
    labels = torch.randint(12, (3, 4, 5), device=backend)
    plan = torch.arange(3, device=backend)[:, None], torch.ones(3, 1, device=backend)
    assert_close(
        ax.mix_cross_entropy(logits, labels, *plan, 0.2, 11, reduction, weight),
        F.cross_entropy(logits, labels, weight, None, 11, None, reduction, 0.2),
    )
    soft = torch.rand_like(logits)
    assert_close(
        ax.soft_cross_entropy(logits, soft, reduction.replace("mean", "row_mean")),
        F.cross_entropy(logits, soft, reduction=reduction),
    )


def test_labels_follow_the_cut(backend):
    masks = torch.randint(5, (6, 8, 9), device=backend)
    index, weights, boxes = ax.sample_cutmix_plan(6, 8, 9, 1.0, h.key_of(1, backend))
    cut = ax.cutmix(masks.float(), index, weights, boxes).long()
    assert not torch.equal(cut, masks)
    soft = ax.soft_labels(masks, index, weights, 4, 0.0, 4, boxes)
    assert torch.equal(soft, F.one_hot(cut, 5)[..., :4].movedim(-1, 1).float())
    logits = torch.randn(6, 4, 8, 9, device=backend)
    expected = F.cross_entropy(logits, cut, ignore_index=4)
    assert_close(ax.mix_cross_entropy(logits, masks, index, weights, 0.0, 4, boxes=boxes), expected)
    assert_close(ax.soft_cross_entropy(logits, soft), expected)


@given(
    size=sizes,
    classes=class_counts,
    dtype=h.floating,
    arrangement=arrangements,
    fold=st.sampled_from([1, 3, "cut", "cut last"]),
    options=st.tuples(
        st.sampled_from([0.0, 0.1]), st.just(-100), st.sampled_from(["mean", "none"])
    ),
    weight_axes=st.integers(0, 2),
    wanted=st.sampled_from([(0, 1), (0,), (1,)]),
)
def test_any_shape_layout_and_dtype(
    backend, size, classes, dtype, arrangement, fold, options, weight_axes, wanted
):
    labels = torch.randint(-1, classes, (3, *size), device=backend)
    labels[labels < 0] = -100
    cuts = {"cut": size, "cut last": size[-1:]}
    boxes = h.random_boxes(2, cuts[fold], backend) if fold in cuts else None
    exact = torch.promote_types(dtype, torch.float32)
    index, weights = h.random_plan(3, 2, 2 if fold in cuts else fold, backend, dtype=exact)
    scales = torch.rand((2, classes)[-weight_axes:], device=backend) + 0.5 if weight_axes else None

    def of(ops):
        return lambda z, w: (
            ops.mix_cross_entropy(z, labels, index, w, *options, scales, boxes),
            ops.soft_labels(labels, index, w, classes, *options[:2], boxes) + 0 * z.sum(),
        )

    logits = ARRANGEMENTS[arrangement](h.random_data((2, classes, *size), dtype, backend))
    h.check_against_reference(of(ax), of(reference), [logits, weights], wanted)


@given(
    size=st.one_of(st.just(()), sizes),
    classes=class_counts,
    dtype=h.floating,
    arrangement=st.tuples(arrangements, arrangements),
    reduction=st.sampled_from(["mean", "row_mean", "sum", "none"]),
)
def test_dense_soft_labels(backend, size, classes, dtype, arrangement, reduction):
    logits, target = (h.random_data((3, classes, *size), dtype, backend) for _ in range(2))
    if size:
        logits, target = ARRANGEMENTS[arrangement[0]](logits), ARRANGEMENTS[arrangement[1]](target)
    h.check_against_reference(
        lambda z, t: ax.soft_cross_entropy(z, t.relu(), reduction),
        lambda z, t: reference.soft_cross_entropy(z, t.relu(), reduction),
        [logits, target],
        wanted=(0,),
    )


def test_few_positions_of_many_classes(backend):
    labels, plan = torch.randint(3000, (2, 3), device=backend), h.random_plan(2, 2, 2, backend)
    h.check_against_reference(
        lambda z: ax.mix_cross_entropy(z, labels, *plan, 0.1),
        lambda z: reference.mix_cross_entropy(z, labels, *plan, 0.1),
        [torch.randn(2, 3000, 3, device=backend)],
    )


@pytest.mark.parametrize("arrangement", ["planar", "classes last"])
@pytest.mark.parametrize("padding", [-torch.inf, torch.nan])
@pytest.mark.parametrize("ops", [ax, reference])
def test_ignored_positions_may_have_any_logits(backend, arrangement, padding, ops):
    labels = torch.tensor([[1, -100, 2]], device=backend)
    logits = torch.randn(1, 4, 3, device=backend)
    logits[..., 1] = padding
    logits = ARRANGEMENTS[arrangement](logits).requires_grad_()
    plan = labels[:, :1] * 0, torch.ones(1, 1, device=backend)
    expected = F.cross_entropy(logits[..., ::2], labels[:, ::2])
    for loss in (
        ops.mix_cross_entropy(logits, labels, *plan),
        ops.soft_cross_entropy(logits, ops.soft_labels(labels, *plan, 4)),
    ):
        assert_close(loss, expected)
        assert_close(*(torch.autograd.grad(y, logits, retain_graph=True) for y in (loss, expected)))


@pytest.mark.parametrize("smooth", [False, True], ids=["peaked", "even"])
def test_many_classes_in_planes_are_as_accurate_as_pytorch(backend, smooth):
    if not ax.backends.has_kernels(torch.device(backend)):
        pytest.skip("the reference is PyTorch, whose error here is 4e-6")
    logits = torch.randn(2, 50_000, 5, device=backend) * 3
    target = torch.full_like(logits, 1 / 50_000) if smooth else torch.randn_like(logits).softmax(1)
    exact = F.cross_entropy(logits.double(), target.double(), reduction="none")
    got = ax.soft_cross_entropy(logits, target, "none")
    assert ((got - exact) / exact).abs().max() < 2e-6
