import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import short_runs as runs
import torch
from PIL import Image
from short_runs import CLASSES, load, save_folder

from adamix_ext.data.images import ImageFiles, ImageReading
from adamix_ext.errors import UserError


def sizes(data):
    return {name: len(split.y) for name, split in data.splits.items()}


def read(file, side=4):
    return ImageReading((side, side, 3), {"8-bit": (0, 256)}).read(file)


@pytest.mark.parametrize("resident_gb", [1, 0])
def test_an_untidy_folder(tmp_path, resident_gb):
    for i, (image, label) in enumerate(zip(*runs.shaded_images(), strict=True)):
        (folder := tmp_path / CLASSES[label] / ("more" if i > 80 else "")).mkdir(exist_ok=True)
        mode, extension = [("RGB", "JPG"), ("L", "png"), ("RGBA", "PNG"), ("P", "gif")][i % 4]
        picture = Image.fromarray(image).resize((8 + i % 5, 8 + i % 7)).convert(mode)
        picture.save(folder / f"{i}.{extension}")
    (tmp_path / "dark" / "more" / "up").symlink_to(tmp_path / "dark")
    save_folder(tmp_path / ".ipynb_checkpoints")
    for stray in "notes.txt", "dark/Thumbs.db", "dark/._0.JPG":
        (tmp_path / stray).write_text("stray")
    data = load(tmp_path, resident_gb=resident_gb)
    assert (data.target.classes, sum(sizes(data).values())) == (CLASSES, 96)
    assert data.skipped == {
        "outside the class folders": 1,
        "of the unread type .db": 1,
        "hidden": 1,
    }
    assert isinstance(data.splits["train"].x, ImageFiles) == (resident_gb == 0)


@pytest.mark.parametrize(
    ("folders", "splits"),
    [
        (["Train", "val"], ["train", "val"]),
        (["seg_train", "seg_test"], ["train", "test"]),
        (["seg_train/seg_train", "seg_test/seg_test"], ["train", "test"]),
        (["archive/TrainImages", "archive/eval"], ["train", "val"]),
        (["train2017", "valid", "eval"], ["train", "val", "test"]),
        (["train", "test", "samples"], ["train", "test"]),
    ],
    ids=str,
)
def test_split_folders_by_any_usual_name(tmp_path, folders, splits):
    counts = 12, 9, 6
    for name, count in zip(folders, counts, strict=False):
        save_folder(tmp_path / name, rows=slice(count))
    data = load(tmp_path)
    assert (data.target.classes, sizes(data)) == (CLASSES, dict(zip(splits, counts, strict=False)))
    assert sum(data.skipped.values()) == 6 * ("samples" in folders)


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (["2023", "2024"], "either may be the classes"),
        (["car", "train"], "may be a class or the training split"),
        (["train", "val", "valid"], "both 'val' and 'valid'"),
    ],
    ids=str,
)
def test_a_layout_with_two_readings_is_refused_until_it_is_named(tmp_path, folders, message):
    for name in folders:
        save_folder(tmp_path / name, rows=slice(9))
    with pytest.raises(UserError, match=message):
        load(tmp_path)
    assert load(tmp_path, folders="classes").target.classes == folders


def test_splits_without_class_folders_are_no_classes(tmp_path):
    save_folder(tmp_path)
    (tmp_path / "dark").rename(tmp_path / "train")
    (tmp_path / "grey").rename(tmp_path / "__background__")
    assert load(tmp_path).target.classes == ["__background__", "light", "train"]
    (tmp_path / "light").rename(tmp_path / "test")
    with pytest.raises(UserError, match="named as splits"):
        load(tmp_path, ignore="__background__")


def test_results_inside_the_data_are_no_class(tmp_path, monkeypatch):
    monkeypatch.chdir(save_folder(tmp_path))
    for out in None, tmp_path / "first", tmp_path / "results" / "second":
        runs.train(out, data=".", epochs=1)
    assert load(".").target.classes == CLASSES


def test_a_class_of_unread_files_is_refused(tmp_path):
    save_folder(tmp_path)
    for file in list((tmp_path / "grey").iterdir()):
        file.rename(file.with_suffix(".dcm"))
    with pytest.raises(UserError, match=r"grey has no image .*\.dcm.*--ignore 'grey'"):
        load(tmp_path)
    assert load(tmp_path, ignore="grey").skipped == {"ignored": 16}
    with pytest.raises(UserError, match="no folder 'gray' to ignore"):
        load(tmp_path, ignore="gray")


@pytest.mark.parametrize(
    ("store", "suffix"),
    [
        (lambda grey: grey.astype(np.uint16), "png"),
        (lambda grey: grey.astype(np.uint16) * 16, "png"),
        (lambda grey: grey.astype(np.uint16) * 4 + 29_000, "png"),
        (lambda grey: grey.astype(np.uint16) * 257, "png"),
        (lambda grey: grey.astype(np.int32) * 9 - 1000, "tif"),
        (lambda grey: grey.astype(np.float32) / 255, "tif"),
    ],
    ids=["8 bits", "12 bits", "an offset", "16 bits", "signed", "floats"],
)
def test_deep_images_share_one_range_and_keep_their_levels(tmp_path, store, suffix):
    plain = load(save_folder(tmp_path / "plain", lambda image: image[..., 0])).splits["train"].x
    deep = load(save_folder(tmp_path / "deep", lambda image: store(image[..., 0]), suffix))
    levels = deep.splits["train"].x
    assert len(levels.unique()) == len(plain.unique())
    assert torch.corrcoef(torch.stack((levels, plain)).flatten(1).float())[0, 1] > 0.9999


