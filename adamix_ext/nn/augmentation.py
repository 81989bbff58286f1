"""What every augmentation keeps: its generator, and a state that DataLoader workers follow."""

import os
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling
from torch.utils.data import get_worker_info

from adamix_ext.tracing import is_capturing

_CPU = torch.device("cpu")


class Augmentation(nn.Module):
    """`training` and the chance of augmenting lie in shared memory, for the workers' copies.

    The kernels read the chance from a tensor on their device, so that it can change under
    torch.compile and in a CUDA graph. Those tensors aren't buffers, which DDP would send at each
    step and `half()` would round.
    """

    def __init__(self, generator: torch.Generator | None, prob: float = 1.0) -> None:
        super().__init__()
        self.generator, self._prob = generator, 1.0
        self._prob_tensors: dict[str, Tensor] = {}
        self._share_state()
        self._set_prob(prob)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self._own_state()[0] = mode
        return self

    def _is_training(self) -> bool:
        if is_dynamo_compiling() or get_worker_info() is None or self._owner == os.getpid():
            return self.training
        return bool(self._state[0])

    def _get_prob(self) -> float:
        is_own = is_dynamo_compiling() or self._owner == os.getpid()
        return self._prob if is_own else float(self._state[1])

    def _set_prob(self, value: float) -> None:
        if not 0 <= value <= 1:
            raise ValueError(f"adamix: prob must lie in [0, 1], got {value}")
        self._own_state()
        self._prob = float(value)
        for tensor in self._cpu_prob, *self._prob_tensors.values():
            tensor.fill_(self._prob)

    def _prob_on(self, device: torch.device) -> Tensor:
        if device == _CPU:
            return self._cpu_prob
        if (tensor := self._prob_tensors.get(str(device))) is not None:
            return tensor
        if torch.compiler.is_compiling():
            return self._cpu_prob.to(device, non_blocking=True)
        if is_capturing(device):
            raise RuntimeError(
                "adamix: a CUDA graph would freeze prob. Before the capture, call this module "
                "once, or move it to the GPU"
            )
        with torch.inference_mode(False):
            tensor = torch.full((), self._prob, dtype=torch.float32, device=device)
        self._prob_tensors[str(device)] = tensor
        return tensor

    def _share_state(self) -> None:
        with torch.inference_mode(False):
            state = torch.tensor([self.training, self._prob], dtype=torch.float32, device=_CPU)
            is_fake = type(state) is not Tensor
            self._state, self._owner = state if is_fake else state.share_memory_(), os.getpid()
            self._cpu_prob = state[1]

    def _own_state(self) -> Tensor:
        """For writing. A copy in another process stops following, and leaves the original alone."""
        if not is_dynamo_compiling() and self._owner != os.getpid():
            self._share_state()
        return self._state

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self._prob_on(fn(torch.empty(0)).device)
        return super()._apply(fn, recurse)

    # A Generator pickles a temporary tensor, whose shared memory is gone before a spawned worker
    # can open it. An array travels by value.
    def __getstate__(self) -> dict[str, Any]:
        own = self.generator
        generator = own and (own.device, own.get_state().numpy())
        left_out: dict[str, Any] = {"_prob_tensors": {}, "_cpu_prob": None}
        return super().__getstate__() | left_out | {"generator": generator}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if state["generator"]:
            device, position = state["generator"]
            self.generator = torch.Generator(device).set_state(torch.from_numpy(position))
        if self._state.is_cpu and self._state.is_shared() and self._owner != os.getpid():
            self._cpu_prob = self._state[1]
        else:
            self._share_state()
