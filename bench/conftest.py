import json
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest
import torch

from adamix_ext.runs.files import write_json
from bench.machine import RESULTS, describe_machine, setting
from bench.ranking import Result

_START = time.monotonic()
_RESULTS: dict[str, Result] = {}  # by the test's id


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--device", default="cuda" if torch.cuda.is_available() else "cpu", choices=("cpu", "cuda")
    )
    parser.addoption("--sweep-seed", type=int, default=4)
    parser.addoption("--save", action="store_true", help="write bench/results after each case")
    parser.addoption("--resume", action="store_true", help="keep the saved cases, and skip them")
    parser.addoption("--seconds", type=float, default=1e9, help="start no case after this time")


def _file(config: pytest.Config) -> Path:
    return RESULTS / f"speed-{setting(config.getoption('device'))}.json"


def _saved_cases(config: pytest.Config) -> dict[str, Result]:
    cases = json.loads(_file(config).read_text())["cases"] if _file(config).exists() else {}
    return {name: Result(**case) for name, case in cases.items()}


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("resume"):
        _RESULTS.update(_saved_cases(config))
    elif config.getoption("save") and not hasattr(config, "workerinput"):
        _file(config).unlink(missing_ok=True)


def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.name in _RESULTS:
        pytest.skip("saved before")
    if time.monotonic() - _START > item.config.getoption("seconds"):
        pytest.skip("out of time; go on with --resume")


@pytest.fixture(scope="session")
def device(pytestconfig: pytest.Config) -> Iterator[str]:
    name = pytestconfig.getoption("device")
    # Autograd can be captured in a graph only if its tensors were made on a side stream.
    with torch.cuda.stream(torch.cuda.Stream() if name == "cuda" else None):
        yield name


@pytest.fixture
def record(request: pytest.FixtureRequest, device: str) -> Callable[[Result], None]:
    def keep(result: Result) -> None:
        config = request.config
        _RESULTS[request.node.name] = result
        if config.getoption("save"):
            # Other workers save their cases in the same file, each in its turn.
            cases = {name: vars(case) for name, case in (_saved_cases(config) | _RESULTS).items()}
            facts = describe_machine(device) | {"sweep_seed": config.getoption("sweep_seed")}
            write_json(_file(config), facts | {"cases": cases})

    return keep


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    if terminalreporter.config.getoption("save"):
        _RESULTS.update(_saved_cases(terminalreporter.config))
    terminalreporter.section("ratio to the best peer, worst first")
    for result in sorted(filter(Result.best, _RESULTS.values()), key=Result.ratio):
        peer = str(result.best())
        terminalreporter.line(
            f"{result.ratio():6.2f}× {result.us():10.1f} µs  {peer:14}{result.us(peer):10.1f} "
            f"µs  {result.name}"
        )
