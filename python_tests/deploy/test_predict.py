"""A saved model, given raw samples: from Python, by `adamix predict`, and exported."""

import csv
import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import short_runs as runs
import torch
from PIL import Image
from sklearn.datasets import load_digits

from adamix_ext.data.inputs import InputReader
from adamix_ext.errors import UserError
from adamix_ext.noisy.config import NoisyConfig
from adamix_ext.noisy.regressor import load_regressor
from adamix_ext.noisy.run import run_noisy
from adamix_ext.train.classifier import load_classifier

X, Y = runs.shaded_images()
# Some of these labels are wrong, so that the errors which are compared aren't all 0.
MUDDLED = np.where(np.arange(96) % 7 < 2, (Y + 1) % 3, Y)
ARRAYS = {
    "uint8": X,
    "channels first": X.transpose(0, 3, 1, 2),
    "no channels": X[..., 0].astype(np.int16),
    "unit floats": X / 255,
    "any floats": X / 77 - 1,
    "vectors": X[:, :, 0, 0] * 1e3,
    "timestamps": X[:, :, 0, 0] / 9 + 1.7e9,
}
FOLDERS = {
    "photos": (lambda image: np.repeat(image, 2, 1), "jpg", {}),
    "on disk": (lambda image: image, "png", {"resident_gb": 0, "workers": 1}),
    "cropped": (lambda image: np.repeat(image, 2, 0), "png", {"fit": "random", "workers": 0}),
    "12 bits": (lambda image: image[..., 0].astype(np.uint16) * 16, "png", {}),
    "float files": (lambda image: image[..., 0] / np.float32(255), "tif", {}),
}


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


