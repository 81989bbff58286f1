import collections

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from adamix_ext.nn import ManifoldMixUp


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
