"""Classes and regression: each one's head, loss and metrics."""

from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from adamix_ext.data.targets import Target
from adamix_ext.nn import Plan, mixed_accuracy
from adamix_ext.nn.loss import cross_entropy


class Classes:
    name, metric, loss_metric = "classes", "error", "log_loss"
    title, form, shown, gap = "error (%)", ".2f", "error {:.2f}%", "error {} points"
    default_method, compared = "adamixup+", ("none", "mixup", "adamixup", "mixup+", "adamixup+")
    train_metrics = ("train_error",)
    wrapper_options: ClassVar[dict[str, Any]] = {}  # that make AdaMixUp take the same loss

    def __init__(self, target: Target) -> None:
        self.target = target

    def loss(self, output: Tensor, y: Tensor, plan: Plan | None, smoothing: float) -> Tensor:
        return cross_entropy(output, y, plan, None, smoothing, -100)

    def of_step(self, output: Tensor, y: Tensor, plan: Plan | None) -> list[Tensor]:
        """The values of `train_metrics`."""
        return [100 * (1 - mixed_accuracy(output, y, plan))]

    def scores(self, output: Tensor, y: Tensor) -> Tensor:
        """(B, 3): each sample's prediction, its loss, and whether it is beyond the best five."""
        beyond_five = (output.topk(min(5, output.size(1))).indices != y[:, None]).all(1)
        losses = F.cross_entropy(output, y, reduction="none")
        return torch.stack((output.argmax(1).double(), losses, beyond_five), 1)

    def metrics(self, scores: Tensor, y: Tensor) -> dict[str, float | None]:
        return {
            "error": 100 * int((scores[:, 0] != y).sum()) / len(y),
            "log_loss": float(scores[:, 1].mean()),
            "top5_error": 100 * float(scores[:, 2].mean()) if self.target.outputs > 5 else None,
        }

    def in_own_terms(self, values: Tensor) -> list[Any]:
        """Predictions or targets, as the data has them."""
        return np.array(self.target.classes)[values.long().cpu().numpy()].tolist()

    def summary(self, predicted: Tensor, y: Tensor) -> dict[str, Any]:
        names = self.target.classes or ()
        counts, wrong = (v.bincount(minlength=len(names)).tolist() for v in (y, y[predicted != y]))
        by_class = list(zip(names, wrong, counts, strict=True))
        return {
            "classes": self.target.classes,
            "class_errors": {str(name): 100 * bad / n if n else None for name, bad, n in by_class},
            "untested_classes": [name for name, _, n in by_class if not n],
        }


class Regression:
    """The model sees standardised targets, and the metrics are in the target's own units."""

    name, metric, loss_metric = "regression", "rmse", "rmse"
    title, form, shown, gap = "RMSE", ".5g", "RMSE {:.5g}", "RMSE {}"
    default_method, compared = "none", ("none", "mixup", "mixup+", "adamixup+", "noisy")
    train_metrics = ()
    wrapper_options: ClassVar = {"criterion": F.mse_loss, "roles": {"y": "values"}}

    def __init__(self, target: Target) -> None:
        self.target = target

    def loss(self, output: Tensor, y: Tensor, plan: Plan | None, smoothing: float) -> Tensor:
        return F.mse_loss(output[:, 0].float(), y if plan is None else plan.blend().apply(y))

    def of_step(self, output: Tensor, y: Tensor, plan: Plan | None) -> list[Tensor]:
        return []

    def scores(self, output: Tensor, y: Tensor) -> Tensor:
        return torch.cat((output, (output - y[:, None]).square()), 1).double()

    def metrics(self, scores: Tensor, y: Tensor) -> dict[str, float | None]:
        error, variance = float(scores[:, 1].mean()), float(y.var(correction=0))
        return {
            "rmse": error**0.5 * self.target.std,
            "r2": 1 - error / variance if variance else None,
        }

    def in_own_terms(self, values: Tensor) -> list[Any]:
        return (values.double() * self.target.std + self.target.mean).tolist()

    def summary(self, predicted: Tensor, y: Tensor) -> dict[str, Any]:
        return {}


type Task = Classes | Regression
TASKS: dict[str, type[Task]] = {"classes": Classes, "regression": Regression}


def task_of(target: Target) -> Task:
    return Regression(target) if target.classes is None else Classes(target)
