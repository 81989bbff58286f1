"""Mixing by masks, tested by its meaning: each image is painted with its own number."""

import pytest
import torch
import torch.nn.functional as F
from scipy import stats
from torch.testing import assert_close
from torchvision import tv_tensors

from adamix_ext import backends, nn

ROWS = 6
MIXERS = pytest.mark.parametrize("kind", [nn.PatchMix, nn.FMix])


def painted(*shape, first=0, rows=ROWS):
    y = torch.arange(first, first + rows)
    return y.view(-1, *[1] * len(shape)).expand(-1, *shape).float().contiguous(), y


def shown_shares(mixed, classes):
    return F.one_hot(mixed.long().flatten(1), classes).float().mean(1)


@MIXERS
@pytest.mark.parametrize(
    ("shape", "cut_axes"),
    [((3, 40, 36), None), ((7, 9, 3), (1, 2)), ((10,), 1), ((12, 5), (1,)), ((1, 4, 6, 8), 3)],
)
@pytest.mark.parametrize("backend", ["kernels", "reference"])
def test_a_label_is_each_sources_true_share(kind, shape, cut_axes, backend):
    x, y = painted(*shape)
    with backends.use(backend):
        mixed, soft = kind(ROWS, cut_axes=cut_axes, prob=0.8)(x, y)
    assert_close(soft, shown_shares(mixed, ROWS))
    assert (soft.amax(1) < 1).any()


@pytest.mark.parametrize("mixer", [nn.PatchMix(None, 2.0, 2), nn.FMix(None, 2.0)], ids=str)
def test_the_shares_follow_alpha(mixer):
    shares = mixer.sample(torch.empty(400, 1, 64, 64)).weights[:, 1]
    assert stats.kstest(shares, stats.beta(2, 2).cdf).pvalue > 1e-3


def test_patches_are_about_an_eighth_and_fmix_is_smooth():
    x = torch.empty(ROWS, 3, 224, 28)
    assert nn.PatchMix().sample(x).masks.shape == (ROWS, 2, 1, 8, 7)
    edges = [nn.FMix(decay=d).sample(x).masks.diff(dim=3).float().mean() for d in (3.0, 0.0)]
    assert edges[0] < 0.03 < edges[1]


@MIXERS
def test_maps_follow_and_other_tensors_blend(kind):
    x, y = painted(3, 16, 16)
    ids, vector = x[:, 0].long(), y.float()[:, None].expand(-1, 16)
    batch = {"image": x, "small": x[..., ::2, ::2], "vector": vector, "seg": tv_tensors.Mask(ids)}
    mixer = kind()
    plan = mixer.sample(x)
    out = mixer(batch, plan=plan)
    assert type(out["seg"]) is tv_tensors.Mask
    assert torch.equal(out["seg"], out["image"][:, 0].long())
    assert torch.equal(out["small"], out["image"][..., 1::2, 1::2])
    assert_close(out["vector"][:, 0], out["image"].mean((1, 2, 3)))

    logits, hot = torch.randn(ROWS, ROWS, 16, 16), F.one_hot(ids, ROWS).movedim(-1, 1).float()
    shown = out["seg"].as_subclass(torch.Tensor)
    for target in ids, hot:
        assert_close(nn.MixCrossEntropyLoss()(logits, target, plan), F.cross_entropy(logits, shown))
        assert torch.equal(kind(ROWS)(x, target, plan=plan)[1].argmax(1), shown)
    assert_close(nn.mixed_accuracy(logits, ids, plan), (logits.argmax(1) == shown).float().mean())


def test_labels_follow_masks_of_tokens():
    x, _ = painted(12, 12)
    mixer = nn.PatchMix(ROWS, patch=1, cut_axes=(1,), roles={"y": "classes"})
    mixed, soft = mixer(x, x[..., 0].long())
    assert torch.equal(soft.argmax(1), mixed[..., 0].long())


