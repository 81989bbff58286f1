"""The hot loops of the CUDA kernels stay as short as those that were tuned."""

import pytest

from adamix_ext import _C, binaries
from bench import machine_code

pytestmark = pytest.mark.skipif(
    not (
        _C.cuda_version.startswith("13.0.")
        and "9.0" in _C.cuda_architectures
        and machine_code.disassembler_path()
    ),
    reason="the budgets are for nvcc 13.0 and sm_90, and need cuobjdump",
)


@pytest.mark.slow
def test_hot_loops_keep_their_budgets():
    kernels = machine_code.read_kernels(binaries.kernel_library("cuda"))
    broken = [
        f"{name}, {dtype}: {len(loop.lines)} instructions of {most}, "
        f"{loop.loads_in_flight()} loads in flight of {budget.loads}, spills: {loop.spills()}, "
        f"{loop.registers} registers of {budget.registers}"
        for name, budget in machine_code.BUDGETS.items()
        for dtype, loop, most in zip(
            budget.types,
            machine_code.hot_loops(kernels, budget),
            budget.instructions,
            strict=True,
        )
        if len(loop.lines) > most
        or loop.loads_in_flight() < budget.loads
        or loop.spills()
        or loop.registers > budget.registers
    ]
    assert not broken
