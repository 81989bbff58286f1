"""`adamix predict`: a comma-separated row for each sample."""

import sys
from collections.abc import Sequence
from pathlib import Path

from adamix_ext.data.inputs import InputReader
from adamix_ext.runs.files import as_csv, expect_free, write_atomically
from adamix_ext.runs.machine import choose_device, new_console
from adamix_ext.train.predictor import load_model
from adamix_ext.train.stored import files_of_run


def predict(
    run: Path, inputs: Sequence[Path], out: Path | None, overwrite: bool, decimal: str, device: str
) -> None:
    model = load_model(run).to(choose_device(device))
    if out:
        expect_free(out, overwrite, *inputs, *files_of_run(run))
    reader, console = InputReader(model.preprocessing, decimal), new_console()
    # All or nothing, so that a refused file leaves no rows that look complete.
    results = [(part.names, part.ids, output) for part, output in model.outputs(inputs, reader)]
    id_columns = [model.preprocessing.id_column] if any(ids for _, ids, _ in results) else []
    header = ["input", "prediction", *(f"p_{name}" for name in model.classes or ()), *id_columns]
    parts, count = [as_csv([header])], sum(len(names) for names, _, _ in results)
    for names, ids, output in results:
        columns = [names, model.answers(output)]
        if model.classes:
            columns += output.double().softmax(1).round(decimals=6).T.tolist()
        if id_columns:
            columns.append(ids or [""] * len(names))
        parts.append(as_csv(zip(*columns, strict=True)))
    for note in dict.fromkeys(reader.notes):
        console.print(f"note: {note}")
    if out:
        write_atomically(out, "".join(parts))
        console.print(f"{count:,} predictions: {out}")
    else:
        sys.stdout.writelines(parts)
