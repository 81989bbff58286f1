import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import adamix_ext.nn.learned_mixer
import adamix_ext.nn.loss
import adamix_ext.nn.plan
from adamix_ext import reference
from adamix_ext.nn import AdaMixUp, MixUp, NoisyCopies, layers, probe

library = pytest.importorskip


def small_model():
    return nn.Sequential(nn.Conv2d(1, 4, 3), nn.Tanh(), nn.Flatten(), nn.Linear(4 * 36, 3))


def batch(device, rows=12):
    return torch.randn(rows, 1, 8, 8, device=device), torch.arange(rows, device=device) % 3


@pytest.mark.parametrize("fold", [2, 4])
def test_loss_and_gradients_are_the_papers_with_detached_labels(device, fold):
    model, (x, y) = small_model().to(device), batch(device)
    ada = AdaMixUp(model, fold=fold, intrusion_weight=1)
    torch.manual_seed(1)
    loss = ada(x, y)
    torch.manual_seed(1)
    plans = ada.mixer.sample_folds(x).plans

    def terms(samples, target, outside):
        verdict = ada.discriminator(model[:-1](samples))
        intrusion = F.binary_cross_entropy_with_logits(verdict, torch.full_like(verdict, outside))
        return F.cross_entropy(model(samples), target) + intrusion

    softs = [reference.soft_labels(y, plan.index, plan.weights.detach(), 3) for plan in plans]
    mixed = sum(
        terms(*pair, 1.0) for pair in zip([plan.apply(x) for plan in plans], softs, strict=True)
    ) / (fold - 1)
    expected = (terms(x, y, 0.0) + mixed) / 2
    assert_close(loss, expected)
    assert_close(
        *(torch.autograd.grad(value, list(ada.parameters())) for value in (loss, expected))
    )
    assert [plan.index.size(1) for plan in plans] == list(range(2, fold + 1))
    assert ada.stats.alpha.tolist() == pytest.approx([1 / 3] * (fold - 1), abs=0.01)
    assert ada.stats.delta.tolist() == pytest.approx([1 / 3] * (fold - 1), abs=0.01)


def test_alternating_halves_add_up_to_the_joint_loss(device):
    ada, data = AdaMixUp(small_model().to(device)), batch(device)
    losses = []
    for objective in "joint", "class", "intrusion":
        torch.manual_seed(1)
        losses.append(ada(*data, objective))
    assert_close(losses[0], losses[1] + losses[2])
    assert_close(losses[2], 0.1 * ada.stats.intrusion_loss / 2)


@pytest.mark.parametrize(
    "make",
    [
        lambda: library("torchvision").models.resnet18(num_classes=5),
        lambda: library("torchvision").models.squeezenet1_1(num_classes=5),
        lambda: library("torchvision").models.mobilenet_v3_small(num_classes=5),
        lambda: library("timm").create_model(
            "vit_tiny_patch16_224", img_size=32, depth=1, num_classes=5
        ),
        lambda: library("timm").create_model("convnext_atto", num_classes=5),
    ],
    ids=["resnet", "squeezenet", "mobilenet", "timm vit", "timm convnext"],
)
def test_wraps_a_classifier_as_it_comes_and_leaves_it_plain(device, make):
    model = make().to(device)
    described, x = repr(model), torch.randn(4, 3, 32, 32, device=device)
    ada = AdaMixUp(model, fold=3)
    with torch.autocast(device, torch.bfloat16):
        loss = ada(x, torch.arange(4, device=device))
    loss.backward()
    assert loss.dtype == torch.float32
    assert all(
        parameter.grad.isfinite().all() for parameter in (*ada.parameters(), *model.parameters())
    )
    assert repr(model) == repr(ada.classifier) == described
    assert ada.classifier.state_dict().keys() == model.state_dict().keys()
    assert torch.equal(copy.deepcopy(ada).eval()(x), model.eval()(x))


