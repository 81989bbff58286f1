"""Each tensor of a batch is mixed as what it is, or refused with the role to give it."""

import collections

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from adamix_ext.nn import MixCrossEntropyLoss, MixUp, NoisyCopies, Plan, mixed_accuracy

X, Y = torch.randn(6, 3, 4, 5), torch.tensor([0, 2, 1, 3, 0, 2])
MASK = torch.randint(4, (6, 4, 5), generator=torch.Generator().manual_seed(0))
SWAP = Plan(torch.tensor([[0, 1], [1, 0]]), torch.tensor([[0.25, 0.75], [1.0, 0.0]]))


@pytest.mark.parametrize(
    ("module", "x", "y", "message"),
    [
        (MixUp(4), X, Y.float(), "no target uses num_classes=4.*'classes'"),
        (MixUp(4), X, MASK.float(), "no target uses num_classes=4"),
        (MixUp((4, 4)), X, (Y, Y.float()), r"\[1\] in y .* no target uses"),
        (MixUp(4), {"image": X, "cls": Y.float()}, None, r"\['cls'\].*no target uses"),
        (MixUp(), X, Y[:, None], "need num_classes"),
        (MixUp(), X, F.one_hot(Y) - 100 * (Y == 0)[:, None], "must be 0 or 1"),
        (MixUp(5), X, MASK[:, 0].clamp(min=2), "must be 0 or 1.*'classes'"),
        (MixUp(4), X, F.one_hot(MASK).movedim(-1, 1), "class ids or one-hot maps"),
        (MixUp(4, smoothing=0.2), X, torch.ones(6, 4), "'multilabel'"),
        (MixUp(1, smoothing=0.2), X, torch.ones(6, 1), "'multilabel'"),
        (MixUp(), {"image": X, "mask": MASK.byte()}, None, r"roles=\{'mask': ROLE\}"),
        (MixUp(), (X, MASK.byte()), None, "a tuple of roles"),
        (MixUp(), {"x": X, "attention_mask": X[:, 0, 0]}, None, "'union'"),
        (NoisyCopies(1, 0.1), {"x": X, "mask": MASK.float()}, None, "data or a mask"),
        (NoisyCopies(1, 0.1), {"x": X, "image_id": Y}, None, "'keep' for an id"),
        (MixUp(4), {"x": X, "label": Y, "label_lengths": Y}, None, "'union' for a length"),
        (MixUp(4), X, {"labels": Y, "image_id": Y}, "'keep' for an id"),
        (MixUp(4), {"x": X, "label": list("abcdef")}, None, "must be a tensor"),
        (MixUp(4), {"x": X, "target": object()}, None, "must be a tensor"),
        (MixUp(4, roles={"y": "classes"}), X, Y / 2, "whole class ids"),
        (MixUp(roles={"y": "multilabel"}), X, 2 * F.one_hot(Y), r"tags in \[0, 1\]"),
        (MixUp(roles={"x": ("input",)}), (X, X), None, "need as many tensors"),
        (MixUp(roles={"x": "input"}), Y, None, "must be floating or uint8"),
        (MixUp(4, cutmix_alpha=1, roles={"y": "classes"}), X, MASK[:, 0], "cut_axes=1"),
        (MixUp(cutmix_alpha=1, cut_axes=1), X, X[:, 0, 0], "'values' for a value for each frame"),
        (MixUp(cutmix_alpha=1), X, X.movedim(1, -1), "only along its last axes"),
        (MixUp(cutmix_alpha=1), X[..., :1, :1], None, "more axes to cut"),
        (NoisyCopies(1, 0.1), X.byte(), None, "would round away"),
        (NoisyCopies(1, torch.full((3, 1, 1), 0.1)), X.byte(), None, "would round away"),
    ],
)
def test_two_readings_are_refused(module, x, y, message):
    with pytest.raises(ValueError, match=message):
        module(x, y)


def test_an_unknown_role_is_refused():
    with pytest.raises(ValueError, match=r"role of 'y' must be one of input, .* got 'class'"):
        MixUp(roles={"y": "class"})


