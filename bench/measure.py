"""Clocks and gauges for both devices."""

import itertools
import random
import statistics
import time
from collections.abc import Callable

import torch

from bench.contest import Run

TURN_SECONDS, ROUNDS = 0.01, {"cpu": 9, "cuda": 5}


def clock() -> float:
    """Read around many calls, this times whichever is slower: the host or the GPU."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def seconds(run: Run, calls: int = 1) -> float:
    start = clock()
    for _ in range(calls):
        run()
    return (clock() - start) / calls


def _turn(run: Run, prepare: Callable[[], None], device: str, calls_in_a_mean: int) -> float:
    """The typical time of a call. A GPU gets them back to back, as it does in a real loop."""
    prepare()
    first = seconds(run)  # which meets the caches and the allocator as another contender left them
    if device != "cpu":
        return seconds(run, max(round(TURN_SECONDS / first), calls_in_a_mean, 2))
    times, end = [], clock() + TURN_SECONDS
    while len(times) < max(calls_in_a_mean, 1) or clock() < end:
        prepare()
        times.append(seconds(run))
    return statistics.mean(times) if calls_in_a_mean else statistics.median(times)


def in_turns(
    runs: dict[str, Run],
    prepare: Callable[[], None],
    device: str,
    rounds: int = ROUNDS["cpu"],
    calls_in_a_mean: int = 0,
) -> dict[str, list[float]]:
    """Each contender's time in each round. Their order is shuffled, and the first is a warm-up."""
    times: dict[str, list[float]] = {name: [] for name in runs}
    order, shuffle = list(runs), random.Random(0).shuffle
    for _ in range(rounds + 1):
        shuffle(order)
        for name in order:
            times[name].append(_turn(runs[name], prepare, device, calls_in_a_mean))
    return {name: values[1:] for name, values in times.items()}


def summary(times: list[float]) -> dict[str, float]:
    quartiles = (round(value * 1e6, 2) for value in statistics.quantiles(times, method="inclusive"))
    return dict(zip(("q1_us", "us", "q3_us"), quartiles, strict=True))


def graph_seconds(run: Run, calls: int = 10) -> float:
    """A GPU's own time, without the host's. The current stream must be a side stream."""
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    try:
        for _ in range(calls):
            run()
    finally:
        graph.capture_end()
    return statistics.median(seconds(graph.replay, 2) for _ in range(3)) / calls


def peak_bytes(run: Run, device: str) -> int:
    """The most that one call holds from PyTorch's allocator, its result included."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        run()
        return torch.cuda.max_memory_allocated() - before
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
        run()
    events = sorted(profile.kineto_results.events(), key=lambda event: event.start_ns())
    return max(
        itertools.accumulate((e.nbytes() for e in events if e.name() == "[memory]"), initial=0)
    )
