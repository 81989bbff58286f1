from pathlib import Path

from adamix_ext.data.predictor import Predictor
from adamix_ext.errors import UserError, listed
from adamix_ext.noisy import regressor
from adamix_ext.runs.tensor_files import kind_of
from adamix_ext.train import classifier


def load_model(run: Path) -> Predictor:
    """From a run's folder, or from the model's own file."""
    if run.is_dir():
        files = [run / name for name in (classifier.FILE, regressor.FILE) if (run / name).exists()]
        if not files:
            inner = sorted(path.parent for path in run.glob(f"*/*/{classifier.FILE}"))
            hint = (
                f"; these runs in it do: {listed(inner, 3)}" if inner else ". Did its run finish?"
            )
            raise UserError(f"{run} holds no saved model{hint}")
        run = files[0]
    if kind_of(run) == "regressor":
        return regressor.load_regressor(run)
    return classifier.load_classifier(run)


def expect_free(out: Path, overwrite: bool) -> None:
    if out.exists() and not overwrite:
        raise UserError(f"{out} exists; choose another --out, or add --overwrite")
    out.parent.mkdir(parents=True, exist_ok=True)
