"""The choice between the kernels and the reference, and the reference as a whole back end."""

import os
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pytest
import torch
from torch._subclasses import FakeTensorMode
from typer.testing import CliRunner

import adamix_ext as ax
from adamix_ext import _C, backends, binaries, cli

GPU = torch.device("cuda", 0)


@pytest.fixture(autouse=True)
def _undecided(monkeypatch):
    monkeypatch.setattr(backends, "_warned_of", set())
    with backends.use("auto"):
        yield


def pretend(monkeypatch, built, driver=(13, 0), gpu=(9, 0), nvcc="13.0.88"):
    facts = {"cuda_architectures": built, "cuda_version": nvcc, "no_cuda_reason": "nvcc failed"}
    for name, fact in facts.items():
        monkeypatch.setattr(_C, name, fact)
    monkeypatch.setattr(binaries, "driver_version", lambda: driver)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: gpu)


@pytest.mark.parametrize(
    ("machine", "advice"),
    [
        (("7.5 8.0+PTX 9.0 10.0 12.0+PTX", (13, 0), (11, 0)), None),
        (("8.0", (13, 1), (8, 9)), None),
        (("9.0", (12, 2), (9, 0), "12.6.85"), None),
        (("8.0+PTX", (12, 2), (9, 0), "12.6.85"), "TORCH_CUDA_ARCH_LIST=9.0"),
        (("9.0", (12, 8), (9, 0)), "driver supports 12.8. Update the driver; or set CUDA_HOME"),
        (("8.0 12.0+PTX", (13, 0), (11, 0)), "TORCH_CUDA_ARCH_LIST=11.0"),
        (("",), "not built, as nvcc failed. Set ADAMIX_CUDA=ON"),
    ],
)
def test_a_gpu_that_cannot_run_the_kernels_is_told_how_to_get_them(monkeypatch, machine, advice):
    pretend(monkeypatch, *machine)
    if advice is None:
        assert backends.has_kernels(GPU)
        return
    with pytest.warns(backends.SlowBackendWarning, match=advice):
        assert not backends.has_kernels(GPU)
    assert advice in backends.describe(GPU)
    with backends.use("kernels"), pytest.raises(RuntimeError, match=advice):
        backends.has_kernels(GPU)


def test_a_device_without_kernels_gets_the_reference_and_one_warning(monkeypatch):
    monkeypatch.setattr(_C, "cuda_architectures", "")
    with warnings.catch_warnings(record=True) as caught, FakeTensorMode():
        warnings.simplefilter("always")
        for _ in range(2):
            with backends.use("auto"), torch.profiler.profile() as profile:
                weights = ax.fold_weights(torch.empty(5, 0, device="cuda"))
    assert (weights.shape, weights.device) == ((5, 1), GPU)
    assert not [event for event in profile.events() if event.name.startswith("adamix::_")]
    assert [w.category for w in caught].count(backends.SlowBackendWarning) == 1


@pytest.mark.parametrize("kind", ["mps", "xpu"])
def test_other_accelerators_get_the_reference(kind):
    with pytest.warns(backends.SlowBackendWarning, match=f"{kind} runs the slower"):
        assert not backends.has_kernels(torch.device(kind))


def test_the_switch_holds_for_its_block_and_info_shows_it():
    def back_end():
        return CliRunner().invoke(cli.app, ["info"]).output.partition("back end on cpu: ")[2]

    with backends.use("reference"):
        assert back_end().startswith("the reference, by choice")
    assert back_end().startswith("the kernels")
    with pytest.raises(ValueError, match=r"must be one of .* got 'fast'"), backends.use("fast"):
        pass


@pytest.mark.slow
def test_the_package_trains_with_no_binary(tmp_path):
    script = """
import sys
sys.modules["adamix_ext._C"] = None
import numpy as np, torch
from adamix_ext import cli
from adamix_ext.compat.timm import FastCollateMixup
images = np.zeros((4, 8, 8, 3), np.uint8).transpose(0, 3, 1, 2)
assert FastCollateMixup(num_classes=2)([(image, 1) for image in images])[0].shape == images.shape
assert not hasattr(torch.ops.adamix, "_mix")
for words in "info --check", f"train --method adamixup+ --epochs 2 --out {sys.argv[1]}":
    assert not cli.app(words.split(), standalone_mode=False)
"""
    run = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert "back end on cpu: the reference, since no kernels were built" in run.stdout
    assert run.stderr.count("SlowBackendWarning") == 1
    assert (tmp_path / "classifier.safetensors").exists()


def cache_tag():
    with ThreadPoolExecutor() as pool:
        elsewhere = pool.submit(lambda: torch.compiler.config.cache_key_tag).result()
    assert elsewhere == torch.compiler.config.cache_key_tag
    return elsewhere


def test_the_compile_cache_follows_the_source_and_the_back_end_in_every_thread(monkeypatch):
    before = cache_tag()
    with backends.use("reference"):
        assert cache_tag() != before
    with backends.use("kernels"):
        assert cache_tag() == before
    assert backends._source_digest() in before
    with mock.patch.object(Path, "read_bytes", lambda path: path.name.encode()):
        assert backends._source_digest() not in before
    pretend(monkeypatch, "9.0", driver=(12, 8))
    with pytest.warns(backends.SlowBackendWarning):
        backends.has_kernels(GPU)
    assert cache_tag() != before


def test_hosts_share_that_cache_and_a_users_tag_stays():
    script = """
import threading, torch, adamix_ext
threading.Thread(target=lambda: print(torch.compiler.config.cache_key_tag)).start()
"""
    other_host = os.environ | {"TORCH_COMPILE_CACHE_KEY_TAG": "mine", "ADAMIX_CPU": "baseline"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=other_host, text=True)
    assert printed == f"mine{cache_tag()}\n"


def test_a_cpu_generator_serves_any_device():
    key = ax.new_key("meta", torch.Generator().manual_seed(0))
    assert (key.device.type, key.shape, key.dtype) == ("meta", (1,), torch.int64)
