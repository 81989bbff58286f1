"""The modules' on-line keys, which differ between processes that share a seed."""

import functools
import os
from collections.abc import Sequence

import torch
import torch.distributed as dist
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from adamix_ext.backends import has_kernels
from adamix_ext.keys import new_key, subkey, with_stand_in
from adamix_ext.ops.noisy_copies import noisy_copies
from adamix_ext.private_torch import in_backward_pass
from adamix_ext.tracing import is_capturing

_HAS_DISTRIBUTED = dist.is_available()


def online_key(device: torch.device, generator: torch.Generator | None = None) -> Tensor:
    is_compiling = is_dynamo_compiling()
    if _HAS_DISTRIBUTED and dist.is_initialized():
        process = dist.get_rank()
    else:
        process = _launched_rank() if is_compiling else _cached_rank()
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
    key = new_key(device, generator)
    if process:
        key = subkey(key, process)
    if is_compiling or has_kernels(device):
        return key
    if generator is None and process == 0:
        return with_stand_in(key, None)
    # Any other stream needs a generator of its own. Only the host can seed one, and no graph does.
    if is_capturing(device) or (generator is not None and generator.device.type != "cpu"):
        return key
    seed = int(subkey(new_key("cpu", generator), process))
    return with_stand_in(key, torch.Generator(device).manual_seed(seed ^ seed >> 32))


def _launched_rank() -> int:
    """A spawned DataLoader worker has no process group, but inherits the launcher's variables."""
    return int(os.environ.get("RANK", "0"))


_cached_rank = functools.cache(_launched_rank)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_cached_rank.cache_clear)


def normals(shape: Sequence[int], key: Tensor) -> Tensor:
    """Unit Gaussian noise in float32, on the key's device."""
    return noisy_copies(key.new_zeros(shape, dtype=torch.float32), 1, 1.0, key, original=False)


def uniforms(shape: Sequence[int], key: Tensor) -> Tensor:
    """In [0, 1]."""
    return torch.special.ndtr(normals(shape, key))
