"""The choice of nvcc, and the build requirements that follow from it."""

import contextlib
import os
import sys
from unittest import mock

import build_hooks
import pytest
import toolchain

NVCC = """#!/bin/sh
[ "$1" = --list-gpu-arch ] && printf 'compute_%s\\n' {known} && exit
echo '{said}' >&2
exit {status}
"""


def fake_nvcc(folder, known="75 80 90", said="", status=0):
    nvcc = folder / "bin" / "nvcc"
    nvcc.parent.mkdir(parents=True)
    nvcc.write_text(NVCC.format(known=known, said=said, status=status))
    nvcc.chmod(0o755)
    return str(nvcc)


@pytest.fixture(autouse=True)
def torch_folder(tmp_path, monkeypatch):
    """On a machine with a C++ compiler, a CUDA build of torch, and no nvcc."""
    names = "CUDACXX CUDA_HOME CUDA_PATH TORCH_CUDA_ARCH_LIST ADAMIX_CUDA ADAMIX_COMPILE"
    for name in names.split():
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("CXX", sys.executable)
    monkeypatch.setenv("PATH", str(tmp_path / "system" / "bin"))
    monkeypatch.setattr(sys, "path", [str(tmp_path / "site")])
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "libtorch_cuda.so").touch()
    return tmp_path


def test_a_usable_nvcc_of_the_system_needs_no_wheels(tmp_path, torch_folder):
    nvcc = fake_nvcc(tmp_path / "system")
    fake_nvcc(tmp_path / "site/nvidia/cu13")
    assert build_hooks.NVCC_WHEELS not in build_hooks.to_compile()
    assert toolchain.choose_nvcc(torch_folder) == (nvcc, "7.5 8.0+PTX 9.0+PTX", "")


@pytest.mark.parametrize(
    ("system", "fault"),
    [
        (None, "no nvcc was found"),
        ({"said": "nvcc fatal : Value c++20 is not defined", "status": 1}, "c++20 is not defined"),
        ({"known": "75 80"}, "lacks 12.0 of TORCH_CUDA_ARCH_LIST"),
    ],
)
def test_else_the_wheels_serve_or_the_cause_is_kept(
    tmp_path, monkeypatch, torch_folder, system, fault
):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "8.0;12.0+PTX")
    if system:
        fake_nvcc(tmp_path / "system", **{"known": "80 120"} | system)
    assert build_hooks.NVCC_WHEELS in build_hooks.to_compile()
    assert fault in toolchain.choose_nvcc(torch_folder)[2]
    monkeypatch.setenv("ADAMIX_CUDA", "on")
    with pytest.raises(SystemExit, match="ADAMIX_CUDA is ON, but"):
        toolchain.choose_nvcc(torch_folder)
    nvcc = fake_nvcc(tmp_path / "site/nvidia/cu13", "80 120")
    assert toolchain.choose_nvcc(torch_folder) == (nvcc, "8.0 12.0+PTX", "")


def test_what_is_switched_off_is_not_fetched(monkeypatch):
    monkeypatch.setenv("ADAMIX_CUDA", "OFF")
    assert build_hooks.to_compile() == ["torch>=2.11"]
    monkeypatch.delenv("CXX")
    with pytest.raises(SystemExit, match="set ADAMIX_COMPILE=OFF"):
        build_hooks.to_compile()
    monkeypatch.setenv("ADAMIX_COMPILE", "off")
    assert build_hooks.to_compile() == []


def test_an_unknown_setting_is_refused(monkeypatch):
    monkeypatch.setenv("ADAMIX_CUDA", "nope")
    with pytest.raises(SystemExit, match=r"ADAMIX_CUDA must be one of .* got 'nope'"):
        build_hooks.to_compile()


@pytest.mark.parametrize("hook", ["build_wheel", "build_editable"])
@pytest.mark.parametrize("choice", ["AUTO", "ON"])
def test_a_failed_cuda_build_leaves_the_cpu_kernels_unless_it_was_asked_for(
    tmp_path, torch_folder, choice, hook
):
    def build(_folder):
        nvcc, _, fault = toolchain.choose_nvcc(torch_folder)
        return sys.exit(1) if nvcc else fault

    fake_nvcc(tmp_path / "system")
    with (
        mock.patch.dict(os.environ, ADAMIX_CUDA=choice),
        mock.patch.object(build_hooks.scikit_build, hook, build),
        pytest.raises(SystemExit) if choice == "ON" else contextlib.nullcontext(),
    ):
        assert getattr(build_hooks, hook)(tmp_path) == "their build failed"
