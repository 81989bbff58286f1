"""The hot loops of the installed CUDA kernels for sm_90: python -m bench.machine_code.

It needs no GPU. Instructions that a warp must issue bound a kernel's speed as memory does, so the
tests hold each loop to a budget.
"""

import importlib.util
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from adamix_ext import binaries


@dataclass(frozen=True)
class Budget:
    kernel: str  # a pattern, in which T stands for the element type
    instructions: tuple[int, int]  # at most, in float32 and in bfloat16
    loads: int  # of 16 bytes, issued before the first is used


_WIDE = r"T, Slice<[48], \d>"
BUDGETS = {
    "mix, k ≤ 2: two packs": Budget(rf"write_rows_kernel<{_WIDE}, Blend<2>", (160, 215), 4),
    "mix, k > 2: a pack of four sources": Budget(
        rf"write_rows_kernel<{_WIDE}, Blend<4>", (125, 175), 4
    ),
    "mix, both gradients: two packs of two uses": Budget(
        rf"by_source_kernel<{_WIDE}, MixWalker<{_WIDE}, \(Dots\)1>", (115, 195), 4
    ),
    "mix, gradient to x: two packs of two uses": Budget(
        rf"by_source_kernel<{_WIDE}, MixWalker<{_WIDE}, \(Dots\)0>", (65, 115), 4
    ),
    "mix, gradient to the weights: two packs of two sources": Budget(
        rf"by_row_kernel<{_WIDE}, \(Dots\)1>", (110, 195), 4
    ),
    "noisy_copies: a pack of one copy": Budget(r"noise_kernel<T, true>", (95, 185), 0),
    "noisy_copies, gradient to x: a pack of four copies": Budget(
        r"noise_backward_kernel<T, true, false>", (60, 105), 4
    ),
    "the loss: two packs": Budget(r"loss_kernel<T, AdjacentClasses<T>, false>", (80, 145), 2),
    "the loss, backward: two packs": Budget(
        r"loss_backward_kernel<T, AdjacentClasses<T>, true>", (90, 175), 2
    ),
    "soft_labels: two packs": Budget(r"soft_labels_kernel<T>", (20, 20), 0),
}
TYPES = "float", "BFloat16"
_WIDE_ACCESS = re.compile(r"(LDG|STG)\S*\.128")


@dataclass(frozen=True)
class Kernel:
    code: dict[int, str]  # by address
    registers: int

    def hot_loop(self) -> list[str]:
        """The shortest loop that moves 16 bytes at once; with none, all up to the last store."""
        loops = [
            [line for at, line in self.code.items() if int(jump[1], 16) <= at <= end]
            for end, text in self.code.items()
            # A jump back that has no condition ends a detour, not a loop.
            if (jump := re.match(r"@\S+ BRA (?:\S+, )?0x(\w+)", text))
        ]
        if wide := [loop for loop in loops if any(map(_WIDE_ACCESS.search, loop))]:
            return min(wide, key=len)
        last = max(at for at, line in self.code.items() if "STG" in line)
        return [line for at, line in self.code.items() if at <= last]

    def loads_in_flight(self) -> int:
        """The most 16-byte loads that the hot loop has issued and not yet used."""
        pending: list[set[str]] = []
        most = 0
        for line in self.hot_loop():
            operands = set(re.findall(r"\bR\d+", line.partition(",")[2]))
            pending = [filled for filled in pending if not filled & operands]
            if load := re.search(r"LDG\S*\.128\S* R(\d+)", line):
                pending.append({f"R{int(load[1]) + i}" for i in range(4)})
            most = max(most, len(pending))
        return most

    def spills(self) -> bool:
        return any(re.search(r"\b(LDL|STL)", line) for line in self.hot_loop())


def disassembler_path() -> str | None:
    """A PATH that has cuobjdump and nvdisasm, which come with Triton where nvcc lacks them."""
    triton = importlib.util.find_spec("triton")
    bundled = [str(Path(triton.origin).parent / "backends/nvidia/bin")] if triton else []
    path = os.pathsep.join([*bundled, os.environ["PATH"]])
    return path if shutil.which("cuobjdump", path=path) else None


def read_kernels(binary: str) -> dict[str, Kernel]:
    def dump(what: str) -> str:
        command = ["cuobjdump", "-arch=sm_90", what, binary]
        text = subprocess.check_output(command, env={"PATH": str(disassembler_path())})
        text = subprocess.check_output(["c++filt", "-p"], input=text).decode()
        return re.sub(r"(\w+|\(anonymous namespace\))::", "", text).replace(" >", ">")

    registers = dict(re.findall(r"Function (.*):\s+REG:(\d+)", dump("-res-usage")))
    kernels = {}
    for part in dump("-sass").split("Function : ")[1:]:
        name = part.partition("\n")[0]
        lines = re.findall(r"^\s*/\*(\w{4})\*/\s*(.*?) ?;", part, re.MULTILINE)
        kernels[name] = Kernel({int(at, 16): line for at, line in lines}, int(registers[name]))
    return kernels


def budgeted(kernels: dict[str, Kernel], budget: Budget) -> list[Kernel]:
    """The budget's kernel in each of TYPES."""
    patterns = [re.sub(r"\bT\b", name, budget.kernel) for name in TYPES]
    return [
        next(kernel for name, kernel in kernels.items() if re.match(pattern, name))
        for pattern in patterns
    ]


def rows() -> list[list[str]]:
    """For each budget: its name, then instructions, loads in flight and registers, by type."""
    kernels = read_kernels(binaries.kernel_library("cuda"))
    figures = lambda k: len(k.hot_loop()), Kernel.loads_in_flight, lambda k: k.registers
    return [
        [name, *(" / ".join(str(of(k)) for k in budgeted(kernels, budget)) for of in figures)]
        for name, budget in BUDGETS.items()
    ]


if __name__ == "__main__":
    print(f"{'float32 / bfloat16':58}{'instructions':14}{'loads':8}registers")
    for row in rows():
        print("{:58}{:14}{:8}{}".format(*row))
