from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from adamix_ext.data.inputs import InputReader
from adamix_ext.data.preprocessing import Preprocessing
from adamix_ext.errors import UserError
from adamix_ext.precision import without_tf32

_INPUT_VALUES_AT_ONCE = 1 << 20


class Predictor(nn.Module):
    """`model` is the plain network, on normalised inputs. This module takes raw samples."""

    def __init__(self, preprocessing: Preprocessing, model: nn.Module) -> None:
        super().__init__()
        self.preprocessing, self.model = preprocessing, model

    def forward(self, x: Tensor) -> Tensor:
        """The outputs for samples in the form of the training data. It checks no value."""
        samples = self.preprocessing.samples(x.to(self.preprocessing.mean.device))
        return self.model(self.preprocessing.normalise(samples))

    @torch.no_grad()
    def outputs(self, inputs: Any, reader: InputReader) -> Iterator[tuple[Sequence[str], Tensor]]:
        """The names and the outputs of whatever `reader` finds in `inputs`, part by part."""
        step = max(_INPUT_VALUES_AT_ONCE // torch.Size(self.preprocessing.input_shape).numel(), 1)
        for names, samples in reader.read(inputs):
            for start in range(0, len(samples), min(step, 4096)):
                rows = slice(start, start + min(step, 4096))
                part = samples[rows].to(self.preprocessing.mean.device)
                with without_tf32():
                    output = self.model(self.preprocessing.normalise(part)).cpu()
                if not (finite := output.isfinite().all(1)).all():
                    name = names[rows][int(finite.byte().argmin())]
                    raise UserError(f"the model's output for the sample {name} is NaN or infinite")
                yield names[rows], output

    def predict(self, inputs: Any) -> list[Any]:
        """For each sample of an array, a DataFrame, PIL images, or files and folders."""
        parts = self.outputs(inputs, InputReader(self.preprocessing))
        return [row[0] for _, output in parts for row in self.answers(output)]

    def answer_names(self) -> list[str]:
        raise NotImplementedError

    def answers(self, output: Tensor) -> list[list[Any]]:
        """For each sample: the prediction, and then the rest of `answer_names`."""
        raise NotImplementedError