@pytest.mark.parametrize("dtype", [torch.float32, torch.uint8, torch.int16])
@pytest.mark.parametrize("ids", [Y, MASK])
@pytest.mark.parametrize("channel", [False, True])
def test_class_ids_of_any_dtype_and_rank(device, dtype, ids, channel):
    mixup = MixUp(4, cutmix_alpha=1.0, roles={"y": "classes"})
    plan, ids = mixup.sample(X.to(device)), ids.to(device)
    soft = mixup(X.to(device), (ids[:, None] if channel else ids).to(dtype), plan=plan)[1]
    assert_close(soft, plan.apply(F.one_hot(ids, 4).movedim(-1, 1).float()))


@pytest.mark.parametrize("convert", [torch.Tensor.numpy, torch.Tensor.tolist])
@pytest.mark.parametrize("y", [Y, F.one_hot(Y)])
def test_labels_in_arrays_and_lists_are_mixed(convert, y):
    mixup = MixUp(4)
    plan, extras = (
        mixup.sample(X),
        {"names": list("abcdef"), "num_labels": 4, "target_size": (4, 5)},
    )
    batch = mixup({"image": X, "label": convert(y)} | extras, plan=plan)
    assert_close(batch["label"], mixup(X, y, plan=plan)[1])
    assert_close(mixup(X, convert(y), plan=plan)[1], batch["label"])
    assert extras.items() <= batch.items()
    assert NoisyCopies(1, 0.1)(X, convert(y))[1].tolist() == 2 * y.tolist()


@pytest.mark.parametrize(
    ("key", "is_target"),
    [
        *((key, True) for key in ("y", "labels", "label2", "multilabel", "gtLabel", "TARGET_1")),
        *((key, False) for key in ("unlabeled_image", "labelled", "targeted_view", "xy")),
    ],
)
def test_whole_words_of_a_key_tell_a_target(key, is_target):
    copies = NoisyCopies(1, 1.0, original=False)({"image": X, key: X})
    assert torch.equal(copies[key], X) == is_target


def test_a_named_tuples_fields_are_keys():
    batch = collections.namedtuple("Batch", "image label uid")(X, Y.float(), Y)
    copies = NoisyCopies(1, 1.0, roles={"uid": "keep"})(batch)
    assert copies.label.tolist() == copies.uid.tolist() == 2 * Y.tolist()


def test_union_dominant_and_keep():
    batch = {
        "x": torch.tensor([[0.0], [4.0]]),
        "mask": torch.tensor([[True, True, False], [True, False, False]]),
        "meta": {"length": torch.tensor([9, 2]), "site": torch.tensor([7, 8]), "id": [5, 6]},
        "pair": (torch.tensor([-1, -2]), torch.tensor(3)),
    }
    roles = {"x": "input", "mask": "union", "meta": "keep", "length": "union", "site": "dominant"}
    roles["pair"] = "union", "keep"
    mixed = MixUp(roles=roles)(batch, plan=SWAP)
    assert mixed["x"].tolist() == [[3], [4]]
    assert torch.equal(mixed["mask"], batch["mask"])
    assert_close(
        mixed["meta"], {"length": torch.tensor([9, 2]), "site": torch.tensor([8, 8]), "id": [5, 6]}
    )
    assert_close(mixed["pair"], batch["pair"])
    heavier_second = Plan(SWAP.index, SWAP.weights.flip(0))
    assert MixUp(roles=roles)(batch, plan=heavier_second)["meta"]["length"].tolist() == [9, 9]

    copies = NoisyCopies(1, 0.1, roles=roles)(batch | {"meta": {"id": np.array(["a", "b"])}})
    assert copies["meta"]["id"].tolist() == list("abab")
    assert [part.tolist() for part in copies["pair"]] == [[-1, -2, -1, -2], 3]


def test_tags_are_smoothed_towards_a_half():
    mixup = MixUp(smoothing=0.2, prob=0, roles={"y": "multilabel"})
    assert_close(mixup(X[:1], torch.tensor([[1, 0, 1]]))[1], torch.tensor([[0.9, 0.1, 0.9]]))


def test_one_head_may_use_num_classes_for_all():
    _, (soft, numbers) = MixUp(4, prob=0)(X, (Y, Y / 2))
    assert_close((soft.argmax(1), numbers), (Y, Y / 2))


@pytest.mark.parametrize("bad", [torch.nan, -torch.inf])
def test_an_unmixed_row_ignores_its_partner(device, bad):
    x = X.to(device).index_fill(0, torch.tensor(0, device=device), bad)
    assert torch.equal(MixUp(prob=0, cutmix_alpha=1.0)(x)[1:], x[1:])


