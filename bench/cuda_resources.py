"""What nvcc makes of each kernel for sm_90, with no GPU: python -m bench.cuda_resources."""

import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import torch

from adamix_ext.train.storage import write_json
from bench.machine import RESULTS

CSRC = Path(__file__).parents[1] / "csrc"
_USAGE = re.compile(
    r"entry function '(\w+)'.*?(\d+) bytes spill stores.*?Used (\d+) registers", re.DOTALL
)


def _run(*command: object) -> str:
    return subprocess.check_output(list(map(str, command)), stderr=subprocess.STDOUT, text=True)


def _widest_bytes(code: str, instruction: str) -> int:
    accesses = re.findall(rf"\b{instruction}\.global(?:\.[a-z]+)*(?:\.v(\d))?\.[a-z](\d+)", code)
    return max((int(count or 1) * int(bits) // 8 for count, bits in accesses), default=0)


def kernels_of(source: Path, ptx: Path) -> dict[str, dict[str, Any]]:
    includes = f"-I{CSRC}", f"-I{Path(torch.__file__).parent / 'include'}"
    _run("nvcc", "-std=c++20", "-arch=sm_90", "-DUSE_CUDA", *includes, "-ptx", source, "-o", ptx)
    usage = _run(
        "nvcc", "-arch=sm_90", "-Xptxas=-v", "-cubin", ptx, "-o", ptx.with_suffix(".cubin")
    )
    bodies = {body.partition("(")[0]: body for body in ptx.read_text().split(".entry ")[1:]}
    found = {}
    for symbol, spilled, registers in _USAGE.findall(usage):
        name = re.sub(r"void |(\w+|\(anonymous namespace\))::", "", _run("c++filt", symbol))
        found[f"{source.stem}: {name.partition('(')[0]}"] = {
            "registers": int(registers),
            "spilled_bytes": int(spilled),
            "widest_load": _widest_bytes(bodies[symbol], "ld"),
            "widest_store": _widest_bytes(bodies[symbol], "st"),
        }
    return found


def main() -> None:
    kernels: dict[str, dict[str, Any]] = {}
    with tempfile.TemporaryDirectory() as folder:
        for source in sorted(CSRC.glob("cuda/*.cu")):
            kernels |= kernels_of(source, Path(folder, "kernels.ptx"))
    release = re.findall(r"release ([\d.]+)", _run("nvcc", "--version"))[0]
    write_json(RESULTS / "cuda-resources.json", {"nvcc": release, "kernels": kernels})


if __name__ == "__main__":
    main()
