"""What a GPU would refuse or freeze, on a machine that has none."""

import contextlib
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from adamix_ext.train.world import World


def tensors_in(*values):
    return [leaf for leaf in tree_leaves(values) if torch.is_tensor(leaf)]


class HostTraffic(RuntimeError):
    pass


class DeviceOnly(TorchDispatchMode):
    """Meta tensors stand for a GPU's. Refuses any op that takes or gives one of the host's."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(op.tags):
            # Indexing has that tag, but waits only for a mask.
            masks = [x for x in tensors_in(args[1:]) if x.dtype == torch.bool]
            if masks or op is not torch.ops.aten.index.Tensor:
                raise HostTraffic(f"{op} reads a value on the host")
        if not all(x.is_meta for x in tensors_in(args, kwargs)):
            raise HostTraffic(f"{op} takes a tensor from the host")
        result = op(*args, **(kwargs or {}))
        if not all(x.is_meta for x in tensors_in(result)):
            raise HostTraffic(f"{op} makes a tensor on the host")
        return result


class NoLiterals(TorchFunctionMode):
    """A tensor made from Python's numbers is a copy from the host that no dispatch mode sees."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        makers = torch.tensor, torch.as_tensor, torch.Tensor.new_tensor
        if function in makers and not torch.is_tensor(args[function is makers[-1]]):
            raise HostTraffic(f"{function.__name__} copies from the host")
        return function(*args, **(kwargs or {}))


class RecordedGraph(TorchDispatchMode):
    """Like a CUDA graph, it replays ops on the same memory, with the numbers that Python gave."""

    replays = sync_debug_mode = 0

    def __init__(self):
        super().__init__()
        self.calls, self.ahead = [], True

    def __enter__(self):
        self.random_state = torch.get_rng_state()
        return super().__enter__()

    def __exit__(self, error, *details):
        super().__exit__(error, *details)
        if error:  # a real capture has drawn nothing
            torch.set_rng_state(self.random_state)

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **(kwargs or {}))
        if not (op.is_view or torch.Tag.inplace_view in op.tags or op.namespace == "profiler"):
            self.calls.append((op, args, kwargs or {}, tensors_in(result)))
        return result

    @torch.no_grad()
    def replay(self):
        RecordedGraph.replays += 1
        if self.ahead:  # a real capture runs nothing, so this recording was the first replay
            self.ahead = False
            return
        for op, args, kwargs, recorded in self.calls:
            for old, new in zip(recorded, tensors_in(op(*args, **kwargs)), strict=True):
                old.data.copy_(new)


@contextlib.contextmanager
def recorded_graphs():
    """The trainer then captures its step on the CPU, through its own graph code."""
    stand_ins = {
        "CUDAGraph": RecordedGraph,
        "graph": lambda graph, **_: graph,
        "Stream": mock.Mock,
        "current_stream": mock.Mock,
        "stream": contextlib.nullcontext,
        "get_sync_debug_mode": lambda: RecordedGraph.sync_debug_mode,
        "set_sync_debug_mode": lambda mode: setattr(RecordedGraph, "sync_debug_mode", mode),
    }
    RecordedGraph.replays = 0
    with (
        mock.patch.multiple(torch.cuda, **stand_ins),
        mock.patch.object(World, "can_capture", return_value=True),
    ):
        yield RecordedGraph
