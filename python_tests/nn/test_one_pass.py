"""AdaMixUp with one_pass=True."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from adamix_ext import reference
from adamix_ext.nn import AdaMixUp, MixCrossEntropyLoss


def small_model():
    return nn.Sequential(nn.Conv2d(1, 4, 3), nn.Tanh(), nn.Flatten(), nn.Linear(4 * 36, 3))


def batch(device="cpu", rows=24):
    return torch.randn(rows, 1, 8, 8, device=device), torch.arange(rows, device=device) % 3


@pytest.mark.parametrize("fold", [2, 4])
def test_loss_and_gradients_are_those_of_one_mixed_batch(device, fold):
    model, (x, y) = small_model().to(device), batch(device)
    ada = AdaMixUp(model, fold=fold, one_pass=True, smoothing=0.1)
    torch.manual_seed(1)
    loss = ada(x, y)
    torch.manual_seed(1)
    mixed, index, weights = ada.mixer.sample(x).apply(x), ada.plan.index, ada.plan.weights
    assert_close(mixed, reference.mix(x, index, weights))
    outside = (weights[:, 0] < 1).float()
    verdicts = ada.discriminator(model[:-1](mixed))[:, 0]
    soft = reference.soft_labels(y, index, weights, 3)
    expected = F.cross_entropy(model(mixed), soft, label_smoothing=0.1)
    expected = expected + 0.1 * F.binary_cross_entropy_with_logits(verdicts, outside)
    assert_close(loss, expected)
    assert_close(*(torch.autograd.grad(v, list(ada.parameters())) for v in (loss, expected)))


@pytest.mark.parametrize("hidden", [False, True])
def test_a_quarter_stays_clean_and_the_rest_take_every_fold(hidden):
    ada, rows = AdaMixUp(small_model(), "3", fold=4, one_pass=True, hidden=hidden), []
    ada.model[-1].register_forward_hook(lambda _, inputs, output: rows.append(len(output)))
    ada(*batch(rows=4000))
    sources = (ada.plan.weights > 0).sum(1).bincount()[1:] / 4000
    assert (rows, sources.tolist()) == ([4000], pytest.approx([0.25] * 4, abs=0.03))


@pytest.mark.parametrize("bias", [(30, 0, 0), (0, 0, 30), (0, 30, 0), (-30, -30, 30)])
def test_no_policy_can_stop_the_mixing(bias):
    ada = AdaMixUp(small_model(), one_pass=True, clean_share=0)
    ada.policy[-1].bias.data = torch.tensor(bias).float()
    ada(*batch(rows=4000))
    assert_close(ada.stats.alpha + ada.stats.delta / 2, torch.tensor([0.5]))
    # At its widest, γ is uniform, and the lighter source has a quarter of the weight.
    assert ada.plan.weights.amin(1).mean() > 0.24


def test_a_cut_batch_gives_the_policy_and_the_discriminator_zeros(device):
    ada = AdaMixUp(small_model().to(device), one_pass=True, cutmix_alpha=1.0)
    x, y = batch(device)
    seen, cuts = [], 0
    ada.model.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    for _ in range(60):
        ada.zero_grad()
        loss = ada(x, y)
        loss.backward()
        assert_close(seen[-1], ada.plan.apply(x))
        learns = [ada.policy[-1].weight.grad.any(), ada.discriminator.weight.grad.any()]
        assert learns == [not ada.plan.boxes.any()] * 2
        if ada.plan.boxes.any():
            cuts += 1
            assert_close(loss, MixCrossEntropyLoss()(ada.stats.logits, y, ada.plan))
    assert 18 <= cuts <= 42


def test_masks_and_further_inputs_follow_the_cut():
    class Segmenter(nn.Conv2d):
        def forward(self, image, depth):
            assert_close(depth, 2 * image)
            return super().forward(image)

    ada = AdaMixUp(Segmenter(1, 2, 1), one_pass=True, cutmix_alpha=1.0, switch_prob=1.0)
    x = batch()[0].sign()
    with torch.no_grad():
        ada.model.weight.copy_(torch.tensor([-20.0, 20.0]).view(2, 1, 1, 1))
    assert ada({"image": x, "depth": 2 * x}, (x[:, 0] > 0).long()) < 1e-6


def test_it_compiles_to_one_graph_that_prob_does_not_change(device):
    ada = AdaMixUp(small_model().to(device), one_pass=True, cutmix_alpha=1.0)
    data = batch(device)
    torch.compiler.reset()
    compiled = torch.compile(ada, fullgraph=True, backend="aot_eager")
    for ada.prob in 1.0, 0.5, 0.0:
        losses = []
        for run in ada, compiled:
            torch.manual_seed(1)
            with torch._dynamo.config.patch(error_on_recompile=True):
                losses.append(run(*data))
        assert_close(*losses)
    assert_close(losses[0], F.cross_entropy(ada.model(data[0]), data[1]))


@pytest.mark.parametrize("options", [{"one_pass": False}, {"fold": 3}, {"hidden": True}], ids=str)
def test_cutmix_needs_one_pass_over_pairs_of_inputs(options):
    with pytest.raises(ValueError, match="cutmix_alpha must be 0"):
        AdaMixUp(small_model(), **{"one_pass": True, "cutmix_alpha": 1.0} | options)


@pytest.mark.parametrize("options", [{}, {"fold": 3}, {"cutmix_alpha": 1.0}], ids=str)
def test_at_prob_0_a_step_is_the_plain_one(options):
    ada, (x, y) = AdaMixUp(model := small_model(), one_pass=True, prob=0, **options), batch()
    losses = ada(x, y), F.cross_entropy(model(x), y)
    assert_close(*losses)
    assert_close(*(torch.autograd.grad(loss, list(model.parameters())) for loss in losses))
