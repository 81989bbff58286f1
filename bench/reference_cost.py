"""What a device pays for having no kernels: python -m bench.reference_cost.

The reference meets the peers that such a device's user would otherwise call. On a CPU it reads the
plan, to save passes. It can't on a GPU, so that path is timed too.
"""

import functools
import statistics
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from importlib import import_module
from unittest import mock

import numpy as np
import torch

from adamix_ext import backends
from adamix_ext.runs.files import write_json
from bench import measure, module_cases
from bench.contest import Contest
from bench.machine import RESULTS, describe_machine

SHAPES = (128, 3, 32, 32), (256, 3, 64, 64), (64, 3, 224, 224)
PEERS = "timm", "torchvision", "eager"


def contests(device: str) -> Iterator[tuple[str, Callable[..., Contest]]]:
    for ours in "nn in place", "timm", "torchvision":
        name = "`nn.MixUp`" if ours == "nn in place" else f"The {ours} drop-in"
        for cut in False, True:
            for per_sample in (False,) if ours == "torchvision" else (False, True):
                how = ("cuts" if cut else "blends") + (", per sample" if per_sample else "")
                options = {"ours": ours, "cut": cut, "per_sample": per_sample}
                yield f"{name}, {how}", functools.partial(module_cases.transform, device, **options)
    yield "`GaussianNoise`", functools.partial(module_cases.gaussian_noise, device)
    yield "`NoisyCopies`, on-line", functools.partial(module_cases.noisy_copies, device)


def _never(_: torch.Tensor) -> bool:
    return False


def _reference(reads_values: bool) -> AbstractContextManager[object]:
    stack = ExitStack()
    stack.enter_context(backends.use("reference"))
    for name in () if reads_values else ("checks", "mix", "cutmix"):
        module = import_module(f"adamix_ext.reference.{name}")
        stack.enter_context(mock.patch.object(module, "can_read_values", _never))
    return stack


def ratios(contest: Contest, device: str) -> dict[str, float]:
    """The peer's time over that of each back end."""
    peer = next(name for name in PEERS if name in contest.runs)
    contenders = {
        "peer": (contest.runs[peer], nullcontext),
        "reference": (contest.runs["adamix"], lambda: _reference(reads_values=True)),
        "as on a GPU": (contest.runs["adamix"], lambda: _reference(reads_values=False)),
        "kernels": (contest.runs["adamix"], nullcontext),
    }
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(measure.ROUNDS):
        for name, (run, setting) in contenders.items():
            with setting():
                contest.write_inputs()
                contest.check(run())
                times[name] += measure.in_turns({name: run}, contest.write_inputs, device, 1)[name]
    peer_time = statistics.median(times.pop("peer"))
    return {name: round(peer_time / statistics.median(values), 2) for name, values in times.items()}


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    np.random.seed(0)
    rows = {}
    for name, build in contests(device):
        by_shape = [ratios(build(shape), device) for shape in SHAPES]
        rows[name] = {backend: [row[backend] for row in by_shape] for backend in by_shape[0]}
        print(f"{name:42}{rows[name]}", flush=True)
    results = describe_machine(device) | {"shapes": SHAPES, "rows": rows}
    write_json(RESULTS / f"reference-{device}.json", results)


if __name__ == "__main__":
    main()
