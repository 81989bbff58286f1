"""Detection targets, tested by their meaning: each object is painted in a channel of its own."""

import pytest
import torch
from torch.testing import assert_close
from torchvision import tv_tensors
from torchvision.models.detection import ssdlite320_mobilenet_v3_large
from torchvision.ops import masks_to_boxes
from torchvision.transforms.v2.functional import convert_bounding_box_format

from adamix_ext import nn

SIZE, COUNTS = (48, 64), (2, 0, 3, 1, 2)
MIXERS = {
    "mosaic": lambda: nn.Mosaic(),
    "larger mosaic": lambda: nn.Mosaic(size=(80, 72), prob=0.7),
    "resizemix": lambda: nn.ResizeMix(scale=(0.5, 0.8)),
    "cutmix": lambda: nn.MixUp(alpha=0, cutmix_alpha=1.0),
    "mixup or cutmix": lambda: nn.MixUp(alpha=4.0, cutmix_alpha=1.0, prob=0.8),
}


def scene(box_format="XYXY", first=0, channels=None):
    """Images, and their targets. An object's label is its channel."""
    images, targets = torch.zeros(len(COUNTS), channels or sum(COUNTS), *SIZE), []
    for number, labels in enumerate((first + torch.arange(sum(COUNTS))).split(COUNTS)):
        starts = torch.randint(24, (len(labels), 2))
        boxes = torch.cat((starts, starts + torch.randint(10, 24, (len(labels), 2))), 1)
        for label, (left, top, right, bottom) in zip(labels, boxes, strict=True):
            images[number, label, top:bottom, left:right] = 1
        boxes = tv_tensors.BoundingBoxes(boxes.float(), format="XYXY", canvas_size=SIZE)
        masks = tv_tensors.Mask(images[number, labels].byte())
        targets.append(
            {
                "boxes": convert_bounding_box_format(boxes, new_format=box_format),
                "labels": labels,
                "masks": masks,
                "area": masks.sum((1, 2)).float(),
                "image_id": number,
            }
        )
    return images, targets


def check_targets(images, targets):
    """Each box bounds what shows of its object, and no sizeable object lacks one."""
    for image, target in zip(images, targets, strict=True):
        assert tuple(target["boxes"].canvas_size) == image.shape[1:]
        boxes = convert_bounding_box_format(target["boxes"], new_format="XYXY")
        shown = image > 0.5 * image.amax((1, 2), keepdim=True)
        assert len(set(target["labels"].tolist())) == len(boxes)
        painted, masks = shown[target["labels"]], target["masks"].bool()
        if len(boxes):
            bounds = masks_to_boxes(painted) + torch.tensor([0, 0, 1, 1])
            assert_close(boxes.as_subclass(torch.Tensor), bounds, atol=1, rtol=0)
        around = 2 * (boxes[:, 2:] - boxes[:, :2]).sum(1)
        # Images are interpolated and masks are not, so each edge may differ by a pixel.
        assert ((masks != painted).sum((1, 2)) <= around).all()
        assert ((target["area"] - painted.sum((1, 2))).abs() <= around).all()
        shown[target["labels"]] = False
        assert (shown.sum((1, 2)) < 0.1 * 24 * 24 * 1.5**2 * 1.3).all()


@pytest.mark.parametrize("name", MIXERS)
@pytest.mark.parametrize("box_format", ["XYXY", "XYWH", "CXCYWH"])
def test_boxes_bound_what_stays_visible(name, box_format):
    for _ in range(4):
        images, targets = MIXERS[name]()(*scene(box_format))
        check_targets(images, targets)
        assert [target["image_id"] for target in targets] == list(range(len(COUNTS)))
        assert {target["boxes"].format.name for target in targets} == {box_format}


@pytest.mark.parametrize("name", [None, *MIXERS])
def test_boxes_follow_the_shift_and_the_flip(name):
    augment = nn.BatchAugment(mixer=name and MIXERS[name](), flip=True, pad=9)
    for _ in range(4):
        check_targets(*augment(*scene()))


@pytest.mark.parametrize("name", MIXERS)
@pytest.mark.parametrize("in_one_pass", [False, True])
def test_the_partners_objects_come_too(name, in_one_pass):
    count, mixer = sum(COUNTS), MIXERS[name]()
    mixer = nn.BatchAugment(mixer=mixer, flip=True, pad=4) if in_one_pass else mixer
    images, targets = mixer(*scene(channels=2 * count), partner=scene("XYXY", count, 2 * count))
    check_targets(images, targets)


def test_a_blend_joins_all_objects_as_they_are():
    (images, targets), mixer = scene(), nn.MixUp()
    plan = mixer.sample(images, targets)
    for sources, target in zip(plan.index, mixer(images, targets, plan=plan)[1], strict=True):
        for key in "boxes", "labels", "masks", "area":
            assert torch.equal(target[key], torch.cat([targets[i][key] for i in sources]))


@pytest.mark.parametrize(("right", "stays"), [(27, True), (29, False)])
def test_an_object_goes_where_under_a_tenth_of_it_shows(right, stays):
    boxes = tv_tensors.BoundingBoxes([[0.0, 0, 30, 20]], format="XYXY", canvas_size=SIZE)
    empty = tv_tensors.wrap(boxes[:0], like=boxes)
    cut = torch.tensor([[0, 0, 48, right], [0, 0, 0, 0]])
    weights = torch.tensor([[0.5, 0.5], [1, 0]])
    plan = nn.Plan(torch.tensor([[0, 1], [1, 0]]), weights, cut, SIZE)
    _, targets = nn.MixUp()(
        torch.rand(2, 3, *SIZE), [{"boxes": boxes}, {"boxes": empty}], plan=plan
    )
    assert targets[0]["boxes"].tolist() == ([[right, 0, 30, 20]] if stays else [])


def test_images_may_come_as_a_list_and_hold_no_object():
    images, targets = scene()
    mixed, targets = nn.Mosaic()([images[1]] * 3, [targets[1]] * 3)
    assert mixed.shape == (3, *images.shape[1:])
    assert [tuple(target["boxes"].shape) for target in targets] == [(0, 4)] * 3


@pytest.mark.slow
def test_a_torchvision_detector_takes_the_result():
    images, targets = scene()
    model = ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=sum(COUNTS))
    model.transform.fixed_size = 96, 96
    losses = model(*nn.Mosaic()(images[:, :3], targets))
    assert sum(losses.values()).isfinite()


def changed(**entries):
    images, targets = scene()
    return images, [targets[0] | entries, *targets[1:]]


@pytest.mark.parametrize(
    ("batch", "cause"),
    [
        (lambda: ([torch.rand(3, 8, 8), torch.rand(3, 8, 9)], scene()[1][:2]), "have one shape"),
        (lambda: (torch.rand(5, 3, 20, 20), scene()[1]), "canvas_size"),
        (lambda: changed(boxes=torch.rand(2, 4)), "doesn't say its format"),
        (lambda: changed(boxes=scene("XYWH")[1][0]["boxes"]), "one format"),
        (lambda: changed(keypoints=torch.rand(2, 17, 3)), "key points"),
        (lambda: changed(labels=torch.arange(3)), "a row for each of its 2 boxes"),
        (lambda: changed(scores=torch.rand(2)), "must also have 'scores'"),
    ],
)
def test_refusals(batch, cause):
    with pytest.raises(ValueError, match=cause):
        nn.Mosaic()(*batch())


def test_masks_cant_carry_boxes():
    with pytest.raises(ValueError, match="not masks"):
        nn.PatchMix()(*scene())
