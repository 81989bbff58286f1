import torch
from torch import Tensor

from adamix_ext.layout import accumulation_type
from adamix_ext.reference import checks


def fold_weights(gammas: Tensor) -> Tensor:
    checks.expect_dtype("gammas", gammas, checks.FLOATING)
    checks.expect_axes("gammas", gammas, "B", "k - 1")
    weights = gammas.new_ones(gammas.size(0), 1, dtype=accumulation_type(gammas.dtype))
    for gamma in gammas.to(weights.dtype).T[..., None]:
        weights = torch.cat((gamma * weights, 1 - gamma), 1)
    return weights
