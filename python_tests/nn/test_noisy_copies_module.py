import pytest
import torch
from torch import nn

from adamix_ext.nn import NoisyCopies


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
