from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from adamix_ext.train.batches import Batches
from adamix_ext.train.config import Config
from adamix_ext.train.methods import Objective
from adamix_ext.train.world import World


def autocast(config: Config, device: torch.device) -> torch.autocast:
    enabled = config.precision == "bfloat16"
    return torch.autocast(device.type, torch.bfloat16, enabled, cache_enabled=False)


class Step:
    """One training step, all on the device, so that a CUDA graph can hold it.

    It knows nothing of the trainer: in a cycle, a finished run would keep its data and its graph.
    """

    def __init__(
        self, config: Config, batches: Batches, objective: Objective, world: World
    ) -> None:
        self.config, self.batches, self.objective = config, batches, objective
        self.device = world.device
        self.lr = torch.zeros((), device=self.device)  # a tensor, so that a graph sees it change
        self.optimizer = self._optimizer()
        self.totals = torch.zeros(len(objective.figure_names), device=self.device)
        self.idle = {phase: objective.idle_parameters(phase) for phase in objective.phases}
        self.forward: Callable[..., tuple[Tensor, Tensor]] = world.replicate(objective)
        if config.compile:
            # Earlier runs would count towards Dynamo's limit, beyond which it silently stays eager.
            torch.compiler.reset()
            self.forward = torch.compile(self.forward, dynamic=False)

    def __call__(self, rows: Tensor, *streamed: Tensor) -> None:
        x, y = self.batches.prepare(rows, *streamed)
        for phase, idle in self.idle.items():
            self.optimizer.zero_grad()
            with autocast(self.config, self.device):
                loss, figures = self.forward(x, y, rows, phase)
            loss.backward()
            for parameter in idle:
                parameter.grad = None
            self.optimizer.step()
            self.totals += figures

    def _optimizer(self) -> torch.optim.Optimizer:
        parameters = list(self.objective.parameters())
        shared: dict[str, Any] = {
            "lr": self.lr,
            "weight_decay": self.config.weight_decay,
            "fused": True,
        }
        if self.config.optimizer == "adam":
            return torch.optim.Adam(parameters, capturable=self.device.type == "cuda", **shared)
        optimizer = torch.optim.SGD(parameters, momentum=0.9, **shared)
        # Fused SGD raises where a parameter gets its first gradient later than the others.
        for parameter in parameters:
            optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return optimizer
