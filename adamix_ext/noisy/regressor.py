import os

from adamix_ext.train.predictor import Predictor, load_model


def load_regressor(path: str | os.PathLike[str]) -> Predictor:
    """From a run's folder or its regressor.safetensors; on the CPU, in eval()."""
    return load_model(path, "regressor")
