"""Checks of values, which are errors on the CPU and device asserts on a GPU, so none waits."""

from torch import Tensor

from adamix_ext.reference.checks import expect_all

# Probabilities that were rounded to bfloat16 can add up to this.
_MOST_MASS = 1.01


def expect_unit_range(values: Tensor, message: str) -> None:
    expect_all(values.clamp(0, 1) == values, message)


def expect_probabilities(values: Tensor, message: str) -> None:
    """Over axis 1. Less than all of the mass will do, as an ignored label has none."""
    expect_all((values >= 0) & (values.sum(1, keepdim=True) <= _MOST_MASS), message)


def expect_rows(tensor: Tensor, rows: int, name: object = "every tensor") -> None:
    if tensor.dim() == 0 or tensor.size(0) != rows:
        raise ValueError(
            f"adamix: {name} must have the batch's {rows} rows, got shape {tuple(tensor.shape)}"
        )
