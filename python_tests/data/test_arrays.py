import gzip
import io
import urllib.error
import zipfile

import numpy as np
import pytest
import short_runs as runs
import torch
from short_runs import load

from adamix_ext.errors import UserError

X, Y = runs.shaded_images()


def write_idx(folder, name=lambda text: text, pack=lambda content: content):
    folder.mkdir(parents=True, exist_ok=True)
    for split, rows in ("train", slice(24, None)), ("t10k", slice(24)):
        for role, values in (
            ("images-idx3", X[rows, :, :, 0]),
            ("labels-idx1", Y[rows].astype(np.uint8)),
        ):
            header = bytes([0, 0, 8, values.ndim]) + np.array(values.shape, ">u4").tobytes()
            (folder / name(f"{split}-{role}-ubyte")).write_bytes(pack(header + values.tobytes()))


@pytest.mark.parametrize(
    "how",
    [
        {},
        {"name": lambda text: text + ".gz", "pack": gzip.compress},
        {"name": lambda text: text.replace("-idx", ".idx").upper()},
    ],
)
def test_idx_folders(tmp_path, how):
    write_idx(tmp_path, **how)
    test = load(tmp_path).splits["test"]
    assert (test.x.tolist(), test.y.tolist()) == (X[:24, :, :, :1].tolist(), Y[:24].tolist())


@pytest.mark.parametrize("how", [{}, {"pack": gzip.compress}])
def test_truncated_and_missing_idx_files(tmp_path, how):
    write_idx(tmp_path, **how)
    path = tmp_path / "t10k-images-idx3-ubyte"
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(UserError, match="t10k-images-idx3-ubyte is truncated"):
        load(tmp_path)
    path.unlink()
    with pytest.raises(UserError, match="no IDX file of test images"):
        load(tmp_path)


def test_named_sets_come_from_the_cache_or_say_where_to_put_the_files(tmp_path, monkeypatch):
    torchvision = pytest.importorskip("torchvision")

    def offline(*_, **__):
        raise urllib.error.URLError("no network")

    monkeypatch.setenv("ADAMIX_DATA", str(tmp_path))
    monkeypatch.setattr(torchvision.datasets.utils, "download_url", offline)
    monkeypatch.setattr(torchvision.datasets.svhn, "download_url", offline)
    for name, wanted in (
        ("fashion", "FashionMNIST/raw"),
        ("cifar100", "cifar-100-python.tar.gz"),
        ("svhn", "train_32x32.mat"),
    ):
        with pytest.raises(UserError, match=f"could not download or read {name}.*Put .*{wanted}"):
            load(name)
    write_idx(tmp_path / "FashionMNIST" / "raw")
    assert load("fashion").splits["test"].y.tolist() == Y[:24].tolist()


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (X.transpose(0, 3, 1, 2), Y + 1),
        (X.astype(np.int64), Y[:, None] * 10 - 5),
        (X / np.float32(255), np.eye(3)[Y]),
        (np.asfortranarray(X), Y.astype(float)),
    ],
)
def test_npz_forms_give_the_same_data(tmp_path, x, y):
    clean, other = (
        load(runs.save_npz(tmp_path / "a.npz")),
        load(runs.save_npz(tmp_path / "b.npz", x, y)),
    )
    assert torch.equal(other.splits["train"].y, clean.splits["train"].y)
    assert torch.equal(other.splits["train"].x, clean.splits["train"].x)
    assert torch.equal(other.splits["test"].x, torch.from_numpy(X[:24]))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"images": X}, "no array x_train; it has images"),
        ({"x_train": X, "y_train": Y, "x_test": X}, "no array y_test"),
        ({"x_train": X, "y_train": Y, "x_val": X, "x_valid": X}, "both 'val' and 'valid'"),
        ({"x_train": X, "y_train": Y[1:]}, "one label for each"),
        ({"x_train": X, "y_train": Y * np.nan}, "labels hold NaN or infinity"),
        ({"x_train": X, "y_train": Y * 0}, "at least 2 classes"),
        ({"x_train": X * np.nan, "y_train": Y}, "NaN or infinity"),
        ({"x_train": X, "y_train": Y.astype(object)}, "y_train in .* holds Python objects"),
        ({"x_train": X.astype(str), "y_train": Y}, "samples must be numbers"),
        ({"x_train": X[:, :3, :3], "y_train": Y}, "give --channels"),
        (
            {"x_train": X, "y_train": Y, "x_test": X, "y_test": Y + 1},
            r"training split lacks: \[3\]",
        ),
        ({"x_train": X, "y_train": Y, "x_test": X[:, 1:], "y_test": Y}, "test samples have shape"),
    ],
)
def test_bad_npz_names_its_cause(tmp_path, arrays, message):
    np.savez(tmp_path / "d.npz", **arrays)
    with pytest.raises(UserError, match=message):
        load(tmp_path / "d.npz")


