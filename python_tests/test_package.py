import importlib.metadata
import os
import re
import subprocess
import sys
from pathlib import Path

import torch

from adamix_ext import _C, binaries


def python(*arguments, **variables):
    command = [sys.executable, *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)


def test_the_binaries_import_only_the_stable_abi():
    libraries = sorted(Path(_C.__file__).parent.glob("*.so"))
    symbols = subprocess.check_output(["nm", "-DuC", *libraries], text=True)
    assert "aoti_torch_empty_strided" in symbols
    assert not re.findall(r"\b(?:at|c10|torch)::.*", symbols)


def test_importing_loads_none_of_the_extras():
    extras = {
        "typer",
        "rich",
        "matplotlib",
        "pandas",
        "sklearn",
        "safetensors",
        "torchvision",
        "timm",
    }
    loaded = python("-c", "import sys, adamix_ext.nn, adamix_ext.compat.timm; print(*sys.modules)")
    assert "adamix_ext._C" in loaded.stdout.split()
    assert not extras & set(loaded.stdout.split())


def test_info_tells_what_is_in_use():
    text = python("-m", "adamix_ext", "info", ADAMIX_CPU="baseline").stdout
    assert f"adamix-ext: {importlib.metadata.version('adamix-ext')}" in text
    assert f"torch: {torch.__version__}" in text
    assert "CPU instruction set: baseline" in text
    assert (_C.cuda_architectures or "not built") in text


def test_every_kernel_is_registered_for_cuda_too():
    names = [name for name in torch._C._dispatch_get_all_op_names() if name.startswith("adamix::_")]
    assert names
    assert all(torch._C._dispatch_has_kernel_for_dispatch_key(name, "CUDA") for name in names)
    assert Path(binaries.kernel_library("cuda")).exists() == bool(_C.cuda_architectures)
