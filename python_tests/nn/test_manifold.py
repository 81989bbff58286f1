import collections

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from adamix_ext.nn import ManifoldMixUp, MixUp


class Probe(nn.Module):
    """Keeps what it is given."""

    def forward(self, x):
        self.seen = x
        return x


@pytest.mark.parametrize("cutmix_alpha", [0.0, 1.0])
def test_one_place_is_mixed_and_the_labels_follow_it(device, cutmix_alpha):
    """Each sample is its own one-hot label, so the output is the soft label that is due."""
    stages = Probe(), nn.AvgPool2d(2), Probe(), nn.AvgPool2d(3), Probe()
    model = nn.Sequential(*stages, nn.AdaptiveAvgPool2d(1), nn.Flatten(), Probe())
    y = torch.arange(8, device=device)
    x = F.one_hot(y).float()[..., None, None].repeat(1, 1, 18, 12)
    wrapper = ManifoldMixUp(
        model,
        ["1", "3", "6"],
        criterion=lambda output, soft: (output - soft).abs().max(),
        cutmix_alpha=cutmix_alpha,
    )
    places = collections.Counter()
    for _ in range(200):
        assert wrapper(x, y) < 1e-6
        changed = [model[i].seen.reshape(8, 8, -1)[y, y].min() < 1 for i in (0, 2, 4, 7)]
        places[changed.index(True)] += 1
    assert [25 < places[place] < 75 for place in range(4)] == [True] * 4


def test_token_ids_are_mixed_after_their_embedding(device):
    model = nn.Sequential(nn.Embedding(9, 4), Probe(), nn.Flatten(), nn.Linear(12, 2)).to(device)
    tokens = torch.arange(6, device=device).view(2, 3)
    for _ in range(10):
        ManifoldMixUp(model, "0")(tokens, tokens[:, 0] % 2)
        assert not torch.equal(model[1].seen, model[0](tokens))


class Checkpointed(nn.Sequential):
    reentrant = None

    def forward(self, x):
        first, *middle, last = self
        run = nn.Sequential(*middle)
        if self.reentrant is None:
            return last(run(first(x)))
        return last(checkpoint(run, first(x), use_reentrant=self.reentrant))


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointed_layers_mix_again_in_the_backward_pass(device, reentrant):
    model = Checkpointed(nn.Linear(4, 4), nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 3)).to(device)
    wrapper = ManifoldMixUp(model, ["1"], mix_input=False)
    x, y = torch.randn(6, 4, device=device), torch.arange(6, device=device) % 3
    results = []
    for model.reentrant in None, reentrant:
        torch.manual_seed(1)
        model.zero_grad()
        (wrapper(x, y) + 2 * wrapper(-x, y)).backward()
        results.append([parameter.grad for parameter in model.parameters()])
    assert_close(*results)
    assert not model[1]._forward_hooks


SHARED = nn.Tanh()


@pytest.mark.parametrize(
    ("layers", "names", "message"),
    [
        ([nn.Tanh()], ["relu"], r"such as \['0'\], got \['relu'\]"),
        ([SHARED, SHARED], ["0"], r"once, but called \['0', '0'\]"),
        ([nn.Flatten(0)], ["0"], "with the batch's 2 rows"),
        ([nn.GRU(3, 3)], ["0"], "must return one tensor"),
    ],
)
def test_a_layer_that_cannot_be_mixed_is_named(layers, names, message):
    with pytest.raises(ValueError, match=message):
        ManifoldMixUp(nn.Sequential(*layers), names)(torch.zeros(2, 3), torch.arange(2))


def test_no_value_is_read_on_the_host():
    model = nn.Sequential(nn.Conv2d(1, 4, 3), nn.Flatten(), nn.Linear(16, 3)).to("meta")
    x, y = torch.zeros(5, 1, 4, 4, device="meta"), torch.arange(5, device="meta")
    ManifoldMixUp(model, ["0"], cutmix_alpha=1.0)(x, F.one_hot(y, 3)).backward()
    assert model[0].weight.grad.is_meta