def test_a_truncated_npz(tmp_path):
    path = tmp_path / "d.npz"
    runs.save_npz(path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(UserError, match="truncated"):
        load(path)


def test_splits_are_balanced_disjoint_and_independent_of_the_runs_seed(tmp_path):
    path = tmp_path / "d.npz"
    np.savez(path, X_train=np.arange(300.0), Y_train=np.arange(300) % 3)
    data = load(path, val_fraction=0.25, fraction=0.5)
    counts = {name: split.y.bincount().tolist() for name, split in data.splits.items()}
    assert counts == {"test": [20] * 3, "val": [20] * 3, "train": [30] * 3}
    assert len(torch.cat([split.x for split in data.splits.values()]).unique()) == 210
    assert data.preprocessing.mean == data.splits["train"].x.mean()
    rows = [
        load(path, **how).picks["test"].rows.tolist()
        for how in ({"seed": 1}, {}, {"split_seed": 1})
    ]
    assert rows[0] == rows[1] != rows[2]


def test_equal_samples_stay_on_one_side_and_an_overlap_is_told(tmp_path):
    np.savez(tmp_path / "d.npz", x_train=np.tile(X, (3, 1, 1, 1)), y_train=np.tile(Y, 3))
    data = load(tmp_path / "d.npz", val_fraction=0.3)
    sides = [set(split.names % 96) for split in data.splits.values()]
    assert (sum(map(len, sides)), len(data.splits["test"].y)) == (96, 54)
    mingled = load(tmp_path / "d.npz", group_duplicates=False)
    assert any("also in the training split" in note for note in mingled.notes)
    np.savez(tmp_path / "d.npz", x_train=X, y_train=Y, x_test=X[:5], y_test=Y[:5])
    assert load(tmp_path / "d.npz").notes == ["also in the training split: 5 test samples"]


def test_an_npz_that_declares_more_than_memory(tmp_path):
    header = io.BytesIO()
    about = {"descr": "<f8", "fortran_order": False, "shape": (10**9, 10**6)}
    np.lib.format.write_array_header_1_0(header, about)
    with zipfile.ZipFile(tmp_path / "d.npz", "w") as archive:
        for name in "x_train.npy", "y_train.npy":
            archive.writestr(name, header.getvalue())
    with pytest.raises(UserError, match="truncated or damaged"):
        load(tmp_path / "d.npz")


@pytest.mark.parametrize(
    ("endings", "sizes"),
    [
        (["valid"], {"val": 10}),
        (["Validation", "TEST"], {"val": 10, "test": 20}),
        (["dev", "eval"], {"val": 10, "test": 20}),
    ],
)
def test_every_spelling_of_a_split_is_used(tmp_path, endings, sizes):
    arrays = {"x_train": X, "y_train": Y, "x_extra": X}
    for ending, size in zip(endings, sizes.values(), strict=True):
        arrays |= {f"x_{ending}": X[:size], f"y_{ending}": Y[:size]}
    np.savez(tmp_path / "d.npz", **arrays)
    data = load(tmp_path / "d.npz")
    assert {name: len(split.y) for name, split in data.splits.items()} == sizes | {"train": 96}
    assert "note: arrays that are not used: x_extra" in data.describe()


def test_measurements_are_no_classes_but_small_classes_are(tmp_path):
    path, x = tmp_path / "d.npz", np.random.default_rng(0).normal(size=(400, 3))
    np.savez(path, x_train=x, y_train=np.round(150 + 70 * x[:, 0]))
    assert load(path).target.classes is None
    assert len(load(path, categories="y_train").target.classes) > 150
    for y in np.arange(400) % 130, np.arange(400) % 100 * 17, np.minimum(np.arange(400), 25) * 1.0:
        np.savez(path, x_train=x, y_train=y, x_test=x, y_test=y)
        assert len(load(path).target.classes) == len(set(y))


def test_a_series_is_described_as_it_was_read(tmp_path):
    path = runs.save_npz(tmp_path / "d.npz", X[:, :3].reshape(96, 3, 24) / 7, Y)
    assert "an image 3 high and 24 wide, of 1 channel" in load(path).describe()[2]
    assert runs.resolved(path).model == "mlp"


def test_timestamps_keep_their_digits(tmp_path):
    data = load(runs.save_npz(tmp_path / "d.npz", 1.7e9 + np.arange(96.0)[:, None], Y))
    assert data.splits["train"].x.diff(dim=0).unique().tolist() == [1]
