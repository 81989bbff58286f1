import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from adamix_ext.nn import MixCrossEntropyLoss, MixUp, Plan, mixed_accuracy


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("smoothing", [0.0, 0.2])
def test_soft_labels_and_a_plan_give_the_same_loss(backend, reduction, smoothing):
    logits = torch.randn(5, 37, device=backend, requires_grad=True)
    y = torch.tensor([0, 36, -100, 4, 4], device=backend)
    plan = MixUp(fold=3).sample(logits)
    criterion = MixCrossEntropyLoss(
        torch.rand(37, device=backend), smoothing=smoothing, reduction=reduction
    )
    fused, dense = criterion(logits, y, plan), criterion(logits, plan.targets(y, 37))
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
    assert mixed_accuracy(logits, y, plan) == mixed_accuracy(logits, plan.targets(y, 2)) == 1 / 2
    assert mixed_accuracy(logits[:1], y[:1]) == 1
