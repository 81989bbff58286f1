"""Keys, of which every random op is a pure function."""

import torch
from torch import Tensor


def new_key(
    device: torch.device | str | None = None, generator: torch.Generator | None = None
) -> Tensor:
    """A fresh key on `device`, from its default generator or from `generator`."""
    if generator is None:
        return torch.randint(2**63 - 1, (1,), device=device)
    key = torch.randint(2**63 - 1, (1,), generator=generator, device=generator.device)
    if device is None or torch.device(device).type == key.device.type or key.is_cuda:
        return key.to(device)
    if torch.cuda.is_current_stream_capturing():
        raise ValueError("adamix: a CUDA graph would freeze the key of a CPU generator")
    return torch.full((1,), int(key), device=device)  # a copy from the host would wait for it
