"""The trained classifier as one file, with all that it needs to predict."""

import os
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from adamix_ext.data import release_0_1
from adamix_ext.data.array_form import ArrayForm
from adamix_ext.data.images import ImageReading
from adamix_ext.data.predictor import Predictor
from adamix_ext.data.preprocessing import Preprocessing
from adamix_ext.runs.tensor_files import blaming, load_tensors, save_tensors
from adamix_ext.train.models import Architecture

FILE = "classifier.safetensors"


class Classifier(Predictor):
    """Its outputs are the logits of `classes`."""

    def __init__(self, preprocessing: Preprocessing, model: nn.Module, classes: list[Any]) -> None:
        super().__init__(preprocessing, model)
        self.classes = classes

    def answer_names(self) -> list[str]:
        return ["prediction", *(f"p_{name}" for name in self.classes)]

    def answers(self, output: Tensor) -> list[list[Any]]:
        shares = output.double().softmax(1).round(decimals=6).tolist()
        rows = zip(output.argmax(1).tolist(), shares, strict=True)
        return [[self.classes[best], *probabilities] for best, probabilities in rows]

    def save(self, path: Path, architecture: Architecture) -> None:
        facts = {
            "model": architecture.name,
            "width": architecture.width,
            "classes": self.classes,
            "preprocessing": self.preprocessing.facts(),
        }
        save_tensors(path, "classifier", self.state_dict(), facts)


def load_classifier(path: str | os.PathLike[str]) -> Classifier:
    """From a run's folder or its classifier.safetensors; on the CPU, in eval()."""
    file = Path(path, FILE) if Path(path).is_dir() else Path(path)
    tensors, facts = load_tensors(file, "classifier")
    with blaming(file):
        if "preprocessing" in facts:
            preprocessing = Preprocessing.from_facts(facts["preprocessing"])
        else:
            preprocessing = _preprocessing_of_format_1(facts)
            tensors |= {f"preprocessing.{name}": tensors.pop(name) for name in ("mean", "std")}
        shape, classes = preprocessing.input_shape, facts["classes"]
        model = Architecture(facts["model"], shape, len(classes), facts["width"]).build()
        classifier = Classifier(preprocessing, model, classes)
        classifier.load_state_dict(tensors)
    return classifier.eval()


def _preprocessing_of_format_1(facts: dict[str, Any]) -> Preprocessing:
    shape = facts["sample_shape"]
    arrays = ArrayForm(shape, facts["channels"] or "last", facts["float_scale"])
    files = ImageReading(shape, release_0_1.RANGES, centre_crop=True, draft=False)
    return Preprocessing(arrays, files if shape[1:] == [shape[0], 3] else None)
