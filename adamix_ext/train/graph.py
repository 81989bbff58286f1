import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

_WARM_UP_STEPS = 3


class GraphedStep:
    """Runs `step`, whose arguments keep their shapes, as a CUDA graph after a few eager calls.

    Those calls are real steps. They let cuDNN, torch.compile and the optimiser set themselves up.
    A step that no graph can hold stays eager, and `say` is told why.
    """

    def __init__(self, step: Callable[..., None], say: Callable[[str], None]) -> None:
        self.step, self.say, self.calls = step, say, 0
        self.stream = torch.cuda.Stream()
        self.graph: torch.cuda.CUDAGraph | None = torch.cuda.CUDAGraph()
        self.inputs: list[Tensor] = []

    def __call__(self, *batch: Tensor) -> None:
        self.calls += 1
        if self.calls <= _WARM_UP_STEPS:
            return self._warm_up(batch)
        if self.graph is not None and not self.inputs:
            self._capture(self.graph, batch)
        if self.graph is None:
            return self.step(*batch)
        for captured, part in zip(self.inputs, batch, strict=True):
            captured.copy_(part)
        self.graph.replay()

    def _warm_up(self, batch: tuple[Tensor, ...]) -> None:
        # A wait for the GPU would break a capture beyond repair, so it must be found beforehand.
        with _noting_waits(enabled=self.calls == _WARM_UP_STEPS) as waits:
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                self.step(*batch)
            torch.cuda.current_stream().wait_stream(self.stream)
        if waits:
            self._stay_eager(f"{waits[0]} copies from the host, or waits for the GPU")

    def _capture(self, graph: torch.cuda.CUDAGraph, batch: tuple[Tensor, ...]) -> None:
        """A capture runs nothing, so a failed one leaves the weights as they were."""
        self.inputs = [part.clone() for part in batch]
        try:
            # Thread-local, because a DataLoader's thread pins memory meanwhile.
            with torch.cuda.graph(graph, stream=self.stream, capture_error_mode="thread_local"):
                self.step(*self.inputs)
        except RuntimeError as error:
            self._stay_eager(str(error).partition("\n")[0])

    def _stay_eager(self, cause: str) -> None:
        self.graph, self.inputs = None, []
        self.say(f"note: the run goes on with no CUDA graph, as its step can't be one: {cause}")


@contextmanager
def _noting_waits(enabled: bool) -> Iterator[list[str]]:
    """Afterwards, the list has the source lines that made the host wait for the GPU."""
    places: list[str] = []
    if not enabled:
        yield places
        return
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", "called a synchronizing CUDA operation")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield places
        finally:
            torch.cuda.set_sync_debug_mode(before)
    places += [f"{w.filename}:{w.lineno}" for w in caught if "a synchronizing" in str(w.message)]
