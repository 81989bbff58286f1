"""A trained model as one file, with all that it needs to predict."""

import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from adamix_ext.data.inputs import InputReader, Part
from adamix_ext.data.preprocessing import Preprocessing
from adamix_ext.data.targets import Target
from adamix_ext.errors import UserError, listed
from adamix_ext.precision import without_tf32
from adamix_ext.runs.tensor_files import as_corrupt_file_error, load_tensors, save_tensors
from adamix_ext.train.models import Architecture

_INPUT_VALUES_AT_ONCE = 1 << 20
_FILE_NAMES = {"classifier": "classifier.safetensors", "regressor": "regressor.safetensors"}


class InOwnUnits(nn.Module):
    """Undoes the target's standardisation, in float64 for the sake of large offsets."""

    mean: Tensor
    std: Tensor

    def __init__(self, target: Target) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor([target.mean], dtype=torch.float64))
        self.register_buffer("std", torch.tensor([target.std], dtype=torch.float64))

    def forward(self, y: Tensor) -> Tensor:
        return y.double() * self.std + self.mean


class Predictor(nn.Module):
    """Takes raw samples, and gives the logits of `classes`, or with none a regression's (N, 1).

    `model` is the plain network, on normalised inputs.
    """

    def __init__(self, preprocessing: Preprocessing, network: nn.Module, target: Target) -> None:
        super().__init__()
        self.preprocessing, self.classes = preprocessing, target.classes
        self.kind = "classifier" if self.classes else "regressor"
        self.file_name = _FILE_NAMES[self.kind]
        self.model = network if self.classes else nn.Sequential(network, InOwnUnits(target))

    def forward(self, x: Tensor) -> Tensor:
        """The outputs for samples in the form of the training data. It checks no value."""
        samples = self.preprocessing.samples(x.to(self.preprocessing.mean.device))
        return self.model(self.preprocessing.normalise(samples))

    def predict(self, inputs: Any) -> list[Any]:
        """For each sample of an array, a DataFrame, PIL images, or files and folders."""
        return self.answers(self._all_outputs(inputs))

    def predict_proba(self, inputs: Any) -> np.ndarray:
        """(samples, classes), in the order of `classes`."""
        if not self.classes:
            raise UserError("a regression has no probabilities; call predict")
        return self._all_outputs(inputs).double().softmax(1).numpy()

    def answers(self, output: Tensor) -> list[Any]:
        if self.classes:
            return [self.classes[best] for best in output.argmax(1).tolist()]
        return output[:, 0].tolist()

    @torch.no_grad()
    def outputs(self, inputs: Any, reader: InputReader) -> Iterator[tuple[Part, Tensor]]:
        """For each part of what `reader` finds in `inputs`."""
        how = self.preprocessing
        step = min(max(_INPUT_VALUES_AT_ONCE // torch.Size(how.input_shape).numel(), 1), 4096)
        for part in reader.read(inputs):
            with without_tf32():
                batches = (how.normalise(x.to(how.mean.device)) for x in part.samples.split(step))
                output = torch.cat([self.model(x).cpu() for x in batches])
            if not (finite := output.isfinite().all(1)).all():
                name = part.names[int(finite.byte().argmin())]
                raise UserError(f"the model's output for the sample {name} is NaN or infinite")
            yield part, output

    def save(self, path: Path, model: str, width: float = 1.0) -> None:
        metadata = {"model": model, "width": width, "classes": self.classes}
        metadata["preprocessing"] = self.preprocessing.metadata()
        save_tensors(path, self.kind, self.state_dict(), metadata)

    def _all_outputs(self, inputs: Any) -> Tensor:
        reader = InputReader(self.preprocessing)
        outputs = [output for _, output in self.outputs(inputs, reader)]
        for note in reader.notes:
            warnings.warn(f"adamix: {note}", stacklevel=3)
        return torch.cat(outputs) if outputs else torch.empty(0, Target(self.classes).outputs)


def model_files(folder: Path) -> list[Path]:
    return [folder / name for name in _FILE_NAMES.values() if (folder / name).exists()]


def load_model(path: str | os.PathLike[str], *kinds: str) -> Predictor:
    """From a run's folder or the model's own file; on the CPU, in eval()."""
    if (file := Path(path)).is_dir():
        if not model_files(file):
            inner = [folder for folder in sorted(file.glob("*/*/")) if model_files(folder)]
            hint = f"; these in it do: {listed(inner, 3)}" if inner else ". Did its run finish?"
            raise UserError(f"{file} holds no saved model{hint}")
        file = model_files(file)[0]
    tensors, metadata = load_tensors(file, *(kinds or _FILE_NAMES))
    with as_corrupt_file_error(file):
        preprocessing = Preprocessing.from_metadata(metadata["preprocessing"])
        shape, target = preprocessing.input_shape, Target(metadata["classes"])
        network = Architecture(metadata["model"], shape, target.outputs, metadata["width"]).build()
        model = Predictor(preprocessing, network, target)
        model.load_state_dict(tensors)
    return model.eval()
