"""Inductor's Triton code for the modules compiles for a GPU, which takes none."""

import re
import runpy
from unittest import mock

import pytest
import torch

from adamix_ext import backends
from adamix_ext.nn import BatchAugment, MixUp, NoisyCopies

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
    # Each torch wraps a kernel in its own way, but all give its header, its types and its body.
    kernel = r"(import triton\n.*?)@triton_heuristics(.*?)\n(@triton.jit\ndef (\w+).*?\n)(?=\S)"
    return re.findall(kernel, str(generated.value), re.DOTALL), hopper


@pytest.mark.parametrize(
    ("backend", "module"),
    [
        ("kernels", NoisyCopies(2, 0.1, online=False)),
        ("kernels", BatchAugment((0.4, 0.5, 0.6), 0.2, mixer=MixUp(), erase=0.5)),
        ("reference", NoisyCopies(2, 0.1)),
        pytest.param("reference", MixUp(cutmix_alpha=1.0), marks=pytest.mark.large),
    ],
    ids=["off-line noise", "the whole batch", "the reference's noise", "the reference's plan"],
)
def test_it_compiles(tmp_path, backend, module):
    with backends.use(backend):
        kernels, hopper = triton_sources(module, torch.randn(8, 3, 8, 8))
    assert kernels
    for header, tuning, body, name in kernels:
        types = dict(re.findall(r"'(\w+)': '(\S+)'", re.search(r"'signature': \{.*?\}", tuning)[0]))
        # The decorator that tunes a launch, and the choice of a driver, would ask for a GPU.
        header = re.findall(
            r"^(?:import triton|from \S+runtime\S* import).*\n", header, re.MULTILINE
        )
        (tmp_path / f"{name}.py").write_text("".join(header) + body)
        kernel = runpy.run_path(str(tmp_path / f"{name}.py"))[name]
        types = {argument: types.get(argument, "constexpr") for argument in kernel.arg_names}
        sizes = {
            argument: 1 if "numel" in argument else 8
            for argument in types
            if types[argument] == "constexpr"
        }
        compiled = triton.compile(triton.compiler.ASTSource(kernel, types, sizes), hopper.target)
        assert "cubin" in compiled.asm