@pytest.mark.parametrize("kind", [*ARRAYS, *FOLDERS, "digits", "table"])
def test_the_saved_model_has_the_runs_own_last_error(tmp_path, kind):
    options = {"model": "mlp", "precision": "bfloat16", "epochs": 1}
    if kind in ARRAYS:
        raw = ARRAYS[kind]
        options["data"] = runs.save_npz(tmp_path / "d.npz", raw, np.array(runs.CLASSES)[MUDDLED])
    elif kind in FOLDERS:
        store, suffix, more = FOLDERS[kind]
        options |= more | {"data": runs.save_folder(tmp_path / "d", store, suffix)}
    elif kind == "table":
        options |= {"data": runs.save_table(tmp_path / "t.csv"), "target": "kind"}
        raw = pd.read_csv(options["data"]).iloc[:, ::-1]
    else:
        raw = load_digits().images
    runs.train(tmp_path / "out", **options)
    held_out, last = (pd.read_csv(tmp_path / "out" / f"{n}.csv") for n in ("held-out", "metrics"))
    rows = held_out["sample"].to_numpy()
    if kind in FOLDERS:
        inputs = [tmp_path / "d" / name for name in rows]
    else:
        inputs = raw.iloc[rows - 2] if kind == "table" else raw[rows]
    classifier = load_classifier(tmp_path / "out")
    held_out = held_out.replace("'=dear", "=dear")
    assert classifier.predict(inputs) == held_out["prediction"].tolist()
    error = 100 * (held_out["prediction"] != held_out["label"]).mean()
    assert error == pytest.approx(last["test_error"].iloc[-1])
    # The loss tells apart what the classes alone might not.
    parts = classifier.outputs(inputs, InputReader(classifier.preprocessing))
    ids = torch.tensor([classifier.classes.index(label) for label in held_out["label"]])
    loss = torch.nn.functional.cross_entropy(torch.cat([output for _, output in parts]), ids)
    assert loss.item() == pytest.approx(last["test_log_loss"].iloc[-1], rel=1e-4)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Runs on photos, on an array and on a table, and a regression."""
    root = tmp_path_factory.mktemp("trained")
    common = {"model": "mlp", "method": "none", "epochs": 15, "lr": 0.003}
    runs.train(root / "photos-run", data=runs.save_folder(root / "photos"), **common)
    runs.train(root / "array-run", data=runs.save_npz(root / "d.npz"), **common)
    table = runs.save_table(root / "t.csv")
    runs.train(
        root / "table-run", data=table, target="kind", ignore="price", fill="commonest", **common
    )
    config = NoisyConfig(
        data=table, target="price", ignore="kind", fill="commonest", epochs=300, noise_std=0.01
    )
    run_noisy(config, root / "noisy-run", quiet=True)
    return root


@pytest.mark.parametrize("run", ["photos-run", "array-run"])
def test_every_form_of_an_image(trained, run):
    predict = load_classifier(trained / run).predict
    classes = runs.CLASSES if run == "photos-run" else [0, 1, 2]
    file = trained / "photos" / "light" / "2.png"
    for one in file, str(file), Image.open(file), [Image.open(file).resize((20, 30))], X[2]:
        assert predict(one) == [classes[2]]
    assert predict(trained / "photos" / "grey") == [classes[1]] * 16
    for three in X[:3], X[:3, :, ::-1], X[:3].tolist(), torch.tensor(X[:3]).bfloat16(), [*X[:3]]:
        assert predict(three) == classes
    assert predict(X[2::-1]) == classes[::-1]
    assert predict(X[2].transpose(2, 0, 1)) == [classes[2]]
    if run == "photos-run":
        larger = X[2].repeat(3, 0).repeat(2, 1)
        assert predict(larger) == predict(torch.tensor(larger).permute(2, 0, 1)) == [classes[2]]
    assert predict([]) == predict(X[:0]) == []


@pytest.mark.parametrize(
    ("run", "inputs", "message"),
    [
        ("array-run", X / 255, "run from 0 to 0.9373, but the model's data ran from 0 to 239"),
        ("photos-run", X / 255, "Give them on that scale"),
        ("array-run", (X - 120.0) / 90, "Give them on that scale"),
        ("array-run", X * 257.0, "Give them on that scale"),
        ("array-run", np.where(np.arange(96)[:, None, None, None] == 4, np.nan, X), "in row 4"),
        ("array-run", X[:, 1:], r"shape \(8, 8, 3\), got \(7, 8, 3\)"),
        ("array-run", "cat.jpg", "cannot read the image cat.jpg"),
        ("table-run", np.zeros((2, 4)), "a table with the columns size, cask, time"),
        ("table-run", pd.DataFrame({"size": [1], "cask": ["oak"]}), "lacks time"),
        ("table-run", pd.DataFrame({"size": ["big"], "cask": ["oak"], "time": [1]}), "'big'"),
    ],
    ids=range(10),
)
def test_what_would_be_misread_is_refused(trained, run, inputs, message):
    with pytest.raises(UserError, match=message):
        load_classifier(trained / run).predict(inputs)


def test_the_command_takes_files_folders_and_arrays_together(trained):
    inputs = trained / "photos/dark/0.png", trained / "d.npz", trained / "photos/light"
    rows = rows_of(runs.invoke("predict", trained / "photos-run", *inputs).stdout)
    assert list(rows[0]) == ["input", "prediction", "p_dark", "p_grey", "p_light"]
    assert len(rows) == 1 + 96 + 16
    assert (rows[0]["input"], rows[1]["input"]) == (str(inputs[0]), f"{inputs[1]}:x_train[0]")
    assert [row["prediction"] for row in (*rows[:4], rows[-1])] == ["dark", *runs.CLASSES, "light"]
    assert sum(map(float, list(rows[0].values())[2:])) == pytest.approx(1, abs=1e-5)


def test_a_table_is_matched_by_name_and_text_stays_text(trained, tmp_path):
    new, out = tmp_path / "new.csv", tmp_path / "out.csv"
    new.write_text("Tasting\n\nTIME;who;Cask;size\n1700000000,0;x;OAK;2,5\n1700000001;y;clay;\n```")
    result = runs.invoke("predict", trained / "table-run", new, "--out", out)
    rows = [(row["input"], row["prediction"]) for row in rows_of(out.read_text())]
    assert rows == [(f"{new}:4", "'=dear"), (f"{new}:5", "cheap")]
    assert "size (1)" in result.stderr
    assert "not seen in training, so of no effect: cask=clay" in result.stderr
    model = trained / "table-run" / "classifier.safetensors"
    for taken, flags in (out, []), (new, ["--overwrite"]), (model, ["--overwrite"]):
        with pytest.raises(UserError, match="choose another --out"):
            runs.invoke("predict", trained / "table-run", new, "--out", taken, *flags)


def test_a_regression_predicts_in_the_targets_own_units(trained, tmp_path):
    new = tmp_path / "new.csv"
    new.write_text("size,cask,time\n1,oak,1700000001\n0,steel,1700000000\n")
    rows = rows_of(runs.invoke("predict", trained / "noisy-run", new).stdout)
    assert [float(row["prediction"]) for row in rows] == pytest.approx([5050, 5000], abs=3)


@pytest.mark.parametrize("model", ["linear", "mlp"])
def test_the_saved_fit_has_the_on_line_error(trained, tmp_path, model):
    table = trained / "t.csv"
    options = {"target": "price", "ignore": "kind", "test_fraction": 0, "epochs": 20}
    summary = run_noisy(NoisyConfig(data=str(table), model=model, **options), tmp_path, True)
    errors = load_regressor(tmp_path).predict(table) - pd.read_csv(table)["price"]
    assert np.mean(errors**2) == pytest.approx(summary["final_error"]["online"], rel=1e-4)


WITHOUT_THE_PACKAGE = """
import json, sys
import numpy as np, onnxruntime, torch
sys.modules["adamix_ext"] = None
answers = {}
for name, x in np.load("inputs.npz").items():
    for rows in 1, len(x):
        first = torch.export.load(f"{name}.pt2").module()(torch.from_numpy(x[:rows])).numpy()
        (second,) = onnxruntime.InferenceSession(f"{name}.onnx").run(None, {"input": x[:rows]})
        np.testing.assert_allclose(first, second, rtol=1e-4, atol=1e-4)
    answers[name] = first.tolist()