def test_learned_masks_get_a_gradient_through_images_and_labels():
    (x, y), index = painted(2, 4, 4), torch.stack((torch.arange(ROWS), torch.arange(ROWS) // 2), 1)

    def mixed(scores):
        plan = nn.Plan.from_masks(index, scores.softmax(1))
        maps = plan.soft_labels(x[:, 0].long(), ROWS)
        return plan.apply(x.double()), plan.soft_labels(y, ROWS).double(), maps.double()

    scores = torch.randn(ROWS, 2, 1, 2, 2, dtype=torch.float64, requires_grad=True)
    images, soft, maps = mixed(scores)
    assert_close(soft @ y.double(), images.mean((1, 2, 3)))
    assert_close(maps.movedim(1, -1) @ y.double(), images[:, 0])
    weights = torch.randn_like(images)
    (from_images,) = torch.autograd.grad(
        (images * weights[:, :1]).mean(1).sum(), scores, retain_graph=True
    )
    (from_maps,) = torch.autograd.grad(
        (maps.movedim(1, -1) @ y.double() * weights[:, 0]).sum(), scores
    )
    assert_close(from_images, from_maps)


def test_classmix_takes_half_of_the_partners_classes_whole():
    (x, _), (x2, _) = painted(3, 12, 12), painted(3, 12, 12, first=ROWS)
    y, y2 = torch.zeros(ROWS, 12, 12, dtype=torch.uint8), torch.randint(1, 7, (ROWS, 12, 12)).byte()
    y2[y2 == 6] = 255
    mixed, ids = nn.ClassMix(9)(x, y, partner=(x2, y2))
    assert ids.dtype == torch.uint8
    for image, labels in zip(mixed[:, 0], ids, strict=True):
        source, taken = y2[int(image.max()) - ROWS], image >= ROWS
        assert torch.equal(labels, source * taken)
        assert len(classes := labels[taken].unique()) == 3
        assert torch.equal(taken, torch.isin(source, classes))
        assert 255 not in classes


@pytest.mark.parametrize("kind", [nn.PatchMix, nn.FMix, nn.ClassMix])
def test_batch_augment_moves_the_masked_images_and_their_labels(kind):
    ids = torch.randint(4, (ROWS, 4, 4)).repeat_interleave(4, 1).repeat_interleave(4, 2)
    images = (ids[:, None].expand(-1, 3, -1, -1) + 1).byte()
    mixer = kind(4 if kind is nn.ClassMix else None)
    augment = nn.BatchAugment(std=1 / 255, mixer=mixer, pad=2, flip=True)
    out = augment({"image": images, "mask": tv_tensors.Mask(ids)})
    shown = out["image"][:, 0].round().long() - 1
    assert torch.equal(out["mask"], shown.masked_fill(shown < 0, -100))
    assert (shown < 0).any()


@pytest.mark.parametrize("kind", [nn.PatchMix, nn.FMix, nn.ClassMix])
def test_it_compiles_to_one_graph(kind):
    x, y = painted(3, 8, 8)
    y = x[:, 0].long() if kind is nn.ClassMix else y
    mixed, target = torch.compile(kind(ROWS), fullgraph=True, backend="aot_eager")(x, y)
    assert_close(target, mixed[:, 0].long() if kind is nn.ClassMix else shown_shares(mixed, ROWS))


X, Y = painted(3, 8, 8)
IDS, INDEX = X[:, 0].long(), Y[:, None].expand(-1, 2)
SOFT = nn.Plan.from_masks(INDEX, torch.rand(ROWS, 2, 1, 2, 2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.PatchMix(patch=3)(X), r"patch must divide the sides \(8, 8\)"),
        (lambda: nn.ClassMix(ROWS)(X, Y), "needs a label map"),
        (lambda: nn.ClassMix(2)(X, IDS), r"ids in \[0, 2\)"),
        (lambda: nn.ClassMix(ROWS)(X, IDS[:, :4]), r"label map of shape \(6, 8, 8\)"),
        (lambda: nn.Plan.from_masks(INDEX, IDS[:, :2]), "floating or boolean"),
        (lambda: SOFT.apply(X[..., :7]), "divides each further axis"),
        (lambda: nn.PatchMix(ROWS)(X, IDS[:, :3]), "can't follow masks"),
        (lambda: nn.MixCrossEntropyLoss()(X, IDS % 3, SOFT), "several labels"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()
