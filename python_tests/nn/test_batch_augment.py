import copy

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch.utils.data import DataLoader, default_collate

from adamix_ext import sample_plan
from adamix_ext.nn import BatchAugment, MixCrossEntropyLoss, Mixer, MixUp, Plan

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
IMAGES, Y = torch.randint(256, (9, 3, 10, 12), dtype=torch.uint8), torch.arange(9)
MASKS = torch.randint(1, 5, (9, 10, 12))
PAINTED = MASKS[:, None].byte().repeat(1, 3, 1, 1)  # each pixel shows its class; black is padding
EVERYTHING = {"flip": True, "pad": 2, "erase": 0.5, "noise_std": 0.1, "dtype": torch.bfloat16}


def normalised(images):
    mean, std = torch.tensor((MEAN, STD), device=images.device)[..., None, None]
    return (images / 255 - mean) / std


def cutmix(*arguments, **options):
    return MixUp(*arguments, alpha=0, cutmix_alpha=1.0, **options)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_by_default_it_only_scales_uint8_and_keeps_the_layout(device, layout, dtype):
    images = IMAGES.to(device).contiguous(memory_format=layout)
    x, y = BatchAugment()(images, Y)
    assert_close(x, images / 255)
    assert y is Y
    floats = BatchAugment()(images.to(dtype))
    assert_close(floats, images.to(dtype), rtol=0, atol=0)
    assert x.stride() == floats.stride() == images.stride()


@pytest.mark.parametrize(
    "mixer",
    [
        MixUp(9, fold=3),
        MixUp(9, cutmix_alpha=1.0, smoothing=0.1),
        cutmix(9, cut_axes=1),
        cutmix(9, cut_axes=(1,)),
    ],
    ids=["blends", "both", "spans", "channels"],
)
def test_it_equals_normalising_and_then_mixing(either_backend, device, mixer):
    images, y = IMAGES.to(device), Y.to(device)
    augment = BatchAugment(MEAN, STD, mixer=mixer, memory_format=torch.channels_last)
    x, soft = augment(images, y)
    assert_close((x, soft), mixer(normalised(images), y, plan=augment.plan))
    assert x.is_contiguous(memory_format=torch.channels_last)
    logits = torch.randn(9, 9, device=device)
    fused = MixCrossEntropyLoss(smoothing=mixer.smoothing)(logits, y, augment.plan)
    assert_close(fused, F.cross_entropy(logits, soft))


def test_in_eval_it_only_normalises_and_converts():
    augment = BatchAugment(MEAN, STD, mixer=MixUp(9), **EVERYTHING).eval()
    batch = augment({"image": IMAGES, "label": Y, "id": Y, "boxes": torch.rand(4, 4)})
    assert_close(batch["image"], normalised(IMAGES).bfloat16())
    assert batch["label"] is Y
    assert torch.equal(augment.plan.apply(IMAGES), IMAGES)


@pytest.mark.parametrize(
    "mixer", [None, cutmix(), cutmix(cut_axes=1), MixUp(5, cutmix_alpha=1.0)], ids=str
)
@pytest.mark.parametrize("how", ["alone", "rows", "partner"])
def test_labels_at_each_pixel_follow_the_shift_the_flip_and_the_mix(device, mixer, how):
    if mixer is not None and mixer.num_classes is None:
        mixer.roles = {"y": "dominant"}
    images, masks = PAINTED.to(device), MASKS.to(device)
    options = {
        "rows": {"rows": torch.tensor([7, 1, 1, 4, 0], device=device)},
        "partner": {"partner": (5 - images, 5 - masks)} if mixer else {},
    }.get(how, {})
    x, y = BatchAugment(std=1 / 255, mixer=mixer, flip=True, pad=3)(images, masks, **options)
    if y.is_floating_point():
        assert y.sum(1).min() == 0
        assert_close(x[:, 0], (y * torch.arange(5, device=device)[:, None, None]).sum(1))
    else:
        assert torch.equal(x[:, 0].long().masked_fill(x[:, 0] == 0, -100), y)
        assert (y == -100).any()


def test_typed_and_further_maps_follow_too():
    tv = pytest.importorskip("torchvision.tv_tensors")
    batch = {
        "image": tv.Image(PAINTED),
        "gt": tv.Mask(MASKS.byte()),
        "depth": MASKS[:, None].float(),
    }
    out = BatchAugment(std=1 / 255, mixer=cutmix(), flip=True, pad=2)(batch)
    assert [type(value) for value in out.values()] == [tv.Image, tv.Mask, torch.Tensor]
    assert torch.equal(out["depth"], out["image"][:, :1])
    assert torch.equal(
        out["gt"], out["depth"][:, 0].byte().masked_fill(out["depth"][:, 0] == 0, 255)
    )


