from collections.abc import Callable

import torch
from torch import Tensor

_WARM_UP_STEPS = 3


class GraphedStep:
    """Runs `step`, whose arguments keep their shapes, as a CUDA graph after a few eager calls.

    Those calls are real steps. They let cuDNN, torch.compile and the optimiser set themselves up.
    """

    def __init__(self, step: Callable[..., None]) -> None:
        self.step, self.calls = step, 0
        self.stream, self.graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        self.inputs: list[Tensor] = []

    def __call__(self, *batch: Tensor) -> None:
        self.calls += 1
        if self.calls <= _WARM_UP_STEPS:
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                self.step(*batch)
            torch.cuda.current_stream().wait_stream(self.stream)
            return
        if not self.inputs:
            self.inputs = [part.clone() for part in batch]
            # Thread-local, because a DataLoader's thread pins memory meanwhile.
            with torch.cuda.graph(
                self.graph, stream=self.stream, capture_error_mode="thread_local"
            ):
                self.step(*self.inputs)
        for captured, part in zip(self.inputs, batch, strict=True):
            captured.copy_(part)
        self.graph.replay()
