import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from torch.testing import assert_close

from adamix_ext import _C, binaries
from adamix_ext.compat import timm as ours

timm = pytest.importorskip("timm")
pytest.importorskip("timm.loss")

MODES = ["batch", "pair", "elem"]
OPTIONS = [
    {},
    {"mixup_alpha": 0.0, "cutmix_alpha": 0.3, "correct_lam": False},
    {
        "mixup_alpha": 0.8,
        "cutmix_alpha": 1.0,
        "prob": 0.7,
        "switch_prob": 0.3,
        "label_smoothing": 0.0,
    },
    {"cutmix_minmax": (0.2, 0.8)},
    {"multi_label": True, "cutmix_alpha": 1.0},
]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_one_seed_gives_timms_batches(either_backend, device, mode, options):
    x = torch.randn(8, 3, 13, 10, device=device)
    y = (
        torch.randint(2, (8, 5), device=device)
        if "multi_label" in options
        else torch.randint(5, (8,), device=device)
    )
    results = []
    for module in ours, timm.data.mixup:
        np.random.seed(0)
        mixup, batches = module.Mixup(mode=mode, num_classes=5, **options), []
        for step in range(30):
            mixup.mixup_enabled = step != 3
            given = x.clone()
            batches.append(mixup(given, y))
            assert batches[-1][0] is given
        results.append(batches)
    assert_close(*results)


@pytest.mark.parametrize("lam", [1.0, 0.3, torch.rand(6, 1)])
def test_mixup_target(lam):
    y = torch.randint(4, (6,))
    for target in y, y.float(), y[:, None]:
        assert_close(
            ours.mixup_target(target, 4, lam, 0.1),
            timm.data.mixup.mixup_target(target, 4, lam, 0.1),
        )


@pytest.mark.parametrize("shape", [(6, 11), (2, 3, 11), (11,)])
def test_soft_target_cross_entropy(device, shape):
    logits, target = (
        torch.randn(shape, device=device, requires_grad=True),
        torch.rand(shape, device=device),
    )
    losses = [module.SoftTargetCrossEntropy()(logits, target) for module in (ours, timm.loss)]
    assert_close(*losses)
    assert_close(*(torch.autograd.grad(loss, logits) for loss in losses))


def test_the_loss_reads_indices_as_indices():
    logits, y = torch.randn(4, 4), torch.tensor([1, 1, 3, 0])
    assert_close(ours.SoftTargetCrossEntropy()(logits, y), F.cross_entropy(logits, y))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("rows", [1, 7])
def test_odd_batches_of_uint8_video_with_one_hot_targets(device, mode, rows):
    y = torch.arange(rows, device=device)
    mixup = ours.Mixup(cutmix_alpha=1.0, mode=mode, label_smoothing=0.0, num_classes=7)
    np.random.seed(0)
    for _ in range(10):
        x, soft = mixup((y * 40).byte().view(-1, 1, 1, 1, 1).repeat(1, 3, 4, 8, 6), F.one_hot(y, 7))
        assert_close(
            x.float().mean((1, 2, 3, 4)),
            soft @ torch.arange(7.0, device=device) * 40,
            rtol=0,
            atol=0.501,
        )


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("options", OPTIONS[:3], ids=str)
def test_labels_may_stay_on_the_cpu(mode, options):
    x = torch.zeros(4, 3, 8, 8, device="cuda" if torch.cuda.is_available() else "meta")
    results = []
    for images in x, torch.zeros(x.shape):
        np.random.seed(0)
        results.append(ours.Mixup(mode=mode, num_classes=4, **options)(images, torch.arange(4))[1])
    assert_close(*results)


def test_fractional_targets_are_refused_before_x_is_touched():
    x = torch.arange(4.0).view(4, 1)
    with pytest.raises(ValueError, match="got fractions"):
        ours.Mixup()(x, torch.rand(4))
    assert x.flatten().tolist() == [0, 1, 2, 3]


