"""For .ci/gpu: a pytest plugin, and a command that keeps a run's counts: NAME REPORT STATUS."""

import os
import sys
from collections.abc import Generator
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch

from adamix_ext.runs.files import write_json
from bench.machine import RESULTS, describe_machine

_TIMED_OUT = 124, 137


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown() -> Generator[None, None, None]:
    """A fault in a kernel fails all later calls of its process. So end it, for xdist to replace."""
    try:
        return (yield)
    finally:
        try:
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
        except RuntimeError as error:
            print(error, file=sys.__stderr__, flush=True)
            os._exit(1)


def keep_counts(name: str, report: Path, status: int) -> None:
    cases = ElementTree.parse(report).findall(".//testcase[@name]") if report.exists() else []
    failed = [
        case.get("name") for case in cases if {"failure", "error"} & {part.tag for part in case}
    ]
    skipped = sum(case.find("skipped") is not None for case in cases)
    outcome = "passed" if status == 0 else "out of time" if status in _TIMED_OUT else "failed"
    counts = {"passed": len(cases) - len(failed) - skipped, "skipped": skipped, "failed": failed}
    device = "cuda" if torch.cuda.is_available() else "cpu"
    facts = describe_machine(device) | {"stage": name, "outcome": outcome}
    write_json(RESULTS / f"stage-{device}-{name}.json", facts | counts)
    print(f"{name}: {outcome}; {counts['passed']} passed, {len(failed)} failed, {skipped} skipped")


if __name__ == "__main__":
    keep_counts(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
    sys.exit(sys.argv[3] != "0")
