"""Loads the compiled kernels that suit this machine, and says why a GPU can't run them."""

import ctypes
import os
import re
from importlib.util import find_spec
from pathlib import Path

import torch  # first: it loads the libraries that the binaries link

REINSTALL = "in the source folder run: pip install --force-reinstall --no-deps --no-cache-dir ."
BUILT = find_spec("adamix_ext._C") is not None
INSTRUCTION_SET = "none"


def kernel_library(name: str) -> str:
    return str(Path(_C.__file__).with_name(f"_kernels_{name}.so"))


if BUILT:
    import adamix_ext._C as _C

    INSTRUCTION_SET = os.environ.get("ADAMIX_CPU", "").lower() or _C.instruction_sets()[-1]
    if INSTRUCTION_SET not in _C.instruction_sets():
        raise ValueError(
            f"ADAMIX_CPU must be one of {_C.instruction_sets()} on this processor, "
            f"got {INSTRUCTION_SET!r}"
        )
    _C.load_cpu_kernels(kernel_library(INSTRUCTION_SET))
    if _C.cuda_architectures and torch.version.cuda:
        _C.load_cuda_kernels(kernel_library("cuda"))
    split_colours = _C.split_colours


def build_facts() -> dict[str, str]:
    if not BUILT:
        return {"torch": torch.__version__, "CPU kernels": "not built", "CUDA kernels": "not built"}
    cuda = f"nvcc {_C.cuda_version}, architectures {_C.cuda_architectures}"
    if not _C.cuda_architectures:
        cuda = f"not built, as {_C.no_cuda_reason}"
    elif not torch.version.cuda:
        cuda += "; not loaded, as this torch has no CUDA"
    driver = driver_version()
    return {
        "torch": f"{torch.__version__} (built against {_C.torch_version}, stable ABI 2.11)",
        "CPU instruction set": f"{INSTRUCTION_SET} (of {', '.join(_C.instruction_sets())})",
        "CUDA kernels": cuda,
        "NVIDIA driver": "for CUDA up to {}.{}".format(*driver) if driver else "none",
    }


def driver_version() -> tuple[int, int] | None:
    """The newest CUDA that the NVIDIA driver supports, if there is one. It doesn't start CUDA."""
    version = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return None
    return (version.value // 1000, version.value % 1000 // 10) if version.value else None


def _runs_on(capability: tuple[int, int], reads_ptx: bool) -> bool:
    """An image serves later GPUs of its major version, and PTX serves all later ones."""
    pattern = r"(\d+)\.(\d)([af]?)(\+PTX)?"
    for major, minor, suffix, ptx in re.findall(pattern, _C.cuda_architectures):
        built = int(major), int(minor)
        reaches = built[0] == capability[0] or (ptx and reads_ptx and not suffix)
        if built == capability or (built < capability and reaches and suffix != "a"):
            return True
    return False


def obstacle(device: torch.device) -> str | None:
    """Why the kernels can't serve `device`, with the remedy."""
    if not BUILT:
        return f"no kernels were built. With a C++20 compiler, and no ADAMIX_COMPILE, {REINSTALL}"
    if device.type in ("cpu", "meta"):
        return None
    if device.type != "cuda" or torch.version.hip:
        return "there are kernels only for the CPU, as in DataLoader workers, and for NVIDIA GPUs"
    if not _C.cuda_architectures:
        return (
            f"the CUDA kernels were not built, as {_C.no_cuda_reason}. "
            f"Set ADAMIX_CUDA=ON, and {REINSTALL}"
        )
    if not torch.cuda.is_available():  # a fake tensor's device
        return None
    driver, nvcc = driver_version(), tuple(map(int, _C.cuda_version.split(".")[:2]))
    if driver and driver[0] < nvcc[0]:
        return (
            f"the kernels were built with CUDA {_C.cuda_version}, and the driver supports "
            f"{driver[0]}.{driver[1]}. Update the driver; or set CUDA_HOME to a CUDA {driver[0]} "
            f"toolkit, and {REINSTALL}"
        )
    # A driver runs the images of any nvcc of its major version, but no newer nvcc's PTX.
    capability = torch.cuda.get_device_capability(device)
    if not _runs_on(capability, reads_ptx=not driver or driver >= nvcc):
        name = "{}.{}".format(*capability)
        return (
            f"the kernels have no code for a GPU of architecture {name}. Set "
            f"TORCH_CUDA_ARCH_LIST={name}, and {REINSTALL}"
        )
    return None
