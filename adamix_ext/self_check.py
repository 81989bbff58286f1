"""`adamix info --check`: every op, forward and backward, on each device, against the reference."""

from collections import defaultdict
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

import adamix_ext
from adamix_ext import backends, binaries, reference

_TOLERANCES = {torch.float32: 1e-4, torch.float64: 1e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}

Call = Callable[[Any], Any]  # of adamix_ext, or of the reference


def _calls(device: str, dtype: torch.dtype, leaves: list[Tensor]) -> list[tuple[str, Call]]:
    """The same numbers for any device. Those that take a gradient are added to `leaves`."""
    generator = torch.Generator().manual_seed(0)

    def leaf(*shape: int, dtype: torch.dtype = dtype) -> Tensor:
        leaves.append(torch.rand(shape, generator=generator).to(device, dtype).requires_grad_())
        return leaves[-1]

    def integers(end: int, *shape: int) -> Tensor:
        return torch.randint(end, shape, generator=generator).to(device)

    key, images = integers(2**62, 1), integers(256, 9, 8, 8, 3).byte()
    # Rows that are aligned and rows that aren't; and a plan long enough to be summed in parts.
    x, odd, std = leaf(9, 3, 8, 32), leaf(9, 37), leaf(3, 1, 1, dtype=torch.float32)
    pair, many = (
        (integers(9, *shape), leaf(*shape, dtype=torch.float32)) for shape in ((9, 2), (1500, 3))
    )
    boxes = integers(9, 9, 2, 2).sort(1).values.flatten(1)
    labels, masks, soft = integers(37, 9), integers(3, 9, 8, 32), leaf(9, 37).detach()
    cut, three, mean = (pair[0], pair[1].detach(), boxes), leaf(9, 3), std.detach().flatten()
    patches, windows = leaf(9, 2, 1, 2, 8), integers(9, 9, 2, 2, 2, 2).sort(3).values.flatten(2)
    return [
        ("mix", lambda ops: ops.mix(x, *pair)),
        ("mix", lambda ops: ops.mix(odd, *many)),
        ("mix", lambda ops: ops.mix(own := x.detach().clone(), *cut[:2], out=own)),
        ("mix", lambda ops: ops.mix(x, pair[0], patches)),
        ("cutmix", lambda ops: ops.cutmix(x, *cut)),
        ("cutmix", lambda ops: ops.cutmix(images, *cut)),
        ("paste", lambda ops: ops.paste(x.detach(), pair[0], windows, (9, 30))),
        ("paste", lambda ops: ops.paste(masks, pair[0], windows, (9, 30), -100, True)),
        ("soft_labels", lambda ops: ops.soft_labels(labels, *pair, 37, 0.1)),
        ("mix_cross_entropy", lambda ops: ops.mix_cross_entropy(odd, labels, *pair, 0.1)),
        ("mix_cross_entropy", lambda ops: ops.mix_cross_entropy(x, masks, *pair, boxes=boxes)),
        (
            "mix_binary_cross_entropy",
            lambda ops: ops.mix_binary_cross_entropy(odd, labels, *cut[:2], 0.1),
        ),
        (
            "mix_binary_cross_entropy",
            lambda ops: ops.mix_binary_cross_entropy(
                x, masks, *cut[:2], pos_weight=mean, boxes=boxes
            ),
        ),
        ("soft_cross_entropy", lambda ops: ops.soft_cross_entropy(odd, soft)),
        ("noisy_copies", lambda ops: ops.noisy_copies(x, 3, std, key)),
        ("noisy_copies", lambda ops: ops.noisy_copies(odd, 100, 0.5, key)),
        ("sample_gamma", lambda ops: ops.sample_gamma(three, key)),
        ("fold_weights", lambda ops: ops.fold_weights(three)),
        ("sample_plan", lambda ops: ops.sample_plan(33, 3, 0.4, key, prob=0.9)),
        ("sample_cutmix_plan", lambda ops: ops.sample_cutmix_plan(33, 8, 32, 1.0, key)),
        (
            "load_batch",
            lambda ops: ops.load_batch(images, pair[0][:, 0], mean, mean + 9, key, 2, True),
        ),
        (
            "load_batch",
            lambda ops: ops.load_batch(
                x.detach().permute(0, 2, 3, 1),
                None,
                mean,
                mean + 1,
                key,
                1,
                True,
                index=cut[0],
                weights=cut[1],
                boxes=boxes,
                erase=0.5,
                noise_std=0.1,
            ),
        ),
    ]


def _results(call: Call, ops: ModuleType, leaves: list[Tensor]) -> list[Tensor]:
    """The call's results, and then its gradients."""
    outputs = call(ops)
    results = list(outputs) if isinstance(outputs, tuple) else [outputs]
    if differentiable := [y for y in results if y.requires_grad]:
        grads = [
            torch.arange(y.numel(), device=y.device).view(y.shape) % 7 + 1 for y in differentiable
        ]
        grads = [(grad / 8).to(y.dtype) for grad, y in zip(grads, differentiable, strict=True)]
        results += torch.autograd.grad(differentiable, leaves, grads, materialize_grads=True)
    return [result.detach().cpu().double() for result in results]


def failures(device: str) -> dict[str, set[str]]:
    """The ops that fail on `device`, by what is wrong."""
    found = defaultdict(set)
    for dtype, tolerance in _TOLERANCES.items():
        if dtype == torch.float64 and torch.device(device).type not in ("cpu", "cuda"):
            continue
        leaves: list[Tensor] = []
        exact_leaves: list[Tensor] = []
        calls = _calls(device, dtype, leaves)
        exact_calls = _calls("cpu", dtype, exact_leaves)
        # The reference sums in the dtype of its inputs, so it gets these in float64.
        for exact in exact_leaves:
            exact.data = exact.data.double()
        for (name, call), (_, exact_call) in zip(calls, exact_calls, strict=True):
            expected = _results(exact_call, reference, exact_leaves)
            try:
                results = _results(call, adamix_ext, leaves)
            except RuntimeError as error:
                found[str(error).removeprefix("adamix ").partition("\n")[0]].add(name)
                continue
            for got, wanted in zip(results, expected, strict=True):
                if not (got - wanted).norm() <= tolerance * wanted.norm():
                    found[f"results differ from the reference. {_remedy(device)}"].add(name)
    return found


def _remedy(device: str) -> str:
    if not backends.has_kernels(torch.device(device)):
        return "PyTorch's own ops disagree there with the CPU's; try another release of torch"
    if device != "cpu":
        architecture = "{}.{}".format(*torch.cuda.get_device_capability(device))
        return f"Set TORCH_CUDA_ARCH_LIST={architecture}, and {binaries.REINSTALL}"
    if binaries.INSTRUCTION_SET != "baseline":
        return "Set ADAMIX_CPU=baseline, to use the kernels for older processors"
    return f"Set CXX to another compiler, and {binaries.REINSTALL}"


def run() -> bool:
    """Prints a line for each device and each fault. Returns whether all is well."""
    passed = True
    for device in map(str, backends.devices()):
        try:
            found = failures(device)
        except RuntimeError as error:
            found = {f"PyTorch itself fails there: {error}".partition("\n")[0]: {"all"}}
        for fault, names in found.items():
            print(f"check {device}: FAILED ({', '.join(sorted(names))}): {fault}")
        if not found:
            print(f"check {device}: every op agrees with the reference, forward and backward")
        passed = passed and not found
    return passed
