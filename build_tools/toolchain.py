"""Finds the compilers. Run by CMake, it prints the nvcc to use, its architectures, and why none."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

FAILED_BEFORE = "ADAMIX_CUDA_FAILED"  # set for a second attempt
_PROBE = Path(__file__).with_name("probe.cu")


def setting(name: str, default: str, *others: str) -> str:
    value = os.environ.get(name, "").upper() or default
    if value not in (default, *others):
        sys.exit(f"adamix: {name} must be one of {[default, *others]}, got {os.environ[name]!r}")
    return value


def cuda_setting() -> str:
    return setting("ADAMIX_CUDA", "AUTO", "ON", "OFF")


def wants_cuda() -> bool:
    return cuda_setting() == "ON" or (cuda_setting() == "AUTO" and sys.platform == "linux")


def expect_cxx_compiler() -> None:
    names = shlex.split(os.environ.get("CXX", ""))[:1] or ["c++", "g++", "clang++"]
    if not any(map(shutil.which, names)):
        sys.exit(
            f"adamix: the kernels need a C++20 compiler, and there is no {' or '.join(names)}. "
            "Install one, or name it in CXX; or set ADAMIX_COMPILE=OFF, to install the slower "
            "plain PyTorch ops alone"
        )


def system_nvccs() -> list[str]:
    homes = filter(None, map(os.environ.get, ("CUDA_HOME", "CUDA_PATH")))
    named = os.environ.get("CUDACXX")
    names = [named] if named else [*(f"{home}/bin/nvcc" for home in homes), "nvcc"]
    return list(dict.fromkeys(filter(None, map(shutil.which, names))))


def wheel_nvccs() -> list[str]:
    return [str(path) for folder in sys.path for path in Path(folder).glob("nvidia/cu*/bin/nvcc")]


def _run(*command: str | Path) -> str:
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "errors": "replace"}
    return subprocess.run(command, check=True, timeout=120, **options).stdout  # type: ignore[call-overload]


def _architectures(nvcc: str) -> str:
    known = {f"{n[:-1]}.{n[-1]}" for n in re.findall(r"_(\d+)", _run(nvcc, "--list-gpu-arch"))}
    if wanted := os.environ.get("TORCH_CUDA_ARCH_LIST", "").strip():
        if unknown := sorted(set(re.findall(r"\d+\.\d", wanted)) - known):
            raise ValueError(f"it lacks {', '.join(unknown)} of TORCH_CUDA_ARCH_LIST")
        return " ".join(re.findall(r"[^ ;,]+", wanted))
    # Turing to Blackwell, as far as this nvcc goes. 8.0 also runs on 8.6 and 8.9, and its PTX on
    # any later GPU that has no image, such as 11.0.
    later = [name for name in ("9.0", "10.0", "12.0") if name in known]
    return " ".join(["7.5", "8.0+PTX" if later else "8.0", *later]) + "+PTX"


def first_usable(nvccs: Iterable[str]) -> tuple[str, str, str]:
    """The first that can build the probe, and its architectures; or else what is wrong."""
    host = ["-ccbin", name] if (name := os.environ.get("CUDAHOSTCXX")) else []
    faults = []
    for nvcc in nvccs:
        flags = [
            *host,
            *shlex.split(os.environ.get("CUDAFLAGS", "")),
            f"-L{Path(nvcc).parents[1]}/lib",
        ]
        try:
            architectures = _architectures(nvcc)
            with tempfile.TemporaryDirectory() as folder:
                _run(nvcc, "-std=c++20", *flags, _PROBE, "-o", Path(folder, "probe"))
            return nvcc, architectures, ""
        except subprocess.CalledProcessError as error:
            said = re.search(r"(error|fatal).*", error.output)
            faults.append(f"{nvcc} failed: {said[0] if said else f'status {error.returncode}'}")
        except (OSError, ValueError, subprocess.TimeoutExpired) as error:
            faults.append(f"{nvcc} is unusable: {error}")
    return "", "", ". ".join(faults) or "no nvcc was found"


def choose_nvcc(torch_folder: Path) -> tuple[str, str, str]:
    if FAILED_BEFORE in os.environ:
        return "", "", "their build failed"
    if not wants_cuda():
        return "", "", "ADAMIX_CUDA was OFF" if sys.platform == "linux" else "they need Linux"
    found = "", "", "the torch that built this package had no CUDA"
    if (torch_folder / "lib/libtorch_cuda.so").exists():
        found = first_usable([*system_nvccs(), *wheel_nvccs()])
    if not found[0] and cuda_setting() == "ON":
        sys.exit(f"adamix: ADAMIX_CUDA is ON, but {found[2]}")
    return found


if __name__ == "__main__":
    nvcc, architectures, fault = choose_nvcc(Path(sys.argv[1]))
    # The fault becomes a C string, by way of a CMake list.
    print(nvcc, architectures, re.sub(r"[^\w .,:/=+-]", "", fault, flags=re.ASCII), sep=";")
