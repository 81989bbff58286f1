"""Mosaic and ResizeMix, tested by their meaning: each image is painted with its own number."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torchvision import tv_tensors

from adamix_ext import backends, nn

ROWS = 6
MIXERS = pytest.mark.parametrize("kind", [nn.Mosaic, nn.ResizeMix])


def painted(*shape, first=0, rows=ROWS):
    """Class c has the grey level c + 1, so that a fill of 0 shows."""
    y = torch.arange(first, first + rows)
    return (y + 1).view(-1, *[1] * len(shape)).expand(-1, *shape).float().contiguous(), y


def shown_shares(mixed, classes):
    areas = F.one_hot(mixed.round().long().flatten(1), classes + 1).sum(1)[:, 1:]
    return areas / areas.sum(1, keepdim=True)


@MIXERS
@pytest.mark.parametrize("backend", ["kernels", "reference"])
def test_a_label_is_each_sources_share_of_what_isnt_fill(kind, backend):
    x, y = painted(3, 30, 44)
    with backends.use(backend):
        mixed, soft = kind(ROWS, prob=0.8)(x, y)
    assert_close(soft, shown_shares(mixed, ROWS))
    assert (soft.amax(1) < 1).any()


@MIXERS
def test_a_partner_gives_all_other_sources(kind):
    (x, y), partner = painted(1, 20, 20), painted(1, 20, 20, first=ROWS)
    mixed, soft = kind(2 * ROWS)(x, y, partner=partner)
    assert_close(soft, shown_shares(mixed, 2 * ROWS))
    assert torch.equal(soft[:, :ROWS], soft[:, :ROWS].diag().diag())


def test_resizemix_shows_the_whole_partner_in_its_box():
    x = torch.rand(ROWS, 3, 24, 32)
    mixer = nn.ResizeMix(scale=(0.3, 0.6))
    plan = mixer.sample(x)
    for own, mixed, index, windows in zip(x, plan.apply(x), plan.index, plan.windows, strict=True):
        top, left, bottom, right = windows[1, 4:].tolist()
        assert 7 <= bottom - top <= 14
        expected = own.clone()
        small = F.interpolate(x[index[1:]], (bottom - top, right - left), mode="bilinear")
        expected[:, top:bottom, left:right] = small[0]
        assert_close(mixed, expected)


@pytest.mark.parametrize(
    ("dtype", "fill", "expected"),
    [(torch.uint8, None, 114), (torch.float32, None, 0), (torch.uint8, 77, 77)],
)
def test_mosaic_has_its_size_and_fill(dtype, fill, expected):
    x = painted(3, 20, 20)[0].to(dtype)
    mixed = nn.Mosaic(size=(40, 60), scale=(0.2, 0.2), fill=fill)(x)
    assert (mixed.shape, mixed.dtype) == ((ROWS, 3, 40, 60), dtype)
    assert ((mixed[:, 0] != expected).sum((1, 2)) == 4 * 8 * 8).all()


def test_rows_that_a_mosaic_leaves_take_its_size_too():
    x = torch.rand(ROWS, 3, 8, 8)
    assert_close(nn.Mosaic(size=16, prob=0)(x), F.interpolate(x, 16, mode="bilinear"))
    assert nn.Mosaic(size=16)(x[:1]).shape == (1, 3, 16, 16)


@MIXERS
@pytest.mark.parametrize(("dtype", "unlabelled"), [(torch.int64, -100), (torch.uint8, 255)])
def test_maps_follow_as_ids_and_fill_has_no_label(kind, dtype, unlabelled):
    x, _ = painted(3, 16, 24)
    ids = (x[:, 0] - 1).to(dtype)
    mixer = kind()
    plan = mixer.sample(x)
    out = mixer({"image": x, "seg": tv_tensors.Mask(ids)}, plan=plan)
    shown = out["image"][:, 0].round().long() - 1
    assert type(out["seg"]) is tv_tensors.Mask
    assert torch.equal(out["seg"], shown.masked_fill(shown < 0, unlabelled).to(dtype))

    logits = torch.randn(ROWS, ROWS, 16, 24)
    expected = F.cross_entropy(logits, shown, ignore_index=-1)
    assert_close(nn.MixCrossEntropyLoss()(logits, ids.long(), plan), expected)
    soft = kind(ROWS)(x, ids.long(), plan=plan)[1]
    assert torch.equal(soft, F.one_hot(shown + 1, ROWS + 1)[..., 1:].movedim(-1, 1).float())


@MIXERS
def test_batch_augment_moves_the_result_with_its_labels(kind):
    x, _ = painted(1, 16, 16)
    augment = nn.BatchAugment(mixer=kind(), flip=True, pad=3)
    out = augment({"image": x, "seg": tv_tensors.Mask(x[:, 0].long())})
    assert torch.equal(out["seg"].clamp(min=0), out["image"][:, 0].round().long())


@MIXERS
def test_it_compiles_into_one_graph_and_has_a_gradient(kind):
    x, y = painted(2, 12, 12)
    step = torch.compile(kind(ROWS), fullgraph=True, backend="aot_eager")
    mixed, soft = step(x.requires_grad_(), y)
    assert_close(soft, shown_shares(mixed.detach(), ROWS))
    mixed.sum().backward()
    assert_close(x.grad.sum(), (mixed > 0.5).sum().float())


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: nn.Mosaic()(torch.rand(4, 20, 20, 3)), "colours that come last"),
        (lambda: nn.Mosaic()(torch.rand(4, 20)), "needs images"),
        (lambda: nn.Mosaic(scale=(1, 0.5)), "scale must be"),
        (lambda: nn.Mosaic(size=(0, 4)), "size must be"),
        (lambda: nn.ResizeMix(scale=(0.5, 2)), "at most 1"),
        (lambda: nn.Mosaic(3)(torch.rand(4, 3, 8, 8), torch.zeros(4, 5, 9).long()), "can't follow"),
    ],
)
def test_refusals(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
