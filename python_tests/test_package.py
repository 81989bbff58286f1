import importlib.metadata
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pytest
import torch
from typer.testing import CliRunner

import adamix_ext
from adamix_ext import _C, binaries, cli, reference, self_check
from adamix_ext.ops import routing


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


def test_the_check_passes_and_covers_every_op(backend):
    assert not self_check.failures(backend)
    checked = {name for name, _ in self_check._calls("cpu", torch.float32, [])}
    assert checked == set(adamix_ext.__all__) - {"new_key"}


@pytest.mark.parametrize(
    ("broken", "advice"),
    [
        (lambda gammas: reference.fold_weights(gammas) * 1.001, "results differ"),
        (lambda gammas: reference.fold_weights(2 * gammas - gammas.detach()), "results differ"),
        (mock.Mock(side_effect=RuntimeError("adamix: CUDA error: old driver")), "old driver"),
    ],
    ids=["forward", "backward", "launch"],
)
def test_the_check_names_a_broken_op_and_fails(monkeypatch, broken, advice):
    monkeypatch.setattr(adamix_ext, "fold_weights", broken)
    result = CliRunner().invoke(cli.app, ["info", "--check"])
    assert result.exit_code == 1
    assert re.search(rf"check cpu: FAILED \(fold_weights\): .*{advice}", result.output)


@pytest.mark.parametrize(
    ("built", "driver", "gpu", "advice"),
    [
        ("7.5 8.0+PTX 9.0 10.0 12.0+PTX", (13, 0), (11, 0), ""),
        ("8.0", (13, 1), (8, 9), ""),
        ("9.0", (12, 8), (9, 0), "driver supports 12.8. Update the driver; or set CUDA_HOME"),
        ("8.0 12.0+PTX", (13, 0), (11, 0), "TORCH_CUDA_ARCH_LIST=11.0"),
        ("", (13, 0), (9, 0), "not built. Put nvcc on the PATH"),
    ],
)
def test_info_tells_why_a_gpu_cannot_run_the_kernels(monkeypatch, built, driver, gpu, advice):
    monkeypatch.setattr(_C, "cuda_architectures", built)
    monkeypatch.setattr(_C, "cuda_version", "13.0.88")
    monkeypatch.setattr(binaries, "_driver_version", lambda: driver)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: gpu)
    problems = binaries.cuda_problems()
    assert [advice in problem for problem in problems] == [True] * bool(advice)


def test_the_compile_cache_follows_the_source_in_every_thread():
    with ThreadPoolExecutor() as pool:
        tags = [torch.compiler.config.cache_key_tag]
        tags.append(pool.submit(lambda: torch.compiler.config.cache_key_tag).result())
    assert all(tag.endswith(routing._source_digest()) for tag in tags)
    with mock.patch.object(Path, "read_bytes", lambda path: path.name.encode()):
        assert routing._source_digest() not in tags[0]
