"""The slowest calls with and without huge pages, in turns: python -m bench.huge_pages [SECONDS]."""

import json
import os
import random
import subprocess
import sys
import time

import numpy as np
import torch

import adamix_ext
from adamix_ext.runs.files import write_json
from bench.machine import RESULTS, describe_machine

SHAPE, TURN_SECONDS = (96, 3, 224, 224), 15


def one_turn() -> list[float]:
    """Calls with pauses between some, in which a virtual machine can give free memory away."""
    x, plan = torch.rand(SHAPE), adamix_ext.sample_plan(SHAPE[0], 2, 1.0)
    times, end, draw = [], time.perf_counter() + TURN_SECONDS, random.Random(0)
    while (start := time.perf_counter()) < end:
        adamix_ext.mix(x, *plan)
        times.append(1e3 * (time.perf_counter() - start))
        time.sleep(2.5 if draw.random() < 0.01 else 0)
    return times


def main(seconds: float) -> None:
    times: dict[str, list[float]] = {"1": [], "0": []}
    for _ in range(max(round(seconds / TURN_SECONDS / 2), 1)):
        for setting, values in times.items():
            command = [sys.executable, "-m", "bench.huge_pages", "turn"]
            environment = os.environ | {"THP_MEM_ALLOC_ENABLE": setting}
            values += json.loads(subprocess.check_output(command, env=environment))
    rows = {
        "huge pages" if setting == "1" else "small pages": {
            "calls": len(values),
            "median_ms": float(np.median(values)),
            "mean_ms": float(np.mean(values)),
            "slowest_percent_ms": float(np.sort(values)[-max(len(values) // 100, 1) :].mean()),
            "slowest_ms": max(values),
        }
        for setting, values in times.items()
    }
    print(json.dumps(rows, indent=2))
    write_json(
        RESULTS / "huge-pages.json", describe_machine("cpu") | {"seconds": seconds, "rows": rows}
    )


if __name__ == "__main__":
    if sys.argv[1:] == ["turn"]:
        print(json.dumps(one_turn()))
    else:
        main(float(sys.argv[1]) if sys.argv[1:] else 300)