def samples_of(kind, count=8, shape=(13, 10, 3)):
    pixels = np.random.default_rng(0).integers(256, size=(count, *shape), dtype=np.uint8)
    convert = {
        "pictures": lambda image: torch.from_numpy(image).permute(2, 0, 1),
        "arrays": lambda image: np.rollaxis(image, 2).copy(),
        "mirrored": lambda image: np.rollaxis(image[:, ::-1], 2),
    }[kind]
    return [(convert(image), number % 5) for number, image in enumerate(pixels)]


@pytest.mark.parametrize("kind", ["pictures", "arrays", "mirrored"])
@pytest.mark.parametrize("mode", [*MODES, "half"])
@pytest.mark.parametrize("options", OPTIONS[:4], ids=str)
def test_collating_gives_timms_batches(kind, mode, options):
    results = []
    for module in ours, timm.data:
        np.random.seed(0)
        collate = module.FastCollateMixup(mode=mode, num_classes=5, **options)
        results.append([collate(samples_of(kind)) for _ in range(10)])
    for (images, target), expected in zip(*results, strict=True):
        assert images.is_contiguous()
        assert_close(images, expected[0], rtol=0, atol=1)
        assert_close(target, expected[1])


@pytest.mark.parametrize("name", _C.instruction_sets())
def test_every_instruction_set_splits_colours(name):
    samples, collate = samples_of("pictures", 2, (37, 41, 3)), ours.FastCollateMixup(prob=0)
    _C.load_cpu_kernels(binaries.kernel_library(name))
    images = collate(samples)[0]
    _C.load_cpu_kernels(binaries.kernel_library(binaries.INSTRUCTION_SET))
    assert torch.equal(images, torch.stack([image for image, _ in samples]))


class Greys(torch.utils.data.Dataset):
    """Pictures whose grey level is 50 times their label."""

    transform = None

    def __len__(self):
        return 8

    def __getitem__(self, number):
        return self.transform(Image.new("RGB", (20, 20), (number % 4 * 50,) * 3)), number % 4


def test_timms_loader_mixes_and_can_switch_persistent_workers_off():
    collate = ours.FastCollateMixup(cutmix_alpha=1.0, mode="elem", label_smoothing=0, num_classes=4)
    loader = timm.data.create_loader(
        Greys(),
        (3, 16, 16),
        4,
        is_training=True,
        no_aug=True,
        use_prefetcher=True,
        mean=(0, 0, 0),
        std=(1 / 255,) * 3,
        num_workers=2,
        collate_fn=collate,
        device=torch.device("cpu"),
        persistent_workers=True,
    )
    for loader.mixup_enabled in True, False, True:
        images, soft = map(torch.cat, zip(*loader, strict=True))
        assert_close(images.mean((1, 2, 3)), soft @ torch.arange(4.0) * 50, rtol=0, atol=0.501)
        assert bool((soft.amax(1) < 0.999).any()) == loader.mixup_enabled


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda m: m.Mixup(cutmix_minmax=[0.2]), AssertionError, None),
        (
            lambda m: m.Mixup(0)(torch.ones(2, 1), torch.arange(2)),
            AssertionError,
            "One of mixup_alpha",
        ),
        (lambda m: m.mixup_target(torch.arange(4), 3), RuntimeError, None),
        (
            lambda m: m.mixup_target(torch.arange(4), 4, multi_label=True),
            ValueError,
            "dense targets",
        ),
        (
            lambda m: m.FastCollateMixup(mode="half")(samples_of("arrays", 3)),
            AssertionError,
            "should be even",
        ),
        (
            lambda m: m.FastCollateMixup(prob=0)(
                samples_of("arrays", 1) + samples_of("arrays", 1, (2, 2, 3))
            ),
            RuntimeError,
            None,
        ),
    ],
)
def test_a_refusal_is_timms(call, error, words):
    for module in ours, timm.data.mixup:
        with pytest.raises(error, match=words):
            call(module)