@pytest.mark.parametrize(
    ("channels", "size", "cut_axes"),
    [((), (40,), 1), ((1,), (40,), 2), ((2,), (40,), 1), ((2,), (6, 7, 8), 3)],
)
def test_labels_and_masks_follow_a_cut_on_any_axes(device, channels, size, cut_axes):
    ids = torch.randint(9, (50, *size), device=device)
    x = ids.float().view(50, *[1] * len(channels), *size).expand(50, *channels, *size)
    roles = {"ids": "classes", "hard": "dominant", "any": "union", "numbers": "values"}
    mixup = MixUp(9, 0, cutmix_alpha=1.0, cut_axes=cut_axes, roles=roles)
    mixed, y = mixup(x, {"ids": ids, "hard": ids, "any": ids, "numbers": ids})
    cut = mixed.reshape(50, -1, *size)[:, 0].long()
    assert (cut != ids).flatten(1).any(1).float().mean() > 0.8
    assert torch.equal(y["ids"], F.one_hot(cut, 9).movedim(-1, 1).float())
    assert all(torch.equal(y[name].long(), cut) for name in ("hard", "any", "numbers"))


def test_boxes_scale_to_another_resolution():
    plan = Plan(SWAP.index, SWAP.weights, torch.tensor([[2, 0, 8, 4], [0, 0, 0, 0]]), (8, 8))
    x = torch.stack((torch.zeros(1, 4, 2), torch.ones(1, 4, 2)))
    expected = [[0, 0], [1, 0], [1, 0], [1, 0]]
    assert plan.apply(x, scale_boxes=True)[0, 0].tolist() == expected
    assert plan.soft_labels(x[:, 0].long(), 2)[0, 1].tolist() == expected
    assert plan.scaled_to(x).weights.tolist() == [[5 / 8, 3 / 8], [1, 0]]
    assert (plan.apply(x)[0] == 0.75).all()


@pytest.mark.parametrize(
    "options", [{}, {"smoothing": 0.1}, {"weight": torch.rand(3) + 1, "smoothing": 0.1}]
)
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_the_loss_of_each_pixel_leaves_out_ignored_ones(device, options, reduction):
    logits, masks = torch.randn(6, 3, 4, 5, device=device), MASK.to(device)
    mixup = MixUp(3, 0, cutmix_alpha=1.0, ignore_index=3)
    plan = mixup.sample(logits)
    cut, soft = plan.dominant(masks), mixup(logits, masks, plan=plan)[1]
    criterion = MixCrossEntropyLoss(**options, ignore_index=3, reduction=reduction).to(device)
    expected = F.cross_entropy(
        logits, cut, criterion.weight, None, 3, None, reduction, criterion.smoothing
    )
    accuracy = (logits.argmax(1) == cut).sum() / (cut != 3).sum()
    one_hot = F.one_hot(masks).movedim(-1, 1)[:, :3]
    for target in (masks, plan), (masks[:, None].byte(), plan), (soft, None), (one_hot, plan):
        assert_close(criterion(logits, *target), expected)
        assert_close(mixed_accuracy(logits, *target, ignore_index=3), accuracy)


def test_a_std_for_each_sample_of_a_call():
    std = torch.arange(6.0).view(6, 1)
    noise = NoisyCopies(1, 1.0, original=False)(torch.zeros(6, 20_000), std=std)
    assert_close(noise.std(1), std[:, 0], rtol=0.03, atol=0)


def test_a_batch_with_roles_compiles_to_one_graph():
    roles = {"mask": "classes", "tags": "multilabel", "length": "union", "site": "dominant"}
    batch = {
        "x": X,
        "mask": MASK.byte(),
        "tags": F.one_hot(Y),
        "length": Y,
        "site": Y,
        "gtLabel": F.one_hot(Y),
    }
    torch.compiler.reset()
    for module in (
        MixUp(4, cutmix_alpha=1.0, smoothing=0.1, roles=roles),
        NoisyCopies(1, 0.1, roles=roles),
    ):
        results = []
        for run in module, torch.compile(module, fullgraph=True, backend="aot_eager"):
            torch.manual_seed(1)
            results.append(run(batch))
        assert_close(*results)
