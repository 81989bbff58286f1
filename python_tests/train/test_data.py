import gzip
import urllib.error

import numpy as np
import pytest
import runs
import torch
from PIL import Image

from adamix_ext.data.dataset import load_data
from adamix_ext.data.folders import ImageFiles, read_image
from adamix_ext.errors import UserError
from adamix_ext.train.classifier import load_classifier
from adamix_ext.train.config import Config

X, Y = runs.shaded_images()


def load(path, **options):
    return load_data(Config(data=str(path), **options))


def write_idx(folder, name=lambda text: text, pack=lambda content: content):
    folder.mkdir(parents=True, exist_ok=True)
    for split, rows in ("train", slice(24, None)), ("t10k", slice(24)):
        for role, values in (
            ("images-idx3", X[rows, :, :, 0]),
            ("labels-idx1", Y[rows].astype(np.uint8)),
        ):
            header = bytes([0, 0, 8, values.ndim]) + np.array(values.shape, ">u4").tobytes()
            (folder / name(f"{split}-{role}-ubyte")).write_bytes(pack(header + values.tobytes()))


def write_folder(root):
    for i, (image, label) in enumerate(zip(X, Y, strict=True)):
        folder = root / ["dark", "grey", "light"][label]
        folder.mkdir(parents=True, exist_ok=True)
        mode, extension = [("RGB", "JPG"), ("L", "png"), ("RGBA", "PNG"), ("P", "gif")][i % 4]
        Image.fromarray(image).resize((8 + i % 5, 8 + i % 7)).convert(mode).save(
            folder / f"{i}.{extension}"
        )
    (root / ".ipynb_checkpoints").mkdir()
    for stray in "notes.txt", "dark/Thumbs.db", "dark/._0.JPG":
        (root / stray).write_text("stray")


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
    assert other.fingerprint == clean.fingerprint
    assert torch.equal(other.splits["test"].x, torch.from_numpy(X[:24]))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"images": X}, "no array x_train; it has images"),
        ({"x_train": X, "y_train": Y, "x_test": X}, "no array y_test"),
        ({"x_train": X, "y_train": Y[1:]}, "one label for each"),
        ({"x_train": X, "y_train": Y / 2}, "must be classes, got 0.5 in row 1"),
        ({"x_train": X, "y_train": Y * 0}, "at least 2 classes"),
        ({"x_train": X * np.nan, "y_train": Y}, "NaN or infinity"),
        ({"x_train": X, "y_train": Y.astype(object)}, "plain arrays"),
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
    assert data.mean == data.splits["train"].x.mean()
    assert (
        load(path, seed=1).fingerprint
        == load(path).fingerprint
        != load(path, split_seed=1).fingerprint
    )


@pytest.mark.parametrize("resident_gb", [1, 0])
def test_an_untidy_image_folder_trains_in_memory_or_streamed(tmp_path, resident_gb):
    write_folder(tmp_path / "images")
    data = load(tmp_path / "images", resident_gb=resident_gb)
    assert data.classes == ["dark", "grey", "light"]
    assert sum(len(split.y) for split in data.splits.values()) == 96
    assert isinstance(data.splits["train"].x, ImageFiles) == (resident_gb == 0)
    runs.train(
        tmp_path / "out",
        data=str(tmp_path / "images"),
        resident_gb=resident_gb,
        workers=1,
        epochs=15,
        lr=0.003,
    )
    files = [tmp_path / "images" / name for name in ("light/2.PNG", "dark/0.JPG")]
    assert load_classifier(tmp_path / "out").predict(files) == ["light", "dark"]


def test_a_folders_own_splits_and_a_damaged_image(tmp_path):
    write_folder(tmp_path / "Train")
    write_folder(tmp_path / "val")
    assert {name: len(split.y) for name, split in load(tmp_path).splits.items()} == {
        "train": 96,
        "test": 96,
    }
    (tmp_path / "val" / "grey" / "1.png").write_bytes(b"\x89PNG")
    with pytest.raises(UserError, match=r"cannot read the image .*1\.png"):
        load(tmp_path)


def test_sixteen_bit_and_transparent_images(tmp_path):
    Image.fromarray(np.full((4, 4), 0x8000, np.uint16)).save(tmp_path / "deep.png")
    Image.new("RGBA", (4, 4)).save(tmp_path / "clear.png")
    assert [
        read_image(tmp_path / name, 4).unique().tolist() for name in ("deep.png", "clear.png")
    ] == [[128], [255]]
