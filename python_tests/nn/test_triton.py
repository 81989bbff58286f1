"""Inductor's Triton code for the modules compiles for a GPU, which takes none."""

import re
import runpy
from unittest import mock

import pytest
import torch

from adamix_ext.nn import NoisyCopies

triton = pytest.importorskip("triton")


class Generated(BaseException):
    pass


def triton_sources(module, *inputs):
    from torch._inductor.graph import GraphLowering
    from triton.backends.compiler import GPUTarget

    def stop_at_the_source(graph):
        raise Generated(graph.codegen()[0].value)

    hopper = triton.compiler.make_backend(GPUTarget("cuda", 90, 32))
    torch.compiler.reset()
    with (
        torch._inductor.config.patch(cpu_backend="triton", force_disable_caches=True),
        mock.patch.object(GraphLowering, "compile_to_module", stop_at_the_source),
        mock.patch("torch._inductor.scheduler.has_triton", return_value=True),
        mock.patch.multiple(
            "torch.utils._triton",
            triton_backend=lambda: hopper,
            triton_hash_with_backend=lambda: "",
        ),
        pytest.raises(Generated) as generated,
    ):
        torch.compile(module, fullgraph=True, dynamic=False)(*inputs)
    return re.findall(r"\.triton\('(\w+)', '''(.*?)'''", str(generated.value), re.DOTALL), hopper


def test_off_line_noise_without_row_ids(tmp_path):
    kernels, hopper = triton_sources(NoisyCopies(2, 0.1, online=False), torch.randn(8, 3, 8, 8))
    assert kernels
    for name, source in kernels:
        types = dict(re.findall(r"'(\w+)': '(\S+)'", re.search(r"'signature': \{.*?\}", source)[0]))
        # The decorator that tunes a launch, and the choice of a driver, would ask for a GPU.
        tuning = r"@triton_heuristics.*?\n(?=@triton.jit)|triton_helpers.set_driver\S+"
        (tmp_path / f"{name}.py").write_text(re.sub(tuning, "", source, flags=re.DOTALL))
        kernel = runpy.run_path(str(tmp_path / f"{name}.py"))[name]
        types = {argument: types.get(argument, "constexpr") for argument in kernel.arg_names}
        sizes = {
            argument: 1 if "numel" in argument else 8
            for argument in types
            if types[argument] == "constexpr"
        }
        compiled = triton.compile(triton.compiler.ASTSource(kernel, types, sizes), hopper.target)
        assert "cubin" in compiled.asm
