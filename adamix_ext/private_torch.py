"""All that this package uses of PyTorch's private API."""

from typing import Any

import torch
from torch.autograd import forward_ad

any_requires_grad = torch._C._any_requires_grad
functorch_is_active = torch._C._are_functorch_transforms_active


def forward_ad_is_active() -> bool:
    return forward_ad._current_level >= 0


def in_backward_pass() -> bool:
    return torch._C._current_graph_task_id() != -1


def argument_names(op: Any) -> list[str]:
    return [argument.name for argument in op._schema.arguments]


def extend_compile_cache_tag(tag: str) -> None:
    config: Any = torch.compiler.config
    config.cache_key_tag += tag
    # A value that is set holds for this thread alone; other threads get the default.
    config._config["cache_key_tag"].default = config.cache_key_tag
