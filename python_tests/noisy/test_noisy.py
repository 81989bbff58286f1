import json
import signal
import sys

import pytest
import short_runs as runs
import torch
from PIL import Image

from adamix_ext import cli
from adamix_ext.errors import UserError
from adamix_ext.nn import ridge_equivalent
from adamix_ext.noisy.config import NoisyConfig
from adamix_ext.noisy.problem import synthetic_problem
from adamix_ext.noisy.run import four_descents, run_noisy

CRITERIA = ["sse", "mse", "minibatch"]


def descents(criterion, seed=0, **options):
    config = NoisyConfig(seed=seed, **options)
    return four_descents(
        config, synthetic_problem(config.n, config.m, seed), criterion, config.copies
    )[1]


def weight_path(descent, epochs):
    """(epochs, m): the replicates' mean weights after each epoch."""
    path = []
    for epoch in range(epochs):
        descent.run_epoch(epoch)
        path.append(descent.model.parameters[0].mean(0).flatten())
    return torch.stack(path)


def curve(descent):
    return (weight_path(descent, 1000) @ descent.x.T - descent.y).square().mean(1)


def test_ridge_equivalent():
    assert ridge_equivalent(4, 20, "sse", tau=1) == pytest.approx((0.8, 1.6, 5))
    assert ridge_equivalent(4, 20, "mse", tau=1) == pytest.approx((0.04, 0.08, 1))
    assert ridge_equivalent(4, 20, "minibatch", std=20**-0.5) == pytest.approx((0.04, 0.08, 5))
    with pytest.raises(ValueError, match="one of tau and std"):
        ridge_equivalent(4, 20, "sse")


@pytest.mark.parametrize("criterion", ["sse", "mse"])
def test_orthogonal_antithetic_copies_equal_ridge_exactly(criterion):
    first, second = torch.linalg.qr(torch.randn(2, 20, 15, dtype=torch.float64)).Q
    noise = 1.5 * torch.stack((first, -first, second, -second))
    four = descents(criterion, tau=1.5)
    four["online"].make_copies = lambda x, ids, epoch, start, count: (
        x + noise[start : start + count, ids]
    ).flatten(0, 1)
    torch.testing.assert_close(
        weight_path(four["online"], 300), weight_path(four["ridge"], 300), rtol=0, atol=1e-12
    )


@pytest.mark.parametrize("criterion", CRITERIA)
def test_the_mean_of_32_runs_tells_the_right_lambda_from_a_nearly_right_one(criterion):
    # On the data of seed 0, the mini-batch result's O(η²) term alone takes 4.1% of the 6%.
    # The next test covers that seed, against the exact expectation.
    four, wrong = descents(criterion, seed=1, replicates=32), descents(criterion, seed=1)["ridge"]
    wrong.penalty *= 5 / 4

    online = curve(four["online"])
    assert (online / curve(four["ridge"]) - 1).abs().max() < 0.06
    assert (online / curve(wrong) - 1).abs().max() > 0.06


def test_mini_batches_follow_their_exact_expectation():
    online = descents("minibatch", replicates=32)["online"]
    x, y, weights, expected = online.x, online.y, torch.zeros(15, dtype=torch.float64), []
    for _ in range(1000):
        for variance in 0, *[1 / 20] * 4:
            for rows, targets in zip(x.split(5), y.split(5), strict=True):
                weights -= (
                    2 * 0.005 * (rows.T @ (rows @ weights - targets) / 5 + variance * weights)
                )
        expected.append((x @ weights - y).square().mean())
    assert (curve(online) / torch.stack(expected) - 1).abs().max() < 0.06


def test_online_noise_is_fresh_and_offline_noise_survives_shuffling():
    def noise_by_epoch(descent):
        seen, make = torch.zeros(2, 4, 20, 15, dtype=torch.float64), descent.make_copies

        def recording(x, ids, epoch, first, count):
            seen[epoch, first, ids] = made = make(x, ids, epoch, first, count)
            return made

        descent.make_copies = recording
        weight_path(descent, 2)
        return seen

    shuffled = descents("minibatch", shuffle=True, batch_size=3)
    offline, online = noise_by_epoch(shuffled["offline"]), noise_by_epoch(shuffled["online"])
    assert torch.equal(offline[0], offline[1])
    assert torch.equal(offline, noise_by_epoch(descents("minibatch")["offline"]))
    assert (online[0] != online[1]).all()


