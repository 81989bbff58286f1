"""Checks, then times, each contender of each case. No time is asserted."""

import functools

import numpy as np
import pytest
import torch

from bench import measure
from bench.cases import all_cases
from bench.contest import LIMITS, OURS, PEERS, limit_runs

# These draw on the host, or wait for it, so a CUDA graph can't hold them.
UNCAPTURED = "timm", "torchvision", "kornia", "embedding_bag"


def pytest_generate_tests(metafunc):
    cases = all_cases(metafunc.config.getoption("device"), metafunc.config.getoption("sweep_seed"))
    pairs = [
        pytest.param(
            case, contender, id=f"{case.section}: {case.name}: {contender}".replace("×", "x")
        )
        for case in cases
        for contender in (OURS[:1] if case.section == "Scaling" else (*OURS, *PEERS, *LIMITS))
    ]
    metafunc.parametrize(("case", "contender"), pairs)


@functools.lru_cache(1)
def prepared(case, device):
    torch.compiler.reset()
    torch.manual_seed(0)
    contest = case.build(device)
    return contest, contest.runs | limit_runs(contest.moved_bytes, device)


@pytest.mark.benchmark(timer=measure.clock, disable_gc=True)
def test_speed(benchmark, record, device, case, contender):
    contest, runs = prepared(case, device)
    if contender not in runs:
        pytest.skip("doesn't apply")
    run = runs[contender]
    if contender not in LIMITS:
        contest.check(run())
    calls = measure.calls_in_a_round(run)
    np.random.seed(0)
    benchmark.group = case.name
    benchmark.pedantic(run, rounds=measure.ROUNDS, iterations=calls, warmup_rounds=1)
    more = {"peak_bytes": measure.peak_bytes(run, device)}
    if device == "cuda" and not any(name in contender or name in case.name for name in UNCAPTURED):
        more["graph_us"] = round(measure.graph_seconds(run) * 1e6, 2)
    record(case.section, case.name, contest.moved_bytes, contender, **more)