@pytest.mark.parametrize("hidden", [False, True])
def test_a_trunk_and_head_learn_a_regression_on_vectors(device, hidden):
    x = torch.randn(64, 5, device=device)
    y = x[:, :1] - x[:, 1:2]
    trunk = nn.Sequential(nn.Linear(5, 16), nn.Tanh())
    ada = AdaMixUp(trunk, nn.Linear(16, 1), criterion=F.mse_loss, hidden=hidden).to(device)
    optimizer = torch.optim.Adam(ada.parameters(), 0.02)
    for _ in range(150):
        optimizer.zero_grad()
        ada(x, y).backward()
        optimizer.step()
    assert ada.eval()(x, y) == F.mse_loss(ada.classifier(x), y) < 0.05


def test_sequences_of_embeddings(device):
    embedding = nn.Embedding(20, 6).to(device)
    ada = AdaMixUp(nn.Sequential(nn.Linear(6, 4), nn.Flatten(), nn.Linear(4 * 5, 3))).to(device)
    tokens = torch.arange(20, device=device).view(4, 5)
    ada(embedding(tokens), tokens[:, 0] % 3).backward()
    assert embedding.weight.grad.all()


def test_compiles_to_one_graph(device):
    ada, data = AdaMixUp(small_model().to(device), fold=3), batch(device)
    torch.compiler.reset()
    results = []
    for run in ada, torch.compile(ada, fullgraph=True, backend="aot_eager"):
        torch.manual_seed(1)
        ada.stats = None
        loss = run(*data)
        results.append((loss, ada.stats, torch.autograd.grad(loss, list(ada.parameters()))))
    assert_close(*results)


def test_no_module_reads_a_value_on_the_host():
    """Fake tensors have no values, so any look at one raises."""
    ada = AdaMixUp(small_model(), fold=3)
    with torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True):
        x, y = NoisyCopies(1, 0.1, online=False)(*batch("cpu"))
        loss = ada(*MixUp(3, cutmix_alpha=1.0)(x, y))
    assert loss.shape == ()


def test_training_with_the_kernels_follows_training_with_the_references(device, monkeypatch):
    x, y = batch(device, 60)
    x += y.view(-1, 1, 1, 1)

    def curve():
        torch.manual_seed(1)
        ada = AdaMixUp(small_model().to(device), fold=3)
        optimizer, points = torch.optim.SGD(ada.parameters(), 0.05, 0.9), []
        for _ in range(80):
            optimizer.zero_grad()
            ada(x, y).backward()
            optimizer.step()
            points.append(
                torch.stack((ada.stats.clean_loss, ada.stats.mixed_loss, *ada.stats.delta))
            )
        return torch.stack(points)

    with_kernels = curve()
    for name in "mix", "fold_weights", "sample_gamma":
        monkeypatch.setattr(adamix_ext.nn.learned_mixer, name, getattr(reference, name))
    monkeypatch.setattr(adamix_ext.nn.plan, "mix", reference.mix)
    monkeypatch.setattr(adamix_ext.nn.loss, "mix_cross_entropy", reference.mix_cross_entropy)
    assert_close(with_kernels, curve(), rtol=1e-3, atol=1e-4)
    assert with_kernels[-1, 0] < with_kernels[0, 0] / 3


def test_a_head_that_is_replaced_after_wrapping_is_the_one_trained():
    model = library("timm").create_model("vit_tiny_patch16_224", img_size=32, depth=1)
    ada = AdaMixUp(model)
    model.reset_classifier(5)
    model.set_grad_checkpointing()
    ada(torch.randn(4, 3, 32, 32), torch.arange(4)).backward()
    assert ada.stats.logits.shape == (4, 5)
    assert all(parameter.grad.any() for parameter in model.parameters())


class CosineHead(nn.Module):
    def __init__(self, calls):
        super().__init__()
        self.trunk, self.fc, self.calls = nn.Linear(4, 6), nn.Linear(6, 3, bias=False), calls

    def forward(self, x):
        features = self.trunk(x)
        if self.calls:
            return self.fc(features) / self.fc.weight.norm(dim=1)
        return F.linear(features, F.normalize(self.fc.weight))


