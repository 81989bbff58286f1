from collections.abc import Iterator
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

import pytest
import torch

from adamix_ext.train.storage import write_json
from bench.machine import RESULTS, describe_machine
from bench.ranking import Result

_RESULTS: dict[tuple[str, str], Result] = {}


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--device", default="cuda" if torch.cuda.is_available() else "cpu", choices=("cpu", "cuda")
    )
    parser.addoption("--sweep-seed", type=int, default=2)
    parser.addoption("--save", action="store_true", help="write bench/results/speed-DEVICE.json")


@pytest.fixture(scope="session")
def device(pytestconfig: pytest.Config) -> Iterator[str]:
    name = pytestconfig.getoption("device")
    # Autograd can be captured in a graph only if its tensors were made on a side stream.
    with torch.cuda.stream(torch.cuda.Stream() if name == "cuda" else None):
        yield name


@pytest.fixture
def record(benchmark: Any) -> Any:
    """Keeps the finished `benchmark` as one contender of a case."""

    def keep(section: str, name: str, moved_bytes: int, contender: str, **more: float) -> None:
        stats = benchmark.stats.stats
        times = {"us": stats.median, "q1_us": stats.q1, "q3_us": stats.q3}
        figures = {key: round(value * 1e6, 2) for key, value in times.items()} | more
        benchmark.extra_info.update(more)
        result = _RESULTS.setdefault((section, name), Result(section, name, moved_bytes, {}))
        result.runs[contender] = figures

    return keep


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    ranked = [result for result in _RESULTS.values() if result.best() and "adamix" in result.runs]
    terminalreporter.section("ratio to the best peer, worst first")
    for result in sorted(ranked, key=Result.ratio):
        peer = str(result.best())
        terminalreporter.line(
            f"{result.ratio():6.2f}× {result.us():10.1f} µs  {peer:14}{result.us(peer):10.1f} "
            f"µs  {result.name}"
        )
    if config.getoption("save"):
        device = config.getoption("device")
        facts = describe_machine(device) | {
            name: version(name) for name in ("timm", "torchvision", "kornia")
        }
        cases = [asdict(result) for result in _RESULTS.values()]
        write_json(
            RESULTS / f"speed-{device}.json",
            facts | {"sweep_seed": config.getoption("sweep_seed"), "cases": cases},
        )
