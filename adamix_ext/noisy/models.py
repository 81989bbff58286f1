"""Regression models, batched over replicates: x is (R, rows, m), and y is (rows,).

parameters[0] holds the weights on the inputs. Only they meet the noise, so only they are penalised.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from adamix_ext.noisy.problem import Problem

MLP_UNITS = 32


class Linear:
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

    @staticmethod
    def empty_network(features: int) -> nn.Module:
        return nn.Linear(features, 1)

    def network(self) -> nn.Module:
        """The first replicate, as a plain module."""
        weights, *intercept = (parameter[0] for parameter in self.parameters)
        values = weights, intercept[0] if intercept else torch.zeros(1)
        return _filled(self.empty_network(weights.size(1)), values)


class Mlp:
    """Every replicate starts from the same weights, so that their spread is the noise's."""

    def __init__(self, problem: Problem, replicates: int, seed: int) -> None:
        x, generator = problem.splits["train"][0], torch.Generator().manual_seed(seed)
        starts = [
            torch.randn(MLP_UNITS, x.size(1), generator=generator) / x.size(1) ** 0.5,
            torch.zeros(MLP_UNITS, 1),
            torch.randn(1, MLP_UNITS, generator=generator),
            torch.zeros(1, 1),
        ]
        self.parameters = [start.to(x).repeat(replicates, 1, 1) for start in starts]

    def predict(self, x: Tensor, parameters: list[Tensor] | None = None) -> Tensor:
        weights, biases, outputs, intercept = parameters or self.parameters
        hidden = torch.baddbmm(biases, weights, x.mT).tanh()
        # This scale keeps the curvature, and so the learning rate, near the linear model's.
        return torch.baddbmm(intercept, outputs, hidden, alpha=MLP_UNITS**-0.5)

    def half_gradients(self, x: Tensor, y: Tensor) -> list[Tensor]:
        leaves = [parameter.detach().requires_grad_() for parameter in self.parameters]
        predicted = self.predict(x, leaves)
        return list(torch.autograd.grad(predicted, leaves, predicted.detach() - y))

    @staticmethod
    def empty_network(features: int) -> nn.Module:
        return nn.Sequential(nn.Linear(features, MLP_UNITS), nn.Tanh(), nn.Linear(MLP_UNITS, 1))

    def network(self) -> nn.Module:
        """The first replicate, as a plain module."""
        weights, biases, outputs, intercept = (parameter[0] for parameter in self.parameters)
        values = weights, biases, outputs * MLP_UNITS**-0.5, intercept
        return _filled(self.empty_network(weights.size(1)), values)


MODELS: dict[str, type[Linear | Mlp]] = {"linear": Linear, "mlp": Mlp}


@torch.no_grad()
def _filled(network: nn.Module, values: Iterable[Tensor]) -> nn.Module:
    for parameter, value in zip(network.parameters(), values, strict=True):
        parameter.copy_(value.view_as(parameter))
    return network
