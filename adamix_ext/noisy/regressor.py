"""The fit of `adamix noisy` as one file, which predicts in the target's own units."""

import os
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from adamix_ext.data.predictor import Predictor
from adamix_ext.data.preprocessing import Preprocessing
from adamix_ext.noisy.models import MODELS
from adamix_ext.runs.tensor_files import blaming, load_tensors, save_tensors

FILE = "regressor.safetensors"


class InOwnUnits(nn.Module):
    """Undoes the target's standardisation, in float64 for the sake of large offsets."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: float = 0.0, std: float = 1.0) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor([mean], dtype=torch.float64))
        self.register_buffer("std", torch.tensor([std], dtype=torch.float64))

    def forward(self, y: Tensor) -> Tensor:
        return y.double() * self.std + self.mean


class Regressor(Predictor):
    """Its outputs are (N, 1)."""

    def __init__(self, preprocessing: Preprocessing, network: nn.Module, units: InOwnUnits) -> None:
        super().__init__(preprocessing, nn.Sequential(network, units))

    def answer_names(self) -> list[str]:
        return ["prediction"]

    def answers(self, output: Tensor) -> list[list[Any]]:
        return output.tolist()

    def save(self, path: Path, model: str) -> None:
        facts = {"model": model, "preprocessing": self.preprocessing.facts()}
        save_tensors(path, "regressor", self.state_dict(), facts)


def load_regressor(path: str | os.PathLike[str]) -> Regressor:
    """From a run's folder or its regressor.safetensors; on the CPU, in eval()."""
    file = Path(path, FILE) if Path(path).is_dir() else Path(path)
    tensors, facts = load_tensors(file, "regressor")
    with blaming(file):
        preprocessing = Preprocessing.from_facts(facts["preprocessing"])
        network = MODELS[facts["model"]].empty_network(*preprocessing.input_shape)
        regressor = Regressor(preprocessing, network, InOwnUnits())
        regressor.load_state_dict(tensors)
    return regressor.eval()
