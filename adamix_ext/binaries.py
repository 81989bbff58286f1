"""Loads the compiled kernels that suit this machine."""

import os
from pathlib import Path

import torch  # first: it loads the libraries that the binaries link

try:
    import adamix_ext._C as _C
except ModuleNotFoundError as error:
    raise ImportError("adamix_ext is not built: run `pip install .` in its folder") from error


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
