"""`adamix predict`: a comma-separated row for each sample."""

import sys
from collections.abc import Sequence
from pathlib import Path

from adamix_ext.data.inputs import InputReader
from adamix_ext.deploy.saved import expect_free, load_model
from adamix_ext.errors import UserError
from adamix_ext.runs.files import as_csv, write_atomically
from adamix_ext.runs.machine import choose_device, new_console


def predict(
    run: Path, inputs: Sequence[Path], out: Path | None, overwrite: bool, decimal: str, device: str
) -> None:
    model = load_model(run).to(choose_device(device))
    if out:
        if out.exists() and any(path.exists() and out.samefile(path) for path in inputs):
            raise UserError(f"{out} is also an input; choose another --out")
        expect_free(out, overwrite)
    reader, console = InputReader(model.preprocessing, decimal), new_console()
    # All or nothing, so that a refused file leaves no rows that look complete.
    parts, count = [as_csv([["input", *model.answer_names()]])], 0
    for names, output in model.outputs(inputs, reader):
        rows = zip(names, model.answers(output), strict=True)
        parts.append(as_csv([name, *answers] for name, answers in rows))
        count += len(names)
    for note in reader.notes:
        console.print(f"note: {note}")
    if out:
        write_atomically(out, "".join(parts))
        console.print(f"{count:,} predictions: {out}")
    else:
        sys.stdout.writelines(parts)
