"""The Python errors of the host code's exceptions, which the stable ABI can't give a type."""

import re

import torch

# As in csrc/host: a refusal of bad input starts with "adamix:", and all else with "adamix failed".
_ALLOCATION = re.compile(r"adamix failed to allocate (\d+) bytes on (\S+)")
_SORT = re.compile(r"adamix failed to sort (\d+) indices on (\S+)")


def raise_documented_error(error: RuntimeError) -> None:
    """Returns if `error` is right as it is."""
    message = str(error)
    if message.startswith("adamix: "):
        raise ValueError(message) from None
    # The ABI hides why one of PyTorch's own calls failed. Asked again from here, PyTorch says why.
    if failed := _SORT.match(message):
        torch.zeros(int(failed[1]), dtype=torch.int64, device=failed[2]).argsort(stable=True).cpu()
    if failed := _ALLOCATION.match(message):
        if failed[2] != "cpu":
            torch.empty(int(failed[1]), dtype=torch.uint8, device=failed[2])
        # The CPU's allocator has no other failure, and what fits now lacked the op's temporaries.
        raise torch.OutOfMemoryError(message) from None
