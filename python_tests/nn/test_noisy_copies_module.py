import pytest
import torch
from torch import nn
from torch.utils.data import default_collate

from adamix_ext.nn import NoisyCopies, ridge_equivalent


def test_targets_repeat_and_each_input_has_its_own_noise(device):
    x, y = torch.zeros(3, 500, device=device), torch.arange(3, device=device)
    (first, second), repeated = NoisyCopies(2, 0.5)((x, x), y)
    assert repeated.tolist() == [0, 1, 2] * 3
    assert not first[:3].any()
    assert first[3:].std().item() == pytest.approx(0.5, rel=0.05)
    assert abs((first[3:] * second[3:]).mean()) < 0.02


@pytest.mark.parametrize("with_ids", [True, False])
def test_offline_copies_follow_their_rows_under_any_shuffling(device, with_ids):
    x, noisy = torch.randn(50, 7, device=device), NoisyCopies(3, 1.0, online=False)

    def copies(rows):
        return noisy(x[rows], row_ids=rows if with_ids else None).view(4, len(rows), 7)

    whole = copies(torch.arange(50, device=device))
    for rows in torch.randperm(50, device=device).split(8):
        assert torch.equal(copies(rows), whole[:, rows])
    assert len((whole[1] - x).round(decimals=3).unique(dim=0)) == 50


def test_online_copies_are_fresh(device):
    x, noisy = torch.zeros(4, 4, device=device), NoisyCopies(1, 1.0)
    assert not torch.equal(noisy(x), noisy(x))


def test_uint8_noise_is_rounded_and_saturated(device):
    def copies(level, std):
        x = torch.full((100, 1000), level, dtype=torch.uint8, device=device)
        return NoisyCopies(1, std, original=False)(x).float()

    assert copies(128, 1).std().item() == pytest.approx((1 + 1 / 12) ** 0.5, abs=0.01)
    assert copies(128, 1).mean().item() == pytest.approx(128, abs=0.02)
    assert copies(250, 25).min() > 100


def test_normalised_data_is_clipped_on_request_alone(device):
    x = torch.full((4, 100), -2.0, device=device)
    assert NoisyCopies(1, 0.1)(x).max() < -1
    assert NoisyCopies(1, 0.1, clip=(-2, 0))(x).min() == -2


def test_a_std_can_be_learned(device):
    noisy = NoisyCopies(2, nn.Parameter(torch.full((3,), 0.5))).to(device)
    noisy(torch.zeros(4000, 3, device=device)).square().sum().div(8000).backward()
    assert noisy.std.grad.tolist() == pytest.approx([1, 1, 1], rel=0.06)


def test_collated_names_are_repeated_and_settings_are_not():
    samples = [{"x": torch.zeros(3), "name": name} for name in "ab"]
    batch = NoisyCopies(2, 0.1)(default_collate(samples) | {"size": (4, 5)})
    assert (batch["name"], batch["size"]) == (list("ababab"), (4, 5))


def test_float64_rows_that_float32_cannot_tell_apart_get_their_own_noise():
    x = 1.7e9 + torch.arange(8, dtype=torch.float64)[:, None].expand(8, 3)
    noise = NoisyCopies(1, 1.0, online=False, original=False)(x) - x
    assert len(noise.round(decimals=4).unique(dim=0)) == 8


def test_under_a_mean_loss_a_step_is_that_of_the_mse_ridge():
    x, y, start = torch.randn(32, 4), torch.randn(32), torch.randn(4).requires_grad_()
    ridge = ridge_equivalent(copies=4, n=1000, criterion="mse", std=0.5)
    more_x, more_y = NoisyCopies(4, 0.5)(x.repeat(4000, 1), y.repeat(4000))
    with_copies = (more_x @ start - more_y).square().mean()
    plain = (x @ start - y).square().mean() + ridge.ridge_lambda * start.square().sum()
    steps = [torch.autograd.grad(loss, start)[0] for loss in (with_copies, ridge.lr_factor * plain)]
    assert ridge.lr_factor == 1
    torch.testing.assert_close(*steps, rtol=0, atol=0.02)