class Residual(nn.Module):
    def __init__(self, first):
        super().__init__()
        self.first, self.branch, self.after = first, nn.Linear(4, 4), nn.Linear(4, 3)

    def forward(self, x):
        x = self.first(x)
        return self.after(x + self.branch(x)).flatten(1)


@pytest.mark.parametrize("tokens", [False, True])
def test_a_layer_with_a_path_around_it_is_refused(tokens):
    x = torch.arange(6)[:, None] if tokens else torch.randn(6, 4)
    model = Residual(nn.Embedding(6, 4) if tokens else nn.Identity()).requires_grad_(False)
    y = torch.arange(6) % 3
    assert ManifoldMixUp(model, ["first", "after"])(x, y).isfinite()
    with pytest.raises(ValueError, match=r"path around \['branch'\]"):
        ManifoldMixUp(model, ["first", "branch"])(x, y)
    with pytest.raises(ValueError, match="path around"):
        ManifoldMixUp(model, ["branch"], example=x)


def test_timms_checkpointing_is_named_and_its_advice_works():
    model = pytest.importorskip("timm").create_model("test_resnet", num_classes=3)
    model.set_grad_checkpointing()
    x, y = torch.randn(4, 3, 32, 32), torch.arange(4) % 3
    with pytest.raises(ValueError, match="checkpointing"):
        ManifoldMixUp(model, ["layer1"])(x, y)
    ManifoldMixUp(model, ["layer1.0"])(x, y).backward()


class Moved(nn.Module):
    def __init__(self, *axes):
        super().__init__()
        self.axes = axes

    def forward(self, x):
        return x.movedim(*self.axes)


def cut_in(model, layers, x):
    """The features that the last layer saw, and the plan that the labels followed."""
    cutmix = MixUp(alpha=0, cutmix_alpha=1.0)
    criterion = lambda output, _: output.sum()  # noqa: E731
    wrapper = ManifoldMixUp(model, layers, mixer=cutmix, mix_input=False, criterion=criterion)
    wrapper(x, torch.zeros(len(x), 1))
    return model[-1].seen, wrapper.plan


def test_a_map_with_its_channels_last_is_cut_along_height_and_width():
    model, x = nn.Sequential(nn.AvgPool2d(2), Moved(1, -1), Probe()), torch.randn(9, 20, 12, 16)
    features, plan = cut_in(model, ["1"], x)
    assert_close(features.movedim(-1, 1), plan.apply(model[0](x)))
    cube = torch.randn(9, 6, 12, 12)
    with pytest.raises(ValueError, match=r"unclear .* layers=\{'1': 2\}"):
        cut_in(model, ["1"], cube)
    features, plan = cut_in(model, {"1": (1, 2)}, cube)
    assert_close(features.movedim(-1, 1), plan.apply(model[0](cube)))


def test_labels_at_each_pixel_are_blended_where_the_features_are():
    model = nn.Sequential(nn.Identity(), nn.Flatten(2), nn.Unflatten(2, (6, 5)))
    masks = torch.randint(4, (8, 6, 5))
    x = F.one_hot(masks).movedim(-1, 1).float()
    error = lambda output, soft: (output - soft).abs().max()  # noqa: E731
    wrapper = ManifoldMixUp(model, ["0", "1"], criterion=error, alpha=0, cutmix_alpha=1.0)
    assert max(wrapper(x, masks) for _ in range(30)) < 1e-6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mixer": MixUp(inplace=True)}, "can't mix in place"),
        ({"mixer": MixUp(), "alpha": 2.0}, "give alpha to the mixer itself"),
        ({"mixer": nn.Identity()}, "must be an adamix_ext.nn.Mixer"),
    ],
)
def test_a_mixer_that_cannot_work_is_refused(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ManifoldMixUp(nn.Sequential(nn.Tanh()), ["0"], **options)
