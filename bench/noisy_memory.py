"""Memory and time of noisy copies of a 1,000,000 × 100 table: python -m bench.noisy_memory."""

import io
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from adamix_ext.noisy.config import NoisyConfig
from adamix_ext.noisy.problem import table_problem
from adamix_ext.noisy.run import four_descents
from adamix_ext.runs.files import write_json
from bench.machine import RESULTS, describe_machine
from bench.measure import seconds

ROWS, FEATURES, COPIES = 1_000_000, 100, 64


def write_table(path: Path) -> None:
    """One block of rows, repeated: its values don't matter here."""
    block = io.StringIO()
    np.savetxt(
        block, np.random.default_rng(0).normal(size=(ROWS // 100, FEATURES + 1)), "%.4f", ","
    )
    with path.open("w") as file:
        print(*(f"x{i}" for i in range(FEATURES)), "y", sep=",", file=file)
        file.writelines([block.getvalue()] * 100)


def peak_bytes(*arguments: object) -> int:
    """The peak resident memory of `adamix noisy` with these arguments."""
    process = subprocess.Popen([sys.executable, "-m", "adamix_ext", "noisy", *map(str, arguments)])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("adamix noisy failed")
    return usage.ru_maxrss * 1024


def randn_copies(x: Tensor, ids: Tensor, epoch: int, first: int, count: int) -> Tensor:
    return x.new_empty(count, *x.shape).normal_(0, ROWS**-0.5).add_(x).flatten(0, 1)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder, "table.csv")
        write_table(table)
        idle = peak_bytes("--criterion=mse", "--epochs=1", "--out", Path(folder, "idle"))
        flags = f"--data={table}", "--target=y", "--test-fraction=0", "--epochs=1"
        above_idle = {
            copies: peak_bytes(*flags, f"--copies={copies}", "--out", Path(folder, str(copies)))
            - idle
            for copies in (1, COPIES)
        }
        config = NoisyConfig(data=str(table), target="y", test_fraction=0)
        descent = four_descents(config, table_problem(config), "mse", COPIES)[1]["online"]
    times: dict[str, list[float]] = {"adamix": [], "randn": []}
    makers = {"adamix": descent.make_copies, "randn": randn_copies}
    for name in [*makers] * 2:
        descent.make_copies = makers[name]
        times[name].append(seconds(lambda: descent.run_epoch(0)))
    result = describe_machine("cpu") | {
        "table_bytes": ROWS * FEATURES * torch.float32.itemsize,
        "peak_bytes_above_idle_by_copies": above_idle,
        "epoch_seconds": {name: statistics.fmean(values) for name, values in times.items()},
    }
    write_json(RESULTS / "noisy-memory.json", result)
    print(result)


if __name__ == "__main__":
    main()
