"""What every mixer shares: a method of one's own, partners, and mixing in place."""

import dataclasses

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import adamix_ext
from adamix_ext.nn import (
    ManifoldMixUp,
    MixBinaryCrossEntropyLoss,
    MixCrossEntropyLoss,
    Mixer,
    MixUp,
    Plan,
    batch,
    mixed_accuracy,
)
from adamix_ext.nn.cut_or_blend import CutOrBlend

Y = torch.arange(6)
X = F.one_hot(Y, 12).float()[..., None, None].repeat(1, 1, 6, 5)  # each sample is its own label


class EvenPairs(Mixer):
    def draw(self, x, y, key):
        self.seen = x, y
        index, weights = adamix_ext.sample_plan(len(x), 2, 1.0, key)
        return Plan(index, torch.full_like(weights, 0.5))


class Subclassed(MixUp):
    draw = EvenPairs.draw


@pytest.mark.parametrize("kind", [EvenPairs, Subclassed])
def test_a_method_of_ones_own_gets_labels_prob_and_the_compiler(device, kind):
    mixer, x, y = kind(12), X.to(device), Y.to(device)
    torch.compiler.reset()
    for run in mixer, torch.compile(mixer.to(device), fullgraph=True, backend="aot_eager"):
        mixed, soft = run(x, y)
        assert_close(mixed.mean((2, 3)), soft)
        assert (soft.amax(1) == 0.5).all()
    mixer.prob = 0.25
    shares = mixer.sample(torch.zeros(8000, device=device)).weights[:, 0]
    assert (shares == 0.5).float().mean().item() == pytest.approx(0.25, abs=0.02)
    assert (shares == 1).float().mean().item() == pytest.approx(0.75, abs=0.02)


def test_a_wrapper_takes_it_with_its_settings():
    model = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
    wrapper = ManifoldMixUp(model, ["0"], mixer=EvenPairs(12, smoothing=0.1))
    loss = wrapper(X, Y)
    assert_close(loss, F.cross_entropy(wrapper.logits, wrapper.logits, label_smoothing=0.1))
    assert (wrapper.plan.weights == 0.5).all()


def test_a_plan_is_a_frozen_dataclass():
    plan = MixUp(cutmix_alpha=1.0).sample(X)
    with pytest.raises(dataclasses.FrozenInstanceError):
        plan.weights = None
    assert dataclasses.replace(plan, boxes=None).boxes is None


def test_a_batch_is_cut_or_blended_whole():
    mixer = CutOrBlend(MixUp(), 1.0, 0.3)
    plans = [mixer.sample(torch.zeros(16, 1, 32, 32)) for _ in range(1000)]
    assert sum(bool(plan.boxes.any()) for plan in plans) == pytest.approx(300, abs=45)
    assert all(plan.boxes.any(1).all() or not plan.boxes.any() for plan in plans)


@pytest.mark.parametrize("options", [{}, {"fold": 3}, {"cutmix_alpha": 1.0, "inplace": True}])
@pytest.mark.parametrize("rows", [1, 6])
def test_each_row_is_mixed_with_the_partners(device, options, rows):
    x, y = X[:rows].to(device), Y[:rows].to(device)
    partner = x.roll(6, 1), y + 6
    mixed, soft = MixUp(12, **options)(x.clone(), y, partner=partner)
    assert_close(mixed.mean((2, 3)), soft)
    assert torch.equal(soft[:, :rows], soft.diagonal().diag())
    assert soft[:, 6:].any()


def test_a_partner_of_dicts_and_what_draw_sees():
    mixer, other = EvenPairs(12, roles={"id": "keep"}), X.roll(6, 1)
    mixed = mixer({"image": X, "label": Y, "id": Y}, partner={"label": Y + 6, "image": other})
    assert_close(mixed["image"].mean((2, 3)), mixed["label"])
    mixer(X, Y, partner=(other, Y + 6))
    assert_close(mixer.seen, (other, Y + 6))


@pytest.mark.parametrize(
    "score", [MixCrossEntropyLoss(), MixBinaryCrossEntropyLoss(), mixed_accuracy]
)
@pytest.mark.parametrize("one_hot", [False, True])
def test_the_losses_take_the_partner_and_refuse_to_go_without(score, one_hot):
    mixup, logits = MixUp(12, cutmix_alpha=1.0), torch.randn(6, 12)
    y, y2 = (F.one_hot(ids, 12).float() if one_hot else ids for ids in (Y, Y + 6))
    plan = mixup.sample(X, y, partner=(X.roll(6, 1), y2))
    soft = plan.apply(X, partner=X.roll(6, 1)).mean((2, 3))
    assert_close(score(logits, y, plan, partner=y2), score(logits, soft))
    for call in lambda: score(logits, y, plan), lambda: plan.apply(X), lambda: mixup(X, plan=plan):
        with pytest.raises(ValueError, match="pass partner="):
            call()


@pytest.mark.parametrize(
    ("partner", "message"),
    [
        (X, r"must be \(x2, y2\)"),
        ((X, None), "For unlabelled data"),
        ((X[:4], Y[:4]), r"must have shape \(6, 12, 6, 5\)"),
        (({"image": X}, Y), "laid out as the first"),
        ((X.double(), Y), "must be torch.float32"),
    ],
)
def test_a_partner_that_does_not_fit_is_refused(partner, message):
    with pytest.raises(ValueError, match=message):
        MixUp(12)(X, Y, partner=partner)


@pytest.mark.parametrize("cutmix_alpha", [0.0, 1.0])
def test_in_place_a_view_of_another_input_is_mixed_once(device, cutmix_alpha):
    x, mixup = (
        torch.randn(6, 4, 5, 7, device=device),
        MixUp(cutmix_alpha=cutmix_alpha, inplace=True),
    )
    plan = mixup.sample(x)
    expected = plan.apply(x)
    mixup({"colours": x[:, :3], "all": x, "again": x, "depth": x[:, 3]}, plan=plan)
    assert_close(x, expected)
    before = x.clone()
    with pytest.raises(ValueError, match="share memory"):
        mixup((x[:-1], x[1:]))
    assert torch.equal(x, before)


@pytest.mark.parametrize("options", [{}, {"fold": 5}, {"cutmix_alpha": 1.0}], ids=str)
def test_equal_rows_of_float64_stay_as_they_are(device, options):
    x = torch.full((50, 1, 3, 5), 1.7e9 + 0.125, dtype=torch.float64, device=device)
    for mixed in MixUp(**options)(x, x[:, 0, 0, 0]):
        assert (mixed - x.flatten()[0]).abs().max() < 1e-6


def test_roles_are_decided_once_for_each_signature(monkeypatch):
    calls, decide = [], batch.decide
    monkeypatch.setattr(batch, "_SCHEMAS", {})
    monkeypatch.setattr(batch, "decide", lambda *given: calls.append(1) or decide(*given))
    mixup = MixUp(12)
    for _ in range(3):
        mixup(X, Y.int())
        mixup({"image": X, "label": Y, "names": list("abcdef")})
    assert len(calls) == 2
    mixup.num_classes = 20
    assert mixup(X, Y)[1].shape == (6, 20)
    with pytest.raises(ValueError, match="no target uses num_classes"):
        mixup(X, Y.float())
