"""`adamix export`: a saved model with its normalisation, in plain operators."""

import io
import json
import logging
import warnings
from pathlib import Path
from typing import Any

import torch

from adamix_ext.data.array_form import WIDE_OFFSET
from adamix_ext.data.images import RESIZE_FILTER
from adamix_ext.errors import UserError, listed
from adamix_ext.runs.files import expect_free, write_atomically
from adamix_ext.train.predictor import Predictor, load_model
from adamix_ext.train.stored import files_of_run


def export(run: Path, out: Path, overwrite: bool) -> list[str]:
    """Returns lines that say how to call the file. It holds the same, as JSON."""
    if out.suffix.lower() not in (".pt2", ".onnx"):
        raise UserError(f"--out must end in .pt2 or .onnx, got {out.name}")
    model = load_model(run).requires_grad_(False)
    expect_free(out, overwrite, *files_of_run(run))
    contract = _contract(model)
    example = torch.zeros(
        2, *contract["input_shape"], dtype=getattr(torch, contract["input_dtype"])
    )
    program = torch.export.export(model, (example,), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}])
    save = _as_onnx if out.suffix.lower() == ".onnx" else _as_pt2
    write_atomically(out, save(program, json.dumps(contract)))
    shape = ", ".join(map(str, ["N", *contract["input_shape"]]))
    outputs = (
        f"logits of {listed(contract['classes'], 12)}" if "classes" in contract else "the target"
    )
    return [
        f"wrote {out}",
        f"input: {contract['input_dtype']} ({shape}): {contract['input']}",
        f"output: {outputs}",
    ]


def _contract(model: Predictor) -> dict[str, Any]:
    preprocessing = model.preprocessing
    form, columns = preprocessing.arrays, preprocessing.columns
    contract: dict[str, Any] = {"input_shape": form.stored_shape, "input_dtype": "float32"}
    if model.classes:
        contract["classes"] = model.classes
    if form.origin or (preprocessing.origins.abs() > WIDE_OFFSET * preprocessing.std).any():
        contract["input_dtype"] = "float64"
    if columns:
        names = [name for column in columns for name in column.features]
        meaning = f"{listed(names, 30)}; NaN for an empty number, and 1 for a row's category"
        if any(column.date_format for column in columns):
            meaning += "; dates in days since 1970"
        return contract | {"features": names, "input": meaning}
    if preprocessing.files:
        how = "cropped to the centre" if preprocessing.files.centre_crop else "scaled whole"
        meaning = f"RGB from 0 to 255, with each image {how} by {RESIZE_FILTER}"
        return contract | {"input": meaning, "resize_filter": RESIZE_FILTER}
    return contract | {"input": "samples as they stand in the training data, on the same scale"}


def _as_pt2(program: torch.export.ExportedProgram, contract: str) -> bytes:
    file = io.BytesIO()
    torch.export.save(program, file, extra_files={"adamix.json": contract})
    return file.getvalue()


def _as_onnx(program: torch.export.ExportedProgram, contract: str) -> bytes:
    import onnxscript  # noqa: F401  (so that its absence is named)

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        names: Any = {"input_names": ["input"], "output_names": ["output"]}
        converted = torch.onnx.export(program, verbose=False, **names)
    assert converted is not None
    converted.model.metadata_props["adamix.json"] = contract
    return converted.model_proto.SerializeToString()
