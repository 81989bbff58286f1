import json
import statistics
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import short_runs as runs
from PIL import Image

from adamix_ext.errors import UserError
from adamix_ext.runs.options import read_toml
from adamix_ext.train import comparison
from adamix_ext.train.compare import compare
from adamix_ext.train.verdict import paired_difference

QUICK = {"model": "mlp", "epochs": 1, "width": 0.05, "batch_size": 16}


@pytest.fixture
def table(tmp_path):
    return QUICK | {"data": runs.save_table(tmp_path / "t.csv"), "target": "kind"}


def split_seeds(out):
    return [read_toml(file)["split_seed"] for file in sorted(out.glob("none/*/config.toml"))]


def test_rows_and_picture(tmp_path, data):
    methods, out = ["none", "adamixup:fold=3:policy=paper"], tmp_path / "out"
    first, second = compare(QUICK | {"data": data, "seed": 4}, methods, 2, out, quiet=True)
    folders = sorted(out.glob("adamixup*/seed-*"))
    errors = [json.loads((folder / "summary.json").read_text())["test_error"] for folder in folders]
    mean = statistics.fmean(errors)
    assert second["test_error"] == {"mean": mean, "std": statistics.stdev(errors), "values": errors}
    assert second["difference"]["mean"] == pytest.approx(mean - first["test_error"]["mean"])
    stored = read_toml(folders[1] / "config.toml")
    assert stored.items() >= {"fold": 3, "policy": "paper", "seed": 5}.items()
    assert Image.open(out / "compare.png").width > 1000


def test_the_verdict_rests_on_validation_and_is_one_sentence(tmp_path, table):
    flags = "--target kind --epochs 30 --width 0.1 --val-fraction 0.4 --alpha 0.5 --seeds 4"
    flags += " --methods none,none:lr=0,mixup,none:test_fraction=0.3"
    result = runs.invoke(
        "compare", "--data", table["data"], *flags.split(), "--out", tmp_path / "o"
    )
    broken, alike, unpaired = result.stdout.splitlines()[-3:]
    assert broken.startswith("none:lr=0 is worse than none: error +")
    assert broken.endswith("(38 validation samples, 4 seeds).")
    assert alike.startswith("mixup shows no clear difference from none")
    assert "wasn't tested on the same samples" in unpaired


def test_the_split_varies_with_the_seed_unless_it_is_given(tmp_path, table):
    compare(table, ["none"], 2, tmp_path / "open", quiet=True)
    compare(table | {"split_seed": 7}, ["none"], 2, tmp_path / "given", quiet=True)
    compare({}, None, 3, tmp_path / "given", resume=True, quiet=True)
    assert (split_seeds(tmp_path / "open"), split_seeds(tmp_path / "given")) == ([0, 1], [7] * 3)


def test_one_that_stopped_at_once_goes_on_as_it_was_asked(tmp_path, table, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr("adamix_ext.train.compare.train", mock.Mock(side_effect=KeyboardInterrupt))
        compare(table, ["noisy"], 1, tmp_path / "out")
    rows = compare({}, None, None, tmp_path / "out", resume=True, quiet=True)
    assert [(row["method"], row["seeds"]) for row in rows] == [("noisy", [0])]
    (tmp_path / "out/noisy/seed-0/held-out.csv").write_text("")
    with pytest.raises(UserError, match=r"held-out\.csv is damaged"):
        compare({}, ["none", "noisy"], 1, tmp_path / "out", resume=True, quiet=True)


def test_a_regression_gets_its_verdict(tmp_path, table):
    flags = "--target price --ignore kind --epochs 30 --methods none,none:lr=0"
    result = runs.invoke(
        "compare", "--data", table["data"], *flags.split(), "--out", tmp_path / "o"
    )
    assert result.stdout.splitlines()[-1].startswith("none:lr=0 is worse than none: RMSE +")


def test_resuming_with_other_methods_or_seeds_loses_nothing(tmp_path, table):
    out = tmp_path / "out"
    first = compare(table, ["none", "mixup"], 2, out, quiet=True)
    before = {file: file.read_bytes() for file in out.glob("*/*/*")}
    rows = compare(table, ["none", "noisy"], 1, out, resume=True, quiet=True)
    seeds = {row["method"]: row["seeds"] for row in rows}
    assert seeds == {"none": [0, 1], "noisy": [0], "mixup": [0, 1]}
    assert rows[2] | {"difference": 0} == first[1] | {"difference": 0}
    assert rows[2]["difference"]["high"] > first[1]["difference"]["high"]  # one of two, now
    assert "one seed, which can't show a difference" in comparison.sentences(rows)[0]
    with pytest.raises(UserError, match="epochs was 1, not 2"):
        compare(table | {"epochs": 2}, ["adamixup"], 1, out, resume=True, quiet=True)
    runs.save_table(table["data"], rows=100)
    with pytest.raises(UserError, match="the data has changed"):
        compare(table, ["adamixup"], 1, out, resume=True, quiet=True)
    assert before == {file: file.read_bytes() for file in before}


def simulated_verdicts(gain, rows, varied, seed_luck, trials=150):
    """Each method has its own hard samples, and each run its own luck."""
    random, verdicts = np.random.default_rng(0), []
    for _ in range(trials):
        hardness = random.normal(size=5 * rows) + 0.5 * random.normal(size=(2, 5 * rows))
        by_row = []
        for _ in range(3):
            ids = random.permutation(5 * rows)[:rows] if varied else np.arange(rows)
            luck = seed_luck * random.normal(size=(2, 1)) + 0.3 * random.normal(size=(2, rows))
            wrong = hardness[:, ids] + luck - [[gain], [0]] > 1.2
            by_row.append(100 * pd.Series(wrong[0].astype(int) - wrong[1], ids))
        verdicts.append(paired_difference([d.mean() for d in by_row], by_row, 100, 1).verdict)
    return pd.Series(verdicts).value_counts(normalize=True)


@pytest.mark.parametrize(
    ("rows", "varied", "seed_luck"), [(40, True, 0.05), (300, False, 0), (2000, False, 0.1)]
)
def test_equally_good_methods_are_seldom_called_different(rows, varied, seed_luck):
    # A true rate of 5% stays below 9% in 150 trials, 98 times in 100.
    assert simulated_verdicts(0, rows, varied, seed_luck)["no clear difference"] > 0.91


def test_a_real_gain_is_found():
    assert simulated_verdicts(0.5, 500, True, 0.03, trials=30)["better"] > 0.9


@pytest.mark.parametrize(("seeds", "methods"), [(2, 1), (3, 4)])
def test_where_seeds_differ_most_a_whole_comparison_is_seldom_wrong(seeds, methods):
    random, trials = np.random.default_rng(0), 300
    by_row = [pd.Series(random.normal(size=100))] * seeds  # a tenth of the seeds' spread

    def has_verdict(errors):
        gaps = (paired_difference(e - errors[0], by_row, 0, methods) for e in errors[1:])
        return any(gap.verdict != "no clear difference" for gap in gaps)

    # A true rate of 5% stays below 8% in 300 trials, 98 times in 100.
    assert np.mean([*map(has_verdict, random.normal(size=(trials, methods + 1, seeds)))]) < 0.08
