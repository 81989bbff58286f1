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
_PACED_ELSEWHERE = (
    "adamix: this module mixes on the CPU, but its prob follows logits on a GPU, which it would "
    "have to wait for. Mix on the GPU, or give the schedule logits.cpu(), at the cost of that wait"
)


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
        self._prob_device: torch.device | None = None  # where a schedule last wrote it
        self._share_state()
        self._set_prob(prob)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self._own_state()[0] = mode
        return self

    def _is_training(self) -> bool:
        if is_dynamo_compiling() or get_worker_info() is None or self._owner == os.getpid():
            return self.training
        if self._state[2]:
            raise RuntimeError(_PACED_ELSEWHERE)
        return bool(self._state[0])

    def follow_prob(self, value: Tensor) -> None:
        """Sets `prob` from a tensor with no wait, for batches on that tensor's device."""
        if self._prob_device != value.device:
            self._own_state()[2], self._prob_device = not value.is_cpu, value.device
        self.prob_on(value.device).copy_(value)
        for tensor in self._prob_tensors.values() if value.is_cpu else ():
            tensor.fill_(value.item())

    def _get_prob(self) -> float:
        if self._prob_device is not None and self._owner == os.getpid():
            return self.prob_on(self._prob_device).item()
        is_own = is_dynamo_compiling() or self._owner == os.getpid()
        return self._prob if is_own else float(self._state[1])

    def _set_prob(self, value: float) -> None:
        if not 0 <= value <= 1:
            raise ValueError(f"adamix: prob must lie in [0, 1], got {value}")
        state = self._own_state()
        if self._prob_device is not None:
            state[2], self._prob_device = False, None
        self._prob = float(value)
        for tensor in self._cpu_prob, *self._prob_tensors.values():
            tensor.fill_(self._prob)

    def prob_on(self, device: torch.device) -> Tensor:
        if device == _CPU:
            if self._prob_device is not None and self._prob_device != _CPU:
                raise RuntimeError(_PACED_ELSEWHERE)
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
            prob = self._prob if self._prob_device is None else float(self._cpu_prob)
            tensor = torch.full((), prob, dtype=torch.float32, device=device)
        self._prob_tensors[str(device)] = tensor
        return tensor

    def _share_state(self) -> None:
        with torch.inference_mode(False):
            state = torch.tensor([self.training, self._prob, 0], dtype=torch.float32, device=_CPU)
            is_fake = type(state) is not Tensor
            self._state, self._owner = state if is_fake else state.share_memory_(), os.getpid()
            self._cpu_prob = state[1]

    def _own_state(self) -> Tensor:
        """For writing. A copy in another process stops following, and leaves the original alone."""
        if not is_dynamo_compiling() and self._owner != os.getpid():
            self._share_state()
        return self._state

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        if (device := fn(torch.empty(0)).device) != _CPU:
            self.prob_on(device)
        return super()._apply(fn, recurse)

    # A Generator pickles a temporary tensor, whose shared memory is gone before a spawned worker
    # can open it. An array travels by value.
    def __getstate__(self) -> dict[str, Any]:
        own = self.generator
        generator = own and (own.device, own.get_state().numpy())
        left_out: dict[str, Any] = {"_prob_tensors": {}, "_cpu_prob": None, "_prob_device": None}
        return (
            super().__getstate__() | left_out | {"generator": generator, "_prob": self._get_prob()}
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if state["generator"]:
            device, position = state["generator"]
            self.generator = torch.Generator(device).set_state(torch.from_numpy(position))
        if self._state.is_cpu and self._state.is_shared() and self._owner != os.getpid():
            self._cpu_prob = self._state[1]
        else:
            self._share_state()
