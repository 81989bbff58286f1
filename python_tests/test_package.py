import ast
import graphlib
import importlib.metadata
import os
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
from typer.testing import CliRunner

import adamix_ext
from adamix_ext import _C, binaries, cli, private_torch, reference, self_check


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
    assert "back end on cpu: the kernels" in text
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
        (
            mock.Mock(side_effect=RuntimeError("adamix failed with a CUDA error: old driver")),
            "old driver",
        ),
    ],
    ids=["forward", "backward", "launch"],
)
def test_the_check_names_a_broken_op_and_fails(monkeypatch, broken, advice):
    monkeypatch.setattr(adamix_ext, "fold_weights", broken)
    result = CliRunner().invoke(cli.app, ["info", "--check"])
    assert result.exit_code == 1
    assert re.search(rf"check cpu: FAILED \(fold_weights\): .*{advice}", result.output)


def test_a_torch_that_lacks_private_names_fails_only_their_features():
    script = """
import torch
del torch._C._current_graph_task_id, torch._foreach_add_, torch._standard_gamma
from adamix_ext.nn import MixUp
print(MixUp(3)(torch.rand(4, 2), torch.arange(4) % 3)[1].shape)
MixUp(generator=torch.Generator())(torch.rand(4, 2))
"""
    run = python("-c", script)
    assert run.stdout == "torch.Size([4, 3])\n"
    assert re.search("ImportError: adamix: .*_current_graph_task_id.* 2.11 to", run.stderr)


def test_the_trainer_on_windows_says_so_in_one_sentence():
    script = """
import sys
from adamix_ext import cli
sys.modules["fcntl"], sys.argv = None, ["adamix", "train"]
cli.main()
"""
    (line,) = python("-c", script).stderr.splitlines()
    assert "doesn't run on Windows" in line


def test_no_import_goes_in_a_circle():
    package = Path(adamix_ext.__file__).parent
    files = {
        ".".join(file.relative_to(package.parent).with_suffix("").parts).removesuffix(
            ".__init__"
        ): file
        for file in package.rglob("*.py")
    }

    def imports(file):
        """Also those inside functions, or for type checkers."""
        for node in ast.walk(ast.parse(file.read_text())):
            for name in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
                module = getattr(node, "module", None)
                yield next(
                    n
                    for n in (f"{module}.{name.name}", module, name.name, "")
                    if n in files or n == ""
                )

    graph = {name: set(imports(file)) - {"", name} for name, file in files.items()}
    assert "adamix_ext.nn.plan" in graph["adamix_ext.nn.mixer"]
    graphlib.TopologicalSorter(graph).prepare()


def test_private_torch_api_is_in_one_file():
    files = set(Path(adamix_ext.__file__).parent.rglob("*.py")) - {Path(private_torch.__file__)}
    private = re.compile(r"\btorch(?:\.\w+)*(?:\.| import )_[a-zA-Z]\w*")
    assert [name for file in files for name in private.findall(file.read_text())] == []
