"""Clocks and gauges for both devices."""

import itertools
import statistics
import time

import torch

from bench.contest import Run

ROUND_SECONDS, ROUNDS = 0.005, 9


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


def calls_in_a_round(run: Run) -> int:
    # First a warm-up: on a virtual machine, memory that has lain free is slow for many calls.
    start = clock()
    for _ in range(30):
        if clock() - start < 0.6:
            run()
    calls = 1
    while (each := seconds(run, calls)) * calls < ROUND_SECONDS / 2:
        calls *= 2
    return max(round(ROUND_SECONDS / each), 1)


def graph_seconds(run: Run, calls: int = 10) -> float:
    """A GPU's own time, without the host's. The current stream must be a side stream."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        for _ in range(calls):
            run()
    return statistics.median(seconds(graph.replay, 5) for _ in range(5)) / calls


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