def test_a_smaller_map_follows_a_flip_but_no_shift():
    large = PAINTED.repeat_interleave(2, 2).repeat_interleave(2, 3)
    x, y = BatchAugment(std=1 / 255, flip=True)(large, MASKS)
    assert torch.equal(x[:, 0, ::2, ::2].long(), y)
    assert not torch.equal(y, MASKS)
    with pytest.raises(ValueError, match="set pad=0"):
        BatchAugment(pad=1)(large, MASKS)


class Brighter(Mixer):
    """Reads its sources, and learns."""

    def __init__(self):
        super().__init__()
        self.sharpness = torch.nn.Parameter(torch.tensor(0.1))

    def draw(self, x, y, key):
        index, _ = sample_plan(len(x), 2, 1.0, key)
        return Plan(index, (self.sharpness * x.float().mean((1, 2, 3))[index]).softmax(1))


def test_a_mixer_of_ones_own_sees_its_rows_and_gets_a_gradient():
    augment, rows = BatchAugment(MEAN, STD, mixer=Brighter()), torch.tensor([5, 2, 8])
    x = augment(IMAGES, rows=rows)
    assert_close(x, augment.plan.apply(normalised(IMAGES[rows])))
    assert (augment.plan.weights != 0.5).all()
    x.square().sum().backward()
    assert augment.mixer.sharpness.grad != 0


@pytest.mark.parametrize("y", [Y % 5, MASKS], ids=["classes", "masks"])
def test_it_compiles_to_one_graph_that_prob_does_not_change(device, y):
    augment = BatchAugment(MEAN, STD, mixer=MixUp(5, cutmix_alpha=1.0), **EVERYTHING).to(device)
    torch.compiler.reset()
    compiled = torch.compile(augment, fullgraph=True, backend="aot_eager")
    for augment.mixer.prob in 1.0, 0.3:
        results = []
        for run in augment, compiled:
            torch.manual_seed(1)
            with torch._dynamo.config.patch(error_on_recompile=True):
                results.append((run(IMAGES.to(device), y.to(device)), augment.plan.weights))
        assert_close(*results)


def test_no_value_is_read_on_the_host():
    augment = BatchAugment(MEAN, STD, mixer=MixUp(5, cutmix_alpha=1.0), **EVERYTHING)
    x, soft = augment(IMAGES.to("meta"), MASKS.to("meta"))
    assert (x.shape, x.dtype, soft.shape) == (IMAGES.shape, torch.bfloat16, (9, 5, 10, 12))


def test_it_runs_in_a_collate_fn_and_survives_copies_and_casts():
    augment = copy.deepcopy(BatchAugment(MEAN, STD, mixer=MixUp(9), flip=True)).half()
    samples = list(zip(IMAGES, Y, strict=True))
    loader = DataLoader(
        samples,
        9,
        num_workers=1,
        persistent_workers=True,
        multiprocessing_context="fork",
        collate_fn=lambda samples: augment(*default_collate(samples)),
    )
    assert next(iter(loader))[1].shape == (9, 9)
    augment.eval()
    assert_close(next(iter(loader)), [normalised(IMAGES), Y], check_stride=False)


@pytest.mark.parametrize(
    ("options", "x", "y", "message"),
    [
        ({"mean": (124, 116, 104), "std": 58}, IMAGES, None, "Divide grey levels by 255"),
        ({"mean": MEAN}, IMAGES[:, :1], None, "for 3 channels, but the images have 1"),
        ({"mean": MEAN}, IMAGES.movedim(1, -1), None, "colours last"),
        ({}, IMAGES.movedim(1, -1), None, "colours last"),
        ({"mean": 0.1}, IMAGES[:, 0, :, :, None], None, "colours last"),
        ({}, IMAGES[:, 0], None, "need a channel axis"),
        ({}, IMAGES.long(), None, "uint8"),
        ({"mean": MEAN, "std": (1, 1)}, IMAGES, None, "one for each channel"),
        ({"std": 0}, IMAGES, None, "above 0"),
        ({"erase": 25}, IMAGES, None, "erase must lie in"),
        ({"dtype": torch.uint8}, IMAGES, None, "must be floating"),
        ({"flip": True}, IMAGES, {"boxes": torch.rand(9, 7, 4)}, "boxes or points"),
        ({"mixer": MixUp(), "roles": {"y": "keep"}}, IMAGES, None, "to the mixer itself"),
    ],
)
def test_bad_input_names_its_cause(options, x, y, message):
    with pytest.raises(ValueError, match=message):
        BatchAugment(**options)(x, y)
