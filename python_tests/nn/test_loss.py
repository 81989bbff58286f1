import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from adamix_ext.nn import (
    AdaMixUp,
    MixBinaryCrossEntropyLoss,
    MixCrossEntropyLoss,
    MixUp,
    Plan,
    mixed_accuracy,
)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("smoothing", [0.0, 0.2])
def test_soft_labels_and_a_plan_give_the_same_loss(backend, reduction, smoothing):
    logits = torch.randn(5, 37, device=backend, requires_grad=True)
    y = torch.tensor([0, 36, -100, 4, 4], device=backend)
    plan = MixUp(fold=3).sample(logits)
    criterion = MixCrossEntropyLoss(
        torch.rand(37, device=backend), smoothing=smoothing, reduction=reduction
    )
    fused, dense = criterion(logits, y, plan), criterion(logits, plan.soft_labels(y, 37))
    assert_close(dense, fused)
    assert_close(*(torch.autograd.grad(loss.sum(), logits) for loss in (dense, fused)))


def test_soft_labels_match_pytorch_and_can_take_a_gradient(device):
    logits, soft = torch.randn(2, 5, 9, device=device).unbind()
    soft = soft.softmax(1).requires_grad_()
    losses = (
        MixCrossEntropyLoss(reduction="sum")(logits, soft),
        F.cross_entropy(logits, soft, reduction="sum"),
    )
    assert_close(*losses)
    assert_close(*(torch.autograd.grad(loss, soft) for loss in losses))


def test_indices_are_read_as_indices_where_b_equals_c(device):
    logits, y = torch.randn(4, 4, device=device), torch.tensor([3, 0, 0, 1], device=device)
    assert_close(MixCrossEntropyLoss()(logits, y), F.cross_entropy(logits, y))
    with pytest.raises(ValueError, match="integer indices"):
        MixCrossEntropyLoss()(logits, y.float())


def test_masked_classes_without_mass_are_finite(backend):
    logits = torch.tensor([[0.0, 0.0, -torch.inf]], device=backend, requires_grad=True)
    loss = MixCrossEntropyLoss()(logits, torch.tensor([[0.25, 0.75, 0.0]], device=backend))
    assert loss.item() == pytest.approx(0.693147)
    assert torch.autograd.grad(loss, logits)[0][0].tolist() == pytest.approx(
        [0.25, -0.25, 0], abs=1e-6
    )


def test_mixed_accuracy():
    logits, y = torch.tensor([[1.0, 0.0], [1.0, 0.0], [0.0, 1.0]]), torch.tensor([0, 1, -100])
    plan = Plan(torch.tensor([[0, 1], [1, 2], [2, 1]]), torch.tensor([[0.75, 0.25]] * 3))
    assert (
        mixed_accuracy(logits, y, plan) == mixed_accuracy(logits, plan.soft_labels(y, 2)) == 1 / 2
    )
    assert mixed_accuracy(logits[:1], y[:1]) == 1


BCE = F.binary_cross_entropy_with_logits


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("smoothing", [0.0, 0.2])
@pytest.mark.parametrize("kind", ["classes", "tags", "pixels", "binary"])
def test_binary_cross_entropy_is_pytorchs_on_the_soft_labels(device, reduction, smoothing, kind):
    x, classes = torch.randn(6, 3, 4, 5, device=device), 1 if kind == "binary" else 7
    y = {
        "classes": torch.randint(7, (6,)),
        "tags": torch.randint(2, (6, 7)),
        "pixels": torch.randint(7, (6, 4, 5)),
        "binary": torch.randint(2, (6, 1)),
    }[kind].to(device)
    roles = {"y": "multilabel" if kind in ("tags", "binary") else "classes"}
    mixup = MixUp(classes, cutmix_alpha=1.0, smoothing=smoothing, roles=roles)
    plan, weight = mixup.sample(x), torch.rand(classes, device=device) * 3
    soft = mixup(x, y, plan=plan)[1]
    logits = torch.randn(soft.shape, device=device, requires_grad=True)
    criterion = MixBinaryCrossEntropyLoss(weight, smoothing=smoothing, reduction=reduction)
    pos_weight = weight.view(-1, *[1] * (soft.dim() - 2))
    losses = [
        criterion(logits, y[:, 0] if kind == "binary" else y, plan),
        BCE(logits, soft, reduction=reduction, pos_weight=pos_weight),
    ]
    assert_close(*losses)
    assert_close(*(torch.autograd.grad(loss.sum(), logits) for loss in losses))


@pytest.mark.parametrize("y", [torch.tensor([0, 2, 1, 1]), torch.eye(4, 3)], ids=["ids", "tags"])
def test_a_wrapper_takes_binary_cross_entropy(y):
    model, x = torch.nn.Linear(5, 3), torch.randn(4, 5)
    ada = AdaMixUp(model, criterion=MixBinaryCrossEntropyLoss(), one_pass=True, intrusion_weight=0)
    loss = ada(x, y)
    assert_close(loss, BCE(ada.logits, MixUp(3)(x, y, plan=ada.plan)[1]))


def test_tags_out_of_range_are_refused():
    with pytest.raises(ValueError, match=r"tags must lie in \[0, 1\]"):
        MixBinaryCrossEntropyLoss()(torch.zeros(3, 1), torch.arange(3))
