"""What follows a call: autograd, torch.func, the compiler, or a graph's capture."""

import torch
from torch import Tensor

from adamix_ext.private_torch import (
    any_requires_grad,
    dispatch_mode_count,
    forward_ad_is_active,
    functorch_is_active,
)


def needs_grad(*inputs: object) -> bool:
    return any_requires_grad(*inputs) and torch.is_grad_enabled()


def in_function_transform() -> bool:
    """Whether torch.func or forward-mode AD is at work, which only the reference can follow."""
    return functorch_is_active() or forward_ad_is_active()


def is_transformed(*inputs: object) -> bool:
    """Whether a call on `inputs` is compiled or differentiated, and not just run."""
    return torch.compiler.is_compiling() or needs_grad(*inputs) or in_function_transform()


def can_read_values(x: Tensor) -> bool:
    """Whether Python may branch on the values of `x`: with no wait, and in no recording."""
    is_recorded = torch.compiler.is_compiling() or dispatch_mode_count() or torch.jit.is_tracing()
    return x.is_cpu and not is_recorded


def is_capturing(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_current_stream_capturing()
