"""What a run needs to go on after an epoch. No random state: each epoch seeds itself."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from adamix_ext.migrations import current_key
from adamix_ext.runs.tensor_files import blaming, load_tensors, save_tensors

History = list[dict[str, float]]


@dataclass(frozen=True)
class Checkpoint:
    tensors: dict[str, Tensor]
    identity: dict[str, Any]  # the options, the data's fingerprint and the number of processes
    history: History

    @classmethod
    def of(
        cls,
        model: nn.Module,
        optimizer: torch.optim.Optimizer,
        identity: dict[str, Any],
        history: History,
    ) -> "Checkpoint":
        tensors = {f"model/{name}": value for name, value in model.state_dict().items()}
        for name, parameter in model.named_parameters():
            tensors |= {
                f"optimizer/{name}/{slot}": value
                for slot, value in optimizer.state[parameter].items()
            }
        return cls(tensors, identity, history)

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        tensors, facts = load_tensors(path, "checkpoint")
        with blaming(path):
            return cls(tensors, facts["identity"], facts["history"])

    def save(self, path: Path) -> None:
        save_tensors(
            path, "checkpoint", self.tensors, {"identity": self.identity, "history": self.history}
        )

    def restore(self, model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        weights = {}
        slots: dict[str, dict[str, Tensor]] = defaultdict(dict)
        known = set(model.state_dict())
        for key, value in self.tensors.items():
            owner, name, *slot = key.split("/")
            name = current_key(name, known)
            if owner == "model":
                weights[name] = value
            else:
                slots[name][slot[0]] = value
        model.load_state_dict(weights)
        for name, parameter in model.named_parameters():
            # A fused optimiser walks a parameter and its state in memory order, so the two must
            # have the same strides. The file holds them contiguous.
            optimizer.state[parameter] = {
                slot: torch.empty_like(parameter).copy_(value)
                if value.dim()
                else value.to(parameter.device)
                for slot, value in slots[name].items()
            }
