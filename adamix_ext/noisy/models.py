"""Regression models, batched over replicates: x is (R, rows, m), and y is (rows,).

parameters[0] holds the weights on the inputs. Only they meet the noise, so only they are penalised.
"""

import torch
from torch import Tensor

from adamix_ext.noisy.problem import Problem
from adamix_ext.train.models import TANH_UNITS


class Linear:
    saved_as = "linear"

    def __init__(self, problem: Problem, replicates: int, seed: int) -> None:
        x = problem.splits["train"][0]
        self.parameters = [x.new_zeros(replicates, 1, x.size(1))]
        self.parameters += [x.new_zeros(replicates, 1, 1)] * problem.intercept

    def predict(self, x: Tensor) -> Tensor:
        """(R, 1, rows)"""
        weights, *intercept = self.parameters
        return torch.baddbmm(intercept[0], weights, x.mT) if intercept else torch.bmm(weights, x.mT)

    def half_gradients(self, x: Tensor, y: Tensor) -> list[Tensor]:
        """Of half the sum of squared errors. By hand, as autograd would cost more than the step."""
        residual = self.predict(x).sub_(y)
        return [torch.bmm(residual, x), *(residual.sum(2, True) for _ in self.parameters[1:])]

    def saved_values(self) -> list[Tensor]:
        """Of the first replicate, as the parameters of a plain module."""
        return [*(parameter[0] for parameter in self.parameters), torch.zeros(1)][:2]


class Mlp:
    """Every replicate starts from the same weights, so that their spread is the noise's."""

    saved_as = "tanh"

    def __init__(self, problem: Problem, replicates: int, seed: int) -> None:
        x, generator = problem.splits["train"][0], torch.Generator().manual_seed(seed)
        starts = [
            torch.randn(TANH_UNITS, x.size(1), generator=generator) / x.size(1) ** 0.5,
            torch.zeros(TANH_UNITS, 1),
            torch.randn(1, TANH_UNITS, generator=generator),
            torch.zeros(1, 1),
        ]
        self.parameters = [start.to(x).repeat(replicates, 1, 1) for start in starts]

    def predict(self, x: Tensor, parameters: list[Tensor] | None = None) -> Tensor:
        weights, biases, outputs, intercept = parameters or self.parameters
        hidden = torch.baddbmm(biases, weights, x.mT).tanh()
        # This scale keeps the curvature, and so the learning rate, near the linear model's.
        return torch.baddbmm(intercept, outputs, hidden, alpha=TANH_UNITS**-0.5)

    def half_gradients(self, x: Tensor, y: Tensor) -> list[Tensor]:
        leaves = [parameter.detach().requires_grad_() for parameter in self.parameters]
        predicted = self.predict(x, leaves)
        return list(torch.autograd.grad(predicted, leaves, predicted.detach() - y))

    def saved_values(self) -> list[Tensor]:
        weights, biases, outputs, intercept = (parameter[0] for parameter in self.parameters)
        return [weights, biases, outputs * TANH_UNITS**-0.5, intercept]


MODELS: dict[str, type[Linear | Mlp]] = {"linear": Linear, "mlp": Mlp}