print(json.dumps(answers))
"""


def test_exported_models_answer_alike_without_this_package(trained, tmp_path):
    pytest.importorskip("onnxruntime")
    table = pd.read_csv(trained / "t.csv").dropna(subset="cask")[:9]
    features = np.c_[table["size"], table["cask"] == "oak", table["cask"] == "steel", table["time"]]
    inputs = {"photos": X[:9].astype(np.float32), "table": features, "noisy": features}
    np.savez(tmp_path / "inputs.npz", **inputs)
    for name in inputs:
        for out in tmp_path / f"{name}.pt2", tmp_path / f"{name}.onnx":
            told = runs.invoke("export", trained / f"{name}-run", "--out", out)
    assert "input: float64 (N, 4): size, cask=oak, cask=steel, time" in told.stdout
    command = [sys.executable, "-c", WITHOUT_THE_PACKAGE]
    answers = json.loads(subprocess.check_output(command, cwd=tmp_path))
    logits = load_classifier(trained / "photos-run")(torch.from_numpy(X[:9]))
    torch.testing.assert_close(torch.tensor(answers["photos"]), logits.detach())
    classifier = load_classifier(trained / "table-run")
    classes = [classifier.classes[i] for i in np.argmax(answers["table"], 1)]
    assert classes == classifier.predict(table)
    prices = load_regressor(trained / "noisy-run").predict(table)
    assert np.ravel(answers["noisy"]) == pytest.approx(prices, abs=1e-3)


def test_a_folder_with_no_model_is_named(tmp_path):
    with pytest.raises(UserError, match="holds no saved model"):
        runs.invoke("export", tmp_path, "--out", tmp_path / "model.pt2")


def test_grey_levels_are_refused_after_training_on_0_and_1(tmp_path):
    runs.train(tmp_path / "out", data=runs.save_npz(tmp_path / "d.npz", X > 100, Y), epochs=1)
    with pytest.raises(UserError, match="ran from 0 to 1"):
        load_classifier(tmp_path / "out").predict(X)


def test_overwriting_keeps_a_link_and_its_files_mode(trained, tmp_path):
    (private := tmp_path / "private.csv").touch(0o600)
    (link := tmp_path / "link.csv").symlink_to(private)
    runs.invoke("predict", trained / "table-run", trained / "t.csv", "--out", link, "--overwrite")
    assert (link.is_symlink(), private.stat().st_mode & 0o777) == (True, 0o600)
    assert len(rows_of(private.read_text())) == 120


def test_a_dataframe_predicts_as_its_file_does_and_ids_come_along(tmp_path):
    pools, codes = ["NA", "Gd", "None", "Pave", ""], ["1001", "007", "1001", "20", "", "20", "007"]
    rows = [
        f"{i:03},{pools[i % 5]},{codes[i % 7]},{1 + i % 28}.3.2020,{i % 2 == 0}" for i in range(90)
    ]
    (path := tmp_path / "t.csv").write_text("\n".join(["Id,Pool,zip,day,sold", *rows]))
    options = {"target": "sold", "categories": "zip", "model": "mlp"}
    runs.train(tmp_path / "out", data=str(path), **options)
    classifier, frame = load_classifier(tmp_path / "out"), pd.read_csv(path)
    expected = classifier.predict_proba(path)
    assert expected.sum(1) == pytest.approx(1)
    assert np.array_equal(classifier.predict_proba(frame), expected)
    frame["day"] = pd.to_datetime(frame["day"], dayfirst=True)
    assert np.array_equal(classifier.predict_proba(frame), expected)
    assert {type(label) for label in classifier.predict(frame)} == {bool}
    printed = rows_of(runs.invoke("predict", tmp_path / "out", path).stdout)
    assert [row["Id"] for row in printed[:2]] == ["000", "001"]
    assert (
        "Pool=Pave" in runs.invoke("export", tmp_path / "out", "--out", tmp_path / "m.pt2").stdout
    )


def test_notes_are_warnings(trained):
    table = pd.DataFrame({"size": [900, 800], "cask": ["clay", "oak"], "time": 1.7e9})
    with pytest.warns(UserWarning, match="adamix") as caught:
        load_classifier(trained / "table-run").predict(table)
    scale, unseen = (str(warning.message) for warning in caught)
    assert "size: mostly outside the training range" in scale
    assert "cask=clay" in unseen