@pytest.mark.parametrize(("calls", "hidden"), [(True, False), (True, True), (False, False)])
def test_a_model_may_read_its_heads_weight(calls, hidden):
    ada, x = AdaMixUp(CosineHead(calls), hidden=hidden), torch.randn(6, 4)
    ada(x, torch.arange(6) % 3).backward()
    assert all(parameter.grad.any() for parameter in ada.parameters())
    assert_close(ada.stats.logits, ada.model(x))


def test_hidden_mixing_needs_one_head_that_is_called():
    with pytest.raises(ValueError, match=r"must call each of \['fc'\] once"):
        AdaMixUp(CosineHead(False), hidden=True)(torch.randn(6, 4), torch.arange(6) % 3)
    distilled = library("timm").create_model("deit_tiny_distilled_patch16_224", depth=1)
    with pytest.raises(ValueError, match="needs one Linear last layer"):
        AdaMixUp(distilled, hidden=True)


class WithAuxiliary(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk, self.fc, self.aux = nn.Linear(4, 6), nn.Linear(6, 3), nn.Linear(6, 3)

    def forward(self, x):
        features = self.trunk(x)
        return self.fc(features), features, self.aux(features)


@pytest.mark.parametrize("hidden", [False, True])
def test_every_head_is_trained(hidden):
    ada = AdaMixUp(model := WithAuxiliary(), hidden=hidden)
    ada(torch.randn(6, 4), torch.arange(6) % 3, "class").backward()
    assert all(parameter.grad.any() for parameter in model.parameters())
    assert set(ada.idle_parameters("intrusion")) == {
        *model.fc.parameters(),
        *model.aux.parameters(),
    }


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.fc = nn.GRU(5, 16, batch_first=True), nn.Linear(16, 3)

    def forward(self, x):
        states, last = self.gru(x)
        return self.fc(states[:, -1]), last


@pytest.mark.parametrize("example", [False, True])
@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (Recurrent, (7, 5)),
        (
            lambda: nn.Sequential(nn.Unflatten(1, (1, -1)), nn.Conv1d(1, 3, 5000), nn.Flatten()),
            (5000,),
        ),
        (
            lambda: nn.Sequential(
                nn.TransformerEncoderLayer(8, 2, 16, batch_first=True),
                nn.Flatten(),
                nn.Linear(24, 3),
            ),
            (3, 8),
        ),
    ],
    ids=["GRU", "waveform", "transformer"],
)
def test_the_default_policy_suits_any_model(make, shape, example):
    x = torch.randn(6, *shape)
    ada = AdaMixUp(make(), example=x if example else None)
    ada(x, torch.arange(6) % 3).backward()
    assert all(parameter.grad.any() for parameter in ada.policy.parameters())


class HeadFirst(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.trunk = nn.Linear(6, 3), nn.Linear(4, 6)

    def forward(self, x):
        return self.fc(self.trunk(x).tanh())


def test_a_head_that_is_not_registered_last_is_named_or_shown():
    x, y = torch.randn(6, 4), torch.arange(6) % 3
    with pytest.raises(ValueError, match=r"'trunk' was taken .* head='fc'"):
        AdaMixUp(HeadFirst())(x, y)
    for ada in AdaMixUp(HeadFirst(), head="fc"), AdaMixUp(HeadFirst(), example=x):
        ada(x, y).backward()
        assert ada.discriminator.in_features == 6
        assert set(ada.idle_parameters("intrusion")) == set(ada.model.fc.parameters())
    with pytest.raises(ValueError, match=r"head must name .* got 'classifier'"):
        AdaMixUp(HeadFirst(), head="classifier")


@pytest.mark.parametrize("name", ["levit_128s", "repvit_m0_9", "crossvit_tiny_240"])
def test_every_output_layer_of_a_timm_model_is_found(name):
    model = library("timm").create_model(name, num_classes=5)
    x = torch.randn(2, *model.pretrained_cfg["input_size"])
    found = probe.output_layers(model, x, {}, every_output=False)
    assert len(found) == 2
    assert sorted(layers.head_names(model)) == sorted(found)
