"""torchvision's types, coordinates, channels-last batches, and maps of another resolution."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from adamix_ext.nn import MixCrossEntropyLoss, MixUp, NoisyCopies

tv = pytest.importorskip("torchvision.tv_tensors")
v2 = pytest.importorskip("torchvision.transforms.v2")

X, Y = torch.rand(6, 3, 16, 24), torch.arange(6)
IDS = torch.randint(6, (6, 16, 24), dtype=torch.uint8)
BOXES = tv.BoundingBoxes(torch.rand(6, 4), format="XYXY", canvas_size=(16, 24))


def cutmix(*arguments, **options):
    return MixUp(*arguments, alpha=0, cutmix_alpha=1.0, **options)


@pytest.mark.parametrize("module", [MixUp(6), cutmix(6, inplace=True), NoisyCopies(1, 0.1)])
@pytest.mark.parametrize("x", [tv.Image(X), tv.Video(X[:, None])], ids=["image", "video"])
def test_a_type_comes_back_so_that_the_next_flip_leaves_the_labels(module, x):
    mixed, labels = module(x.clone(), Y)
    assert type(mixed) is type(x)
    flipped, same = v2.RandomHorizontalFlip(1)(mixed, labels)
    assert torch.equal(flipped, mixed.flip(-1))
    assert same is labels


@pytest.mark.parametrize("scale", [1, 2])
def test_a_mask_stays_one_under_a_cut_or_noise(scale):
    mask = tv.Mask(IDS[:, ::scale, ::scale])
    batch, plan = {"gt": mask, "image": tv.Image(X)}, cutmix().sample(X)
    cut = cutmix()(batch, plan=plan)["gt"]
    assert (type(cut), cut.dtype) == (tv.Mask, torch.uint8)
    assert torch.equal(cut, plan.soft_labels(mask.long(), 6).argmax(1))
    copies = NoisyCopies(1, 9.0)(batch)["gt"]
    assert type(copies) is tv.Mask
    assert torch.equal(copies, mask.repeat(2, 1, 1))


def test_a_mask_under_a_blend_needs_a_role_or_classes():
    with pytest.raises(ValueError, match=r"Mask, whose ids can't be blended.*'gt'"):
        MixUp()({"image": X, "gt": tv.Mask(IDS[:, None])})
    with pytest.raises(ValueError, match="must not be averaged"):
        MixUp().sample(X).apply(tv.Mask(IDS))
    plan = MixUp().sample(X)
    assert_close(MixUp(6)(X, tv.Mask(IDS), plan=plan), MixUp(6)(X, IDS.long(), plan=plan))
    assert type(MixUp(roles={"y": "dominant"})(X, tv.Mask(IDS))[1]) is tv.Mask


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (X, BOXES),
        (X, {"boxes": tv.BoundingBoxes(torch.rand(9, 4), format="XYWH", canvas_size=(16, 24))}),
        ({"image": X, "joints": tv.KeyPoints(torch.rand(6, 5, 2), canvas_size=(16, 24))}, None),
        (X, torch.rand(6, 10, 4)),
        ({"image": X, "gt_bboxes": torch.rand(6, 10, 5)}, None),
        (X, {"box": torch.rand(6, 4)}),
        (X, {"keypoints": torch.randint(2, (6, 17, 3))}),
    ],
)
def test_coordinates_are_never_averaged(x, y):
    for module in MixUp(), cutmix():
        with pytest.raises(ValueError, match="'keep' for leaving it"):
            module(x, y)


def test_coordinates_that_are_kept_stay_what_they_are():
    for module in MixUp(roles={"y": "keep"}), NoisyCopies(1, 0.1, roles={"y": "keep"}):
        assert module(X, BOXES)[1] is BOXES
    with pytest.raises(ValueError, match="can't follow"):
        MixUp(roles={"y": "values"})(X, BOXES)


@pytest.mark.xfail(
    torch.__version__ < "2.16", reason="Dynamo recurses on tv_tensors", raises=RecursionError
)
def test_typed_batches_pass_through_the_compiler():
    torch.compiler.reset()
    module, results = cutmix(), []
    for run in module, torch.compile(module, backend="aot_eager"):
        torch.manual_seed(1)
        results.append(run(tv.Image(X), tv.Mask(IDS)))
    assert_close(*results)
    assert [type(part) for part in results[1]] == [tv.Image, tv.Mask]


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize(
    ("x", "axes"), [(X, (1, 2)), (X[:, :, 0], (1,)), (torch.stack((X, -X), 2), (-3, -2))]
)
def test_named_axes_cut_a_batch_whose_channels_come_last(device, x, axes, inplace):
    x, results = x.to(device), []
    ids = torch.randint(6, x[:, 0].shape, device=device)
    for given, cut_axes in (x, len(axes)), (x.movedim(1, -1), axes):
        torch.manual_seed(1)
        module = cutmix(6, cut_axes=cut_axes, inplace=inplace, roles={"y": ("classes", "dominant")})
        results.append(module(given.contiguous().clone(), (ids, ids)))
    assert results[1][0].is_contiguous()
    assert_close((results[1][0].movedim(-1, 1), results[1][1]), results[0])
    assert not torch.equal(results[0][0], x)


def test_the_loss_follows_named_axes():
    logits, plan = torch.randn(6, 6, 16, 24), cutmix(cut_axes=(1, 2)).sample(X.movedim(1, -1))
    expected = F.cross_entropy(logits, plan.dominant(IDS).long())
    for target in IDS, F.one_hot(IDS.long()).movedim(-1, 1):
        assert_close(MixCrossEntropyLoss()(logits, target, plan), expected)


def test_colours_on_the_last_axis_are_not_cut_unasked():
    with pytest.raises(ValueError, match=r"cut_axes=\(1, 2\)"):
        cutmix()(X.movedim(1, -1))
    assert cutmix(cut_axes=2).sample(X.movedim(1, -1)).size == (24, 3)
    with pytest.raises(ValueError, match="must name different axes"):
        cutmix(cut_axes=(0, 1))(X)


def test_a_map_in_proportion_follows_the_cut_and_any_other_tensor_is_blended():
    plan = cutmix().sample(X)
    maps = {"half": torch.rand(6, 1, 8, 12), "odd": torch.rand(6, 17, 5, 8)}
    others = {
        "wide": torch.rand(6, 1, 8, 40),
        "style": torch.rand(6, 9, 1, 1),
        "table": torch.rand(6, 24),
    }
    for mixed in (
        cutmix()(maps | others | {"x": X}, plan=plan) | {},
        cutmix()(X, maps | others, plan=plan)[1],
    ):
        for name, value in maps.items():
            assert torch.equal(mixed[name], plan.apply(value, scale_boxes=True))
        for name, value in others.items():
            assert torch.equal(mixed[name], plan.blend().apply(value))
    with pytest.raises(ValueError, match="give it the input's 4 axes"):
        cutmix()(X, maps["half"][:, 0])
