"""The modules' on-line keys, which differ between processes that share a seed."""

import os
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from adamix_ext.backends import has_kernels
from adamix_ext.keys import new_key, subkey, with_stand_in
from adamix_ext.private_torch import in_backward_pass
from adamix_ext.tracing import is_capturing


def online_key(device: torch.device, generator: torch.Generator | None = None) -> Tensor:
    # A spawned DataLoader worker has no process group, but it inherits the launcher's variables.
    joined = dist.is_available() and dist.is_initialized()
    process = dist.get_rank() if joined else int(os.environ.get("RANK", "0"))
    if generator is not None:
        if in_backward_pass():
            raise RuntimeError(
                "adamix: activation checkpointing doesn't restore a private generator, so the "
                "gradient would be that of another draw. Call this module outside the "
                "checkpoint, or give it no generator"
            )
        # Every DataLoader worker starts from a copy of the generator, anew in each epoch.
        if worker := torch.utils.data.get_worker_info():
            process += worker.seed << 20
    key = subkey(new_key(device, generator), process)
    if torch.compiler.is_compiling() or has_kernels(device):
        return key
    if generator is None and process == 0:
        return with_stand_in(key, None)
    # Any other stream needs a generator of its own. Only the host can seed one, and no graph does.
    if is_capturing(device) or (generator is not None and generator.device.type != "cpu"):
        return key
    seed = int(subkey(new_key("cpu", generator), process))
    return with_stand_in(key, torch.Generator(device).manual_seed(seed ^ seed >> 32))


class RandomModule(nn.Module):
    """A module with an optional generator of its own."""

    def __init__(self, generator: torch.Generator | None) -> None:
        super().__init__()
        self.generator = generator

    # A Generator pickles a temporary tensor, whose shared memory is gone before a spawned worker
    # can open it. An array travels by value.
    def __getstate__(self) -> dict[str, Any]:
        own = self.generator
        return super().__getstate__() | {"generator": own and (own.device, own.get_state().numpy())}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if state["generator"]:
            device, position = state["generator"]
            self.generator = torch.Generator(device).set_state(torch.from_numpy(position))
