import os

from adamix_ext.train.predictor import Predictor, load_model


def load_classifier(path: str | os.PathLike[str]) -> Predictor:
    """From a run's folder or its classifier.safetensors; on the CPU, in eval()."""
    return load_model(path, "classifier")
