from typing import Literal, NamedTuple

SquaredError = Literal["sse", "mse", "minibatch"]


class RidgeEquivalent(NamedTuple):
    ridge_lambda: float  # of the penalty λ‖w‖²
    weight_decay: float  # the same penalty, as torch.optim.SGD takes it
    lr_factor: float  # by which the copies multiply the learning rate


def ridge_equivalent(
    copies: int,
    n: int,
    criterion: SquaredError,
    *,
    tau: float | None = None,
    std: float | None = None,
) -> RidgeEquivalent:
    """The ridge descent whose steps equal, in expectation, those on on-line noisy copies.

    It holds for a linear model under squared error, with the originals kept beside the copies.

    Args:
        copies: K, the number of copies.
        n: the number of original rows.
        criterion: "mse" where the copies enlarge each batch, as those of `NoisyCopies` do, and the
            loss is a mean; "sse" for a sum over the full batch; or "minibatch": the MSE of
            mini-batches of a fixed size, so that an epoch has K + 1 times the steps.
        tau, std: one of the two; the noise's standard deviation is std = tau / √n.
    """
    if criterion not in ("sse", "mse", "minibatch"):
        raise ValueError(f"adamix: criterion must be sse, mse or minibatch, got {criterion!r}")
    if copies < 0 or n < 1:
        raise ValueError(
            f"adamix: copies must be at least 0 and n at least 1, got {copies} and {n}"
        )
    scales = [scale for scale in (tau, std) if scale is not None]
    if len(scales) != 1 or not scales[0] >= 0:
        raise ValueError(f"adamix: give one of tau and std, at least 0, got {tau} and {std}")
    variance = scales[0] ** 2 / (1 if tau is None else n)
    penalty = variance * copies / (copies + 1) * (n if criterion == "sse" else 1)
    return RidgeEquivalent(penalty, 2 * penalty, 1.0 if criterion == "mse" else copies + 1.0)