@pytest.mark.parametrize("model", ["linear", "mlp"])
def test_accumulating_in_pieces_changes_nothing(model):
    whole, pieces = (descents("mse", replicates=3, model=model)["online"] for _ in range(2))
    pieces.piece_rows = 7
    torch.testing.assert_close(weight_path(pieces, 20), weight_path(whole, 20), rtol=0, atol=1e-12)


def test_a_bare_run_draws_four_panels(tmp_path):
    runs.invoke("noisy", "--out", tmp_path / "runs" / "noisy-1")
    summary = json.loads((tmp_path / "runs" / "noisy-1" / "summary.json").read_text())
    panels = [(panel["criterion"], panel["copies"], panel["lr"]) for panel in summary["panels"]]
    assert panels == [
        ("sse", 4, 0.001),
        ("mse", 4, 0.02),
        ("minibatch", 4, 0.005),
        ("minibatch", 1, 0.005),
    ]
    assert (summary["ridge_lambda"], summary["lr_factor"]) == pytest.approx((0.8, 5))
    assert summary["final_error"]["online"] == pytest.approx(
        summary["final_error"]["ridge"], rel=0.3
    )
    assert Image.open(tmp_path / "runs" / "noisy-1" / "report.png").width > 1500


def test_an_mlp_speeds_up_in_mini_batches_alone_and_is_regularised_in_both(tmp_path):
    def errors(criterion, epochs):
        config = NoisyConfig(criterion=criterion, model="mlp", epochs=epochs)
        return run_noisy(config, tmp_path / f"{criterion}{epochs}", quiet=True)["final_error"]

    full, mini = errors("mse", 20), errors("minibatch", 20)
    assert full["offline"] == pytest.approx(full["plain"], rel=0.1)
    assert mini["offline"] < 0.6 * mini["plain"]
    late = errors("mse", 1500)
    assert late["offline"] > 1.5 * late["plain"]


@pytest.mark.parametrize("criterion", CRITERIA)
def test_a_table_with_wild_scales_fits_at_the_default_rate(tmp_path, criterion):
    x = torch.randn(200, 2, dtype=torch.float64)
    y = 5e6 + 30 * x[:, 0] - 40 * x[:, 1] + torch.randn(200)
    rows = [
        f"{1.7e9 + a},{b * 1e-6},7,{c}" for a, b, c in zip(*x.T.tolist(), y.tolist(), strict=True)
    ]
    (tmp_path / "t.csv").write_text("\n".join(["time,tiny,constant,$y^$", *rows]))
    config = NoisyConfig(
        criterion=criterion, data=str(tmp_path / "t.csv"), target="$y^$", epochs=150
    )
    assert all(
        0.5 < error < 2
        for error in run_noisy(config, tmp_path / "out", quiet=True)["final_test_error"].values()
    )


def test_the_panels_share_their_rate_where_it_is_capped():
    sse, mse = (descents(criterion, m=100)["plain"] for criterion in CRITERIA[:2])
    assert sse.lr < 0.001
    torch.testing.assert_close(weight_path(sse, 20), weight_path(mse, 20))


def test_divergence_is_reported(tmp_path):
    with pytest.raises(UserError, match=r"ridge descent diverged in epoch .*lower --lr"):
        run_noisy(NoisyConfig(criterion="sse", lr=0.03), tmp_path, quiet=True)


def test_only_commands_that_resume_say_so_when_stopped(monkeypatch, capsys):
    for command in "noisy", "train":
        monkeypatch.setattr(sys, "argv", ["adamix", command])
        with pytest.raises(SystemExit):
            cli._stop(signal.SIGINT, None)
        assert ("--resume" in capsys.readouterr().err) == (command == "train")
