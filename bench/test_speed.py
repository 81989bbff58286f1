"""Checks each contender of a case, and then times them in turns. No time is asserted."""

import gc

import numpy as np
import pytest
import torch

from bench import measure, turns
from bench.cases import all_cases
from bench.contest import LIMIT, copy_of
from bench.ranking import Result

# These draw on the host, or wait for it, so a CUDA graph can't hold them.
UNCAPTURED = "timm", "torchvision", "kornia", "embedding_bag"


def pytest_generate_tests(metafunc):
    cases = all_cases(metafunc.config.getoption("device"), metafunc.config.getoption("sweep_seed"))
    ids = [f"{case.section}: {case.name}".replace("×", "x") for case in cases]
    metafunc.parametrize("case", cases, ids=ids)


def test_speed(record, device, case):
    with turns.together():
        contest, runs = checked_runs(case, device)
        gc.collect()
        measure.clock()  # waits for the GPU
    with turns.alone():
        time_runs(record, device, case, contest, runs)


def checked_runs(case, device):
    torch.cuda.empty_cache()
    torch.compiler.reset()
    torch.manual_seed(0)
    np.random.seed(0)
    contest = case.build(device)
    if len(contest.runs) < 2:
        pytest.skip("its peer isn't installed")
    runs = contest.runs if case.section != "Scaling" else {"adamix": contest.runs["adamix"]}
    for run in runs.values():
        contest.write_inputs()
        contest.check(run())
    return contest, runs | {LIMIT: copy_of(contest.moved_bytes, device)}


def time_runs(record, device, case, contest, runs):
    rounds = measure.ROUNDS[device]
    gc.disable()
    try:
        times = measure.in_turns(
            runs, contest.write_inputs, device, rounds, contest.calls_in_a_mean
        )
    finally:
        gc.enable()
    result = Result(case.section, case.op, case.name, contest.moved_bytes, {})
    result.runs.update({name: measure.summary(values) for name, values in times.items()})
    compared = [name for name in ("adamix", result.best()) if name]
    for name in compared:
        result.runs[name]["peak_bytes"] = measure.peak_bytes(runs[name], device)
    record(result)  # before the capture, which can fail on its own
    for name in (*compared, LIMIT) if device == "cuda" else ():
        if not any(word in name or word in case.name for word in UNCAPTURED):
            result.runs[name]["graph_us"] = round(measure.graph_seconds(runs[name]) * 1e6, 2)
    record(result)
