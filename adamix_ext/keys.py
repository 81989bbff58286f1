"""Keys, of which every random op is a pure function."""

import torch
from torch import Tensor

from adamix_ext.tracing import is_capturing, is_transformed

# What the reference draws from: a key, a generator, or with None the device's default one.
Source = Tensor | torch.Generator | None


def new_key(
    device: torch.device | str | None = None, generator: torch.Generator | None = None
) -> Tensor:
    """A fresh key on `device`, from its default generator or from `generator`."""
    if generator is None:
        return torch.randint(2**63 - 1, (1,), device=device)
    key = torch.randint(2**63 - 1, (1,), generator=generator, device=generator.device)
    if device is None or torch.device(device).type == key.device.type or not key.is_cpu:
        return key.to(device)
    if is_capturing(torch.device(device)):
        raise ValueError("adamix: a CUDA graph would freeze the key of a CPU generator")
    return torch.full((1,), int(key), device=device)  # a copy from the host would wait for it


def with_stand_in(key: Tensor, source: Source) -> Tensor:
    """Marks a key that no user chose, so that the reference may draw from `source` in its place.

    PyTorch's own generators are several times faster than Philox in tensors.
    """
    key.stand_in = source  # type: ignore[attr-defined]
    return key


def subkey(key: Tensor, number: int) -> Tensor:
    """A key for a further draw, independent of that of `key` and of other numbers."""
    if not number:
        return key
    derived = key ^ (number * 0x9E3779B97F4A7C15 % 2**63)
    if torch.compiler.is_compiling() or not hasattr(key, "stand_in"):
        return derived
    return with_stand_in(derived, key.stand_in)


def random_source(key: Tensor | None, device: torch.device | None) -> Source:
    """For the reference. The compiler and torch.func follow a key best."""
    if is_transformed():
        return new_key(device) if key is None else key
    return getattr(key, "stand_in", key)
