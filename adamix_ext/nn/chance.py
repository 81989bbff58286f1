"""A `prob` that can change between the steps of a compiled model or a CUDA graph."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor

from adamix_ext.nn.randomness import RandomModule


class ScheduledModule(RandomModule):
    """The kernels read `prob` from a tensor on their device, which setting it fills.

    Those tensors aren't buffers, which DDP would send at each step and `half()` would round.
    """

    def __init__(self, prob: float, generator: torch.Generator | None) -> None:
        super().__init__(generator)
        self._prob_tensors: dict[str, Tensor] = {}
        self.prob = prob
        self._prob_on(torch.device("cpu"))

    @property
    def prob(self) -> float:
        """The chance that a draw mixes."""
        return self._prob

    @prob.setter
    def prob(self, value: float) -> None:
        if not 0 <= value <= 1:
            raise ValueError(f"adamix: prob must lie in [0, 1], got {value}")
        self._prob = float(value)
        for tensor in self._prob_tensors.values():
            tensor.fill_(self._prob)

    def _prob_on(self, device: torch.device) -> Tensor:
        if (tensor := self._prob_tensors.get(str(device))) is not None:
            return tensor
        if torch.compiler.is_compiling():
            return self._prob_tensors["cpu"].to(device, non_blocking=True)
        if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
            raise RuntimeError(
                "adamix: a CUDA graph would freeze prob. Before the capture, call this module "
                "once, or move it to the GPU"
            )
        with torch.inference_mode(False):
            tensor = torch.full((), self._prob, dtype=torch.float32, device=device)
        self._prob_tensors[str(device)] = tensor
        return tensor

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self._prob_on(fn(torch.empty(0)).device)
        return super()._apply(fn, recurse)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_prob_tensors": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        state.setdefault("_prob", state.pop("prob", 1.0))  # as release 0.1 stored it
        super().__setstate__(state | {"_prob_tensors": {}})
        self._prob_on(torch.device("cpu"))
