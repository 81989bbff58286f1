import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from scipy import stats
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

v2 = pytest.importorskip("torchvision.transforms.v2")
tv_tensors = pytest.importorskip("torchvision.tv_tensors")
ours = pytest.importorskip("adamix_ext.compat.torchvision")

NAMES = ["MixUp", "CutMix"]
BATCHES = {
    "pair": lambda x, y: (x, y),
    "one-hot": lambda x, y: (tv_tensors.Image(x), F.one_hot(y, 5).double()),
    "dict": lambda x, y: ({"image": x, "labels": y, "other": x + 1},),
    "nested": lambda x, y: (
        tv_tensors.Video(x[:, None]),
        {"Label": y, "more": [tv_tensors.Image(x), x]},
    ),
}


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("kind", BATCHES)
def test_one_seed_gives_torchvisions_batches(either_backend, device, name, kind):
    batch = BATCHES[kind](
        torch.randn(7, 3, 13, 10, device=device), torch.randint(5, (7,), device=device)
    )
    results = []
    for module in ours, v2:
        torch.manual_seed(1)
        transform = getattr(module, name)(alpha=0.7, num_classes=5).eval()
        results.append(tree_leaves([transform(*batch) for _ in range(20)]))
    assert list(map(type, results[0])) == list(map(type, results[1]))
    assert_close(*results)


@pytest.mark.parametrize("name", NAMES)
def test_label_first_uint8_video_and_an_int_alpha(name):
    y = torch.arange(5)
    x = (y * 60).byte().view(-1, 1, 1, 1, 1).repeat(1, 3, 2, 8, 6)
    out = getattr(ours, name)(alpha=2, num_classes=5)({"label": y, "img": x})
    assert not torch.equal(out["img"], x)
    assert_close(
        out["img"].float().mean((1, 2, 3, 4)), out["label"] @ y.float() * 60, rtol=0, atol=0.501
    )


def test_a_labels_getter_and_a_tiny_alpha():
    mixup = ours.MixUp(alpha=0.0001, num_classes=2, labels_getter=lambda batch: batch[0])
    own = torch.stack(
        [mixup(torch.arange(2), torch.zeros(2, 1, 2, 2))[0][0, 0] for _ in range(400)]
    )
    assert ((own - 0.5).abs() > 0.49).float().mean() > 0.99
    assert own.mean().item() == pytest.approx(0.5, abs=0.1)


def test_masks_are_refused():
    with pytest.raises(ValueError, match="masks"):
        ours.MixUp(num_classes=2)(
            torch.zeros(2, 1, 2, 2), torch.arange(2), tv_tensors.Mask(torch.zeros(2, 2, 2))
        )


@pytest.mark.parametrize(
    "options", [{}, {"mean": 0.2, "sigma": 0.5}, {"sigma": 0.5, "clip": False}]
)
@pytest.mark.parametrize("shape", [(3, 100, 100), (4, 3, 50, 50)])
def test_gaussian_noise_has_torchvisions_distribution(device, options, shape):
    image, mask = (
        tv_tensors.Image(torch.full(shape, 0.4, device=device)),
        tv_tensors.Mask(torch.zeros(2, 2)),
    )
    got, kept = ours.GaussianNoise(**options).eval()(image, mask)
    assert (type(got), got.shape, kept is mask) == (tv_tensors.Image, shape, True)
    assert (
        stats.ks_2samp(
            got.flatten().cpu(), v2.GaussianNoise(**options)(image).flatten().cpu()
        ).pvalue
        > 0.001
    )


def test_gaussian_noise_on_uint8_is_a_share_of_255():
    out = ours.GaussianNoise(mean=0.1, sigma=4 / 255)(
        torch.full((3, 200, 200), 100, dtype=torch.uint8)
    )
    assert out.dtype == torch.uint8
    assert [*map(float, torch.std_mean(out.float()))] == pytest.approx([4.01, 125.5], abs=0.05)


IMAGES, IDS = torch.zeros(4, 3, 2, 2), torch.arange(4)


@pytest.mark.parametrize("name", ["MixUp", "CutMix"])
@pytest.mark.parametrize(
    ("options", "inputs", "error", "words"),
    [
        (
            {},
            (tv_tensors.Mask(IMAGES), IDS),
            ValueError,
            r"\(\) does not support PIL images, bounding",
        ),
        ({}, ({"img": IMAGES, "other": 3},), ValueError, "Could not infer where the labels are"),
        ({}, (IMAGES,), ValueError, "labels should be index based"),
        ({}, (IMAGES, IMAGES[0]), ValueError, "but got a tensor of shape"),
        ({}, (IMAGES, IMAGES[:, :, 0, 0]), ValueError, "When passing 2D labels"),
        ({}, (IMAGES[None, None], IDS), ValueError, "Expected a batched input with 4 dims"),
        ({}, (IMAGES, IDS[:3]), ValueError, "does not match the batch size of the labels"),
        ({}, (IMAGES, IDS + 1), RuntimeError, None),
        ({"num_classes": None}, (IMAGES, IDS), ValueError, "num_classes must be passed"),
        ({"labels_getter": lambda _: 3}, (IMAGES, IDS), ValueError, "The labels must be a tensor"),
    ],
)
def test_a_refusal_is_torchvisions(name, options, inputs, error, words):
    for module in ours, v2:
        with pytest.raises(error, match=words):
            getattr(module, name)(**{"num_classes": 4} | options)(*inputs)


@pytest.mark.parametrize(
    ("sigma", "image", "words"),
    [
        (-1, IMAGES, "sigma shouldn't be negative"),
        (1, IMAGES.int(), "expected to be in uint8 or float dtype"),
        (1, Image.new("RGB", (2, 2)), "Gaussian Noise is not implemented for PIL images"),
    ],
)
def test_a_refusal_of_noise_is_torchvisions(sigma, image, words):
    for module in ours, v2:
        with pytest.raises(ValueError, match=words):
            module.GaussianNoise(sigma=sigma)(image)
