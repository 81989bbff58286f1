"""What a run needs to go on after an epoch. No random state: each epoch seeds itself."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from adamix_ext.data.dataset import Preparation
from adamix_ext.migrations import current_key, upgraded_history
from adamix_ext.runs.tensor_files import as_corrupt_file_error, load_tensors, save_tensors
from adamix_ext.train.loop import History, Trainer


@dataclass(frozen=True)
class Checkpoint:
    tensors: dict[str, Tensor]  # by "owner/name"
    identity: dict[str, Any]  # the options, the data's checksum and the number of processes
    history: History
    preparation: Preparation | None

    @classmethod
    def of(cls, trainer: Trainer, identity: dict[str, Any]) -> "Checkpoint":
        tensors = _under("model", trainer.learner.state_dict())
        tensors |= _under("best", trainer.best_weights)
        if trainer.step.schedule:
            tensors |= _under("schedule", trainer.step.schedule.state_dict())
        for name, parameter in trainer.learner.named_parameters():
            tensors |= _under(f"optimizer/{name}", trainer.step.optimizer.state[parameter])
        return cls(tensors, identity, trainer.history, trainer.data)

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        tensors, metadata = load_tensors(path, "checkpoint")
        with as_corrupt_file_error(path):
            how = metadata["preparation"]
            how = how and Preparation.from_stored(_of("data", tensors), how)
            return cls(tensors, metadata["identity"], metadata["history"], how)

    def save(self, path: Path) -> None:
        assert self.preparation is not None
        tensors, how = self.preparation.stored()
        metadata = {"identity": self.identity, "history": self.history, "preparation": how}
        save_tensors(path, "checkpoint", self.tensors | _under("data", tensors), metadata)

    def restore(self, trainer: Trainer) -> None:
        known = set(trainer.learner.state_dict())
        weights = {current_key(name, known): w for name, w in _of("model", self.tensors).items()}
        trainer.learner.load_state_dict(weights)
        slots: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, value in _of("optimizer", self.tensors).items():
            name, slot = key.split("/")
            slots[current_key(name, known)][slot] = value
        for name, parameter in trainer.learner.named_parameters():
            # A fused optimiser walks a parameter and its state in memory order, so the two must
            # have the same strides. The file holds them contiguous.
            trainer.step.optimizer.state[parameter] = {
                slot: torch.empty_like(parameter).copy_(v) if v.dim() else v.to(parameter.device)
                for slot, v in slots[name].items()
            }
        trainer.best_weights = _of("best", self.tensors)
        trainer.history = upgraded_history(self.history, trainer.data.held_out)
        if schedule := trainer.step.schedule:
            steps = torch.tensor(len(self.history) * trainer.steps_per_epoch)
            schedule.load_state_dict(
                schedule.state_dict() | _of("schedule", self.tensors) | {"steps": steps}
            )


def _under(owner: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{owner}/{name}": value for name, value in tensors.items()}


def _of(owner: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    start = f"{owner}/"
    return {key.removeprefix(start): v for key, v in tensors.items() if key.startswith(start)}
