"""scikit-build-core's build hooks, with only those requirements that this machine needs."""

import os
import sys
from collections.abc import Callable
from typing import Any

import scikit_build_core.build as scikit_build
import toolchain
from scikit_build_core.build import *  # noqa: F403

# Each torch pins one toolkit, and a new Python has only the newest torch. So let torch choose.
NVCC_WHEELS = "cuda-toolkit[nvcc,cccl,cudart,crt,nvvm]>=13"


def to_compile() -> list[str]:
    if toolchain.setting("ADAMIX_COMPILE", "ON", "OFF") == "OFF":
        return []
    toolchain.expect_cxx_compiler()
    wants_wheels = (
        toolchain.wants_cuda() and not toolchain.first_usable(toolchain.system_nvccs())[0]
    )
    return ["torch>=2.11", NVCC_WHEELS] if wants_wheels else ["torch>=2.11"]


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:  # type: ignore[no-redef]
    return to_compile() + scikit_build.get_requires_for_build_wheel(config_settings)


def get_requires_for_build_editable(config_settings: Any = None) -> list[str]:  # type: ignore[no-redef]
    return to_compile() + scikit_build.get_requires_for_build_editable(config_settings)


def build_wheel(*arguments: Any, **options: Any) -> str:  # type: ignore[no-redef]
    return _retried_without_cuda(lambda: scikit_build.build_wheel(*arguments, **options))


def build_editable(*arguments: Any, **options: Any) -> str:  # type: ignore[no-redef]
    return _retried_without_cuda(lambda: scikit_build.build_editable(*arguments, **options))


def _retried_without_cuda(build: Callable[[], str]) -> str:
    """An nvcc can pass the probe and still fail, which must not cost the user the CPU kernels."""
    try:
        return build()
    except SystemExit:
        if toolchain.cuda_setting() != "AUTO" or not toolchain.wants_cuda():
            raise
    print("adamix: the build failed, so it starts again without CUDA", file=sys.stderr)
    os.environ.update({"ADAMIX_CUDA": "OFF", toolchain.FAILED_BEFORE: "1"})
    return build()
