"""The hot loops of the installed CUDA kernels for sm_90: python -m bench.machine_code.

It needs no GPU. Instructions that a warp must issue bound a kernel's speed as memory does, so the
tests hold each loop to a budget.
"""

import importlib.util
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from adamix_ext import binaries


@dataclass(frozen=True)
class Budget:
    kernel: str  # a pattern, in which T stands for the element type
    instructions: tuple[int, int]  # at most, in each of `types`
    loads: int  # issued before the first is used
    wide: bool = True  # whether it moves 16 bytes at a time
    registers: int = 255  # at most, for its kernel
    sign: str = r".*(LDG|STG)\S*128"  # a pattern that tells the loop from shorter ones
    types: tuple[str, str] = "float", "BFloat16"


_WIDE = r"T, Slice<[48], \d>"
_EIGHT_EXPONENTIALS = r"(.*?MUFU\.EX2){8}"
_IMAGES: dict[str, Any] = {"wide": False, "sign": ".*LDG", "types": ("float", "unsigned char")}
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
    "mix by masks: a pack in one cell, of two sources": Budget(
        r"mask_sums_kernel<T, [48], SourcesOfRow", (90, 120), 2, registers=72
    ),
    "cutmix: all paths of two packs": Budget(rf"write_rows_kernel<{_WIDE}, Paste", (870, 965), 2),
    "noisy_copies: a pack of one copy": Budget(
        r"simple_noise_kernel<T>", (95, 185), 0, registers=40
    ),
    "noisy_copies, with any std, mean and row ids: the same": Budget(
        r"noise_kernel<T, true>", (95, 185), 0
    ),
    "noisy_copies, gradient to x: a pack of four copies": Budget(
        r"noise_backward_kernel<T, true, false>", (60, 105), 4
    ),
    "the loss: two packs": Budget(r"loss_kernel<T, AdjacentClasses<T>, false>", (80, 145), 2),
    "the loss, backward: two packs": Budget(
        r"loss_backward_kernel<T, AdjacentClasses<T>, true>", (90, 175), 2
    ),
    "the loss, classes first: eight classes": Budget(
        r"loss_kernel<T, PlanarClasses<T>, false>",
        (95, 105),
        8,
        wide=False,
        sign=_EIGHT_EXPONENTIALS,
    ),
    "the loss, classes first, backward: eight classes": Budget(
        r"loss_backward_kernel<T, PlanarClasses<T>, true>",
        (130, 150),
        8,
        wide=False,
        sign=_EIGHT_EXPONENTIALS,
    ),
    "the binary loss: two packs": Budget(r"binary_loss_kernel<T, false>", (215, 420), 2),
    "the binary loss, backward: two packs": Budget(
        r"binary_loss_backward_kernel<T, false, true>", (125, 250), 2
    ),
    "soft_labels: two packs": Budget(r"soft_labels_kernel<T>", (20, 20), 0),
    "load_batch, float32 / uint8: all paths of eight pixels": Budget(
        r"load_batch_kernel<T, 3, true>", (480, 570), 1, registers=112, **_IMAGES
    ),
    "load_batch, one channel: the same": Budget(
        r"load_batch_kernel<T, 1, false>", (205, 240), 1, registers=64, **_IMAGES
    ),
    "paste, float32 / uint8: all paths of a window, for eight words": Budget(
        r"paste_kernel<T>", (840, 1640), 16, registers=80, **_IMAGES | {"sign": "(.*?FFMA){8}"}
    ),
}


@dataclass(frozen=True)
class Loop:
    lines: list[str]
    registers: int  # of its kernel
    wide: bool

    def loads_in_flight(self) -> int:
        """The most loads that it has issued and not yet used."""
        pending: list[set[str]] = []
        most = 0
        for line in self.lines:
            operands = set(re.findall(r"\bR\d+", line.partition(",")[2]))
            pending = [filled for filled in pending if not filled & operands]
            if load := re.search(rf"LDG\S*{'128' * self.wide}\S* R(\d+)", line):
                pending.append({f"R{int(load[1]) + i}" for i in range(4 if self.wide else 1)})
            most = max(most, len(pending))
        return most

    def spills(self) -> bool:
        return any(re.search(r"\b(LDL|STL)", line) for line in self.lines)


@dataclass(frozen=True)
class Kernel:
    code: dict[int, str]  # by address
    registers: int

    def hot_loop(self, budget: Budget) -> Loop:
        """The shortest loop that moves the data; with none, all up to the last store."""
        loops = [
            [line for at, line in self.code.items() if int(jump[1], 16) <= at <= end]
            for end, text in self.code.items()
            # A jump back that has no condition ends a detour, not a loop.
            if (jump := re.match(r"@\S+ BRA (?:\S+, )?0x(\w+)", text))
        ]
        moving = [loop for loop in loops if re.match(budget.sign, " ".join(loop))]
        last = max(at for at, line in self.code.items() if "STG" in line)
        whole = [line for at, line in self.code.items() if at <= last]
        return Loop(min(moving, key=len, default=whole), self.registers, budget.wide)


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


def hot_loops(kernels: dict[str, Kernel], budget: Budget) -> list[Loop]:
    """The budget's loop in each of its types."""
    patterns = [re.sub(r"\bT\b", name, budget.kernel) for name in budget.types]
    names = [next(name for name in kernels if re.match(pattern, name)) for pattern in patterns]
    return [kernels[name].hot_loop(budget) for name in names]


def rows() -> Iterator[list[str]]:
    """Each budget's name; then instructions, loads in flight, registers and limit, by type."""
    kernels = read_kernels(binaries.kernel_library("cuda"))
    for name, budget in BUDGETS.items():
        figures = [
            (len(loop.lines), loop.loads_in_flight(), loop.registers, most)
            for loop, most in zip(hot_loops(kernels, budget), budget.instructions, strict=True)
        ]
        yield [name, *(f"{first} / {second}" for first, second in zip(*figures, strict=True))]


if __name__ == "__main__":
    for row in ["float32 / bfloat16", "instructions", "loads", "registers", "budget"], *rows():
        print("{:58}{:14}{:8}{:11}{}".format(*row))
