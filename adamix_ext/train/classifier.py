"""The trained classifier as one file, with all that it needs to predict."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from adamix_ext.data.dataset import Data
from adamix_ext.data.folders import read_image
from adamix_ext.runs.files import load_tensors, save_tensors
from adamix_ext.train.batches import model_input
from adamix_ext.train.config import Config
from adamix_ext.train.models import build_model


class Classifier(nn.Module):
    """`model` is the plain network, on normalised inputs. This module takes raw samples."""

    mean: Tensor
    std: Tensor

    def __init__(self, facts: dict[str, Any]) -> None:
        super().__init__()
        self.classes: list[Any] = facts["classes"]
        self.sample_shape = tuple(facts["sample_shape"])
        self.float_scale: float = facts["float_scale"]
        self.channels: str | None = facts["channels"]
        self.model = build_model(
            facts["model"], self.sample_shape, len(self.classes), facts["width"]
        )
        self.register_buffer("mean", torch.empty(self.sample_shape[-1]))
        self.register_buffer("std", torch.empty(self.sample_shape[-1]))

    def forward(self, x: Tensor) -> Tensor:
        """Logits of samples in the form of the training data, with channels first or last."""
        x = x if x.dim() in (2, 4) else x.unsqueeze(-1)
        if x.dim() == 4 and (x.shape[1:] != self.sample_shape or self.channels == "first"):
            x = x.movedim(1, -1) if x.movedim(1, -1).shape[1:] == self.sample_shape else x
        if x.shape[1:] != self.sample_shape:
            raise ValueError(
                f"adamix: samples must have shape {self.sample_shape}, got {tuple(x.shape[1:])}"
            )
        x = x.to(self.mean.device)
        x = x if x.dtype == torch.uint8 else x.float() * self.float_scale
        return self.model(
            model_input(x, torch.arange(len(x), device=x.device), self.mean, self.std)
        )

    @torch.no_grad()
    def predict(self, samples: Tensor | np.ndarray | Sequence[str | os.PathLike[str]]) -> list[Any]:
        """The class of each sample of an array, or of each image file of a list."""
        predicted = []
        for start in range(0, len(samples), 256):
            part: Any = samples[start : start + 256]
            if isinstance(part[0], str | os.PathLike):
                part = torch.stack([read_image(file, self.sample_shape[0]) for file in part])
            predicted += self(torch.as_tensor(part)).argmax(1).tolist()
        return [self.classes[i] for i in predicted]


def save_classifier(path: Path, model: nn.Module, config: Config, data: Data) -> None:
    tensors = model.state_dict(prefix="model.") | {"mean": data.mean, "std": data.std}
    facts = {
        "model": config.model,
        "width": config.width,
        "sample_shape": data.sample_shape,
        "classes": data.classes,
        "float_scale": data.float_scale,
        "channels": config.channels,
    }
    save_tensors(path, "classifier", tensors, facts)


def load_classifier(path: str | os.PathLike[str]) -> Classifier:
    """From a run's folder or its classifier.safetensors; on the CPU, in eval()."""
    file = Path(path, "classifier.safetensors") if Path(path).is_dir() else Path(path)
    tensors, facts = load_tensors(file, "classifier")
    classifier = Classifier(facts)
    classifier.load_state_dict(tensors)
    return classifier.eval()
