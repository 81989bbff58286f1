"""Loads the compiled kernels that suit this machine."""

import ctypes
import os
import re
from pathlib import Path

import torch  # first: it loads the libraries that the binaries link

try:
    import adamix_ext._C as _C
except ModuleNotFoundError as error:
    raise ImportError("adamix_ext is not built: run `pip install .` in its folder") from error

REINSTALL = "in the source folder run: pip install --force-reinstall --no-deps --no-cache-dir ."


def kernel_library(name: str) -> str:
    return str(Path(_C.__file__).with_name(f"_kernels_{name}.so"))


def _choose_instruction_set() -> str:
    available = _C.instruction_sets()
    name = os.environ.get("ADAMIX_CPU", "").lower() or available[-1]
    if name not in available:
        raise ValueError(f"ADAMIX_CPU must be one of {available} on this processor, got {name!r}")
    return name


INSTRUCTION_SET = _choose_instruction_set()
CUDA_LOADED = bool(_C.cuda_architectures) and torch.version.cuda is not None

_C.load_cpu_kernels(kernel_library(INSTRUCTION_SET))
if CUDA_LOADED:
    _C.load_cuda_kernels(kernel_library("cuda"))


def build_facts() -> dict[str, str]:
    """What was built, and what is in use."""
    cuda = f"nvcc {_C.cuda_version}, architectures {_C.cuda_architectures}"
    if not _C.cuda_architectures:
        cuda = "not built"
    elif not CUDA_LOADED:
        cuda += "; not loaded, as this torch has no CUDA"
    gpus = [torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count())]
    return {
        "torch": f"{torch.__version__} (built against {_C.torch_version}, stable ABI 2.11)",
        "CPU instruction set": f"{INSTRUCTION_SET} (of {', '.join(_C.instruction_sets())})",
        "CPU threads": str(torch.get_num_threads()),
        "CUDA kernels": cuda,
        "GPUs": ", ".join(gpus) or "none",
    }


def _driver_version() -> tuple[int, int] | None:
    """The newest CUDA that the NVIDIA driver supports, if there is a driver."""
    version = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return None
    return (version.value // 1000, version.value % 1000 // 10) if version.value else None


def _runs_on(architectures: str, capability: tuple[int, int]) -> bool:
    """An image serves later GPUs of its major version, and PTX serves all later ones."""
    for major, minor, suffix, ptx in re.findall(r"(\d+)\.(\d)([af]?)(\+PTX)?", architectures):
        built = int(major), int(minor)
        reaches = built[0] == capability[0] or (ptx and not suffix)
        if built == capability or (built < capability and reaches and suffix != "a"):
            return True
    return False


def cuda_problems() -> list[str]:
    """Why this machine's GPUs can't run the kernels, each with its remedy."""
    driver, count = _driver_version(), torch.cuda.device_count()
    if not count:
        return []
    if not _C.cuda_architectures:
        return [f"the CUDA kernels were not built. Put nvcc on the PATH, and {REINSTALL}"]
    problems = []
    if driver and driver[0] < int(_C.cuda_version.partition(".")[0]):
        problems.append(
            f"the kernels were built with CUDA {_C.cuda_version}, and the driver supports "
            f"{driver[0]}.{driver[1]}. Update the driver; or set CUDA_HOME to a CUDA {driver[0]} "
            f"toolkit, and {REINSTALL}"
        )
    for capability in sorted({torch.cuda.get_device_capability(i) for i in range(count)}):
        if not _runs_on(_C.cuda_architectures, capability):
            name = "{}.{}".format(*capability)
            problems.append(
                f"the kernels have no code for a GPU of architecture {name}. Set "
                f"TORCH_CUDA_ARCH_LIST={name}, and {REINSTALL}"
            )
    return problems