@pytest.mark.parametrize("resident_gb", [1, 0])
def test_all_damaged_images_are_named_at_once(tmp_path, resident_gb):
    save_folder(tmp_path)
    save_folder(tmp_path, suffix="avif", rows=slice(1))
    for name in "dark/0.avif", "grey/1.png", "light/2.png":
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-60])
    with pytest.raises(UserError, match=r"(?s)0\.avif.*1\.png.*cannot read the image .*2\.png"):
        load(tmp_path, resident_gb=resident_gb)


def test_thumbnails_are_hidden_and_copies_stay_together(tmp_path):
    for folder in "", "dark/@eaDir":
        save_folder(tmp_path / folder)
    for file in list(tmp_path.glob("*/*.png")):
        shutil.copy(file, file.with_stem(f"{file.stem} copy"))
    sides = [
        {name.replace(" copy", "") for name in s.names} for s in load(tmp_path).splits.values()
    ]
    assert sum(map(len, sides)) == 48


def test_a_hot_pixel_among_the_test_images_changes_no_training_image(tmp_path):
    for split in "train", "test":
        save_folder(tmp_path / split, lambda image: image[..., 0].astype(np.uint16) * 4)
    before = load(tmp_path).splits["train"].x
    Image.fromarray(np.eye(8, dtype=np.uint16) * 65535).save(tmp_path / "test/dark/0.png")
    assert torch.equal(load(tmp_path).splits["train"].x, before)


def test_twelve_bits_in_a_ppm_keep_their_levels(tmp_path):
    plain = load(save_folder(tmp_path)).splits["train"].x
    for file in list(tmp_path.glob("*/*.png")):
        values = (np.asarray(Image.open(file), np.uint16) * 16).astype(">u2")
        file.with_suffix(".ppm").write_bytes(b"P6 8 8 65535\n" + values.tobytes())
        file.unlink()
    deep = load(tmp_path).splits["train"].x
    assert (deep - plain * (255 / 239)).abs().max() < 1.5


def test_a_stack_gets_a_note(tmp_path):
    save_folder(tmp_path)
    first, second = (Image.new("L", (8, 8), level) for level in (0, 9))
    first.save(tmp_path / "dark/stack.tif", save_all=True, append_images=[second])
    assert any("only the first is read" in n and "stack.tif" in n for n in load(tmp_path).notes)


@pytest.mark.filterwarnings("error")
def test_a_photo_beyond_pillows_limit_is_read(tmp_path, monkeypatch):
    Image.new("RGB", (800, 600), (200, 200, 200)).save(tmp_path / "large.jpg")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 20_000)
    assert read(tmp_path / "large.jpg").unique().tolist() == [200]


@pytest.mark.report
def test_names_in_latin_1(tmp_path):
    root = Path(save_folder(tmp_path / os.fsdecode(b"donn\xe9es")))
    for file in list(root.glob("*/*")):
        file.rename(file.with_name(os.fsdecode(b"\xe9" + file.name.encode())))
    (root / "grey").rename(root / os.fsdecode(b"gr\xe8y"))
    assert "gr\\xe8y" in runs.train(tmp_path / "out", data=str(root), epochs=1)["classes"]
    assert "dark/\\xe9" in (tmp_path / "out/held-out.csv").read_text()


def test_transparent_images_and_depths_that_the_model_never_saw(tmp_path):
    Image.new("RGBA", (4, 4)).save(tmp_path / "clear.png")
    assert read(tmp_path / "clear.png").unique().tolist() == [255]
    assert read(Image.fromarray(np.eye(4, dtype=np.uint16) * 0x8000)).max() == 128
    with pytest.raises(UserError, match="16-bit values, whose scale is unknown"):
        read(Image.fromarray(np.eye(4, dtype=np.uint16) * 4000))


def test_a_photo_turns_upright_in_spite_of_a_badly_typed_tag(tmp_path):
    entries = [(0x0112, 3, 1, b"\6\0\0\0"), (0x011A, 2, 4, b"abc\0")]  # a resolution as text
    packed = b"".join(
        np.array([tag, kind, n, 0], "<u2").tobytes() + v for tag, kind, n, v in entries
    )
    top_lit = np.repeat([255, 0], 128).reshape(16, 16).astype(np.uint8)
    exif = b"Exif\0\0II*\0\x08\0\0\0\2\0" + packed + bytes(4)
    Image.fromarray(top_lit).save(tmp_path / "photo.jpg", exif=exif)
    assert (read(tmp_path / "photo.jpg", 16)[8, [0, 15], 0] > 127).tolist() == [False, True]


def test_the_sides_of_a_wide_image_are_kept():
    wide = np.zeros((10, 40), np.uint8)
    wide[:, :10] = 255
    assert read(Image.fromarray(wide))[:, 0].min() > 200
