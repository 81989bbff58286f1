from collections.abc import Sequence

import torch
from torch import Tensor

from adamix_ext.reference import checks, philox
from adamix_ext.reference.draws import Draws, draws_for


def sample_plan(
    n: int,
    fold: int,
    alpha: float,
    key: Tensor | None = None,
    *,
    per_sample: bool = True,
    prob: float = 1.0,
    prob_scale: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    draws = _checked_draws(n, key, prob, prob_scale)
    checks.expect_between("fold", fold, 1, 2**31 - 1, "[1, 2^31)")
    (coin,) = draws.uniforms(philox.CHOICE, n if per_sample else 1, 1)
    alphas = torch.full_like(coin, _concentration("alpha", alpha))
    weights = _weights(draws, alphas, fold, _is_mixed(coin, prob, prob_scale))
    return _index(draws, n, fold), weights.expand(n, -1).contiguous()


def sample_cutmix_plan(
    n: int,
    height: int,
    width: int,
    alpha: float,
    key: Tensor | None = None,
    *,
    per_sample: bool = True,
    prob: float = 1.0,
    mixup_alpha: float = 1.0,
    cutmix_prob: float = 1.0,
    depth: int = 1,
    cut_axes: int = 2,
    prob_scale: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    draws = _checked_draws(n, key, prob, prob_scale)
    checks.expect_between("cutmix_prob", cutmix_prob, 0, 1)
    _expect_sizes((depth, height, width), cut_axes)
    coin, switch, *centres = draws.uniforms(
        philox.CHOICE, n if per_sample else 1, 5 if cut_axes == 3 else 4
    )
    cut = switch < cutmix_prob
    alphas = torch.full_like(coin, _concentration("mixup_alpha", mixup_alpha))
    alphas = alphas.masked_fill(cut, _concentration("alpha", alpha))
    weights = _weights(draws, alphas, 2, _is_mixed(coin, prob, prob_scale))
    centres = [*centres[2:], *centres[:2]][-cut_axes:]  # the depth's is drawn last
    boxes, share = _boxes((depth, height, width)[-cut_axes:], weights[:, 1], cut, centres)
    weights = torch.where(cut[:, None], torch.stack((1 - share, share), 1), weights)
    return _index(draws, n, 2), weights.expand(n, -1).contiguous(), boxes.expand(n, -1).contiguous()


def _is_mixed(coin: Tensor, prob: float, prob_scale: Tensor | None) -> Tensor:
    return coin < (prob if prob_scale is None else prob * prob_scale.float())


def _index(draws: Draws, n: int, fold: int) -> Tensor:
    """The rows stand in a random circle, and each is mixed with those that follow it."""
    circle = draws.permutation(n)
    mixes = torch.stack([circle.roll(-j) if j else circle for j in range(fold)], 1)
    return mixes.index_copy(0, circle, mixes)


def _weights(draws: Draws, alphas: Tensor, fold: int, mixed: Tensor) -> Tensor:
    alphas = alphas[:, None]
    variates = draws.scaled_log_gamma(alphas, fold)
    weights = ((variates - variates.amax(1, keepdim=True)) / alphas.clamp(max=1)).softmax(1)
    return torch.where(mixed[:, None], weights, torch.arange(fold, device=mixed.device) == 0)


def _boxes(
    sizes: Sequence[int], volume: Tensor, cut: Tensor, centres: Sequence[Tensor]
) -> tuple[Tensor, Tensor]:
    """Boxes with that share of the volume, clipped; and the share that remains."""
    long_axes = sum(size > 1 for size in sizes)
    side = volume ** (1 / max(long_axes, 1)) * cut
    starts, ends, share = [], [], torch.ones_like(side)
    for size, centre in zip(sizes, centres, strict=True):
        span = (torch.ones_like(side) if size == 1 and long_axes else side * size).int()
        start = (centre * size).int() - (span >> 1)
        starts.append(start.clamp(min=0))
        ends.append((start + span).clamp(max=size))
        share = share * ((ends[-1] - starts[-1]).float() / size)
    return torch.stack((*starts, *ends), 1), share


def _concentration(name: str, alpha: float) -> float:
    """Beyond these bounds the weights no longer change in float32."""
    if not alpha > 0:
        checks.fail(f"{name} must be above 0, got {alpha}")
    return min(max(alpha, 1e-30), 1e30)


def _checked_draws(n: int, key: Tensor | None, prob: float, prob_scale: Tensor | None) -> Draws:
    checks.expect_between("n", n, 0, 2**31 - 1, "[0, 2^31)")
    checks.expect_between("prob", prob, 0, 1)
    checks.expect_key(key)
    device = torch.get_default_device() if key is None else key.device
    if prob_scale is not None:
        checks.expect_dtype("prob_scale", prob_scale, checks.FLOATING)
        checks.expect_shape("prob_scale", prob_scale, ())
        if prob_scale.device != device:
            checks.fail(f"prob_scale must be on {device}, as key is, got {prob_scale.device}")
    return draws_for(key, device)


def _expect_sizes(sizes: tuple[int, int, int], cut_axes: int) -> None:
    if not all(1 <= size <= 2**23 for size in sizes):
        checks.fail(f"depth, height and width must lie in [1, 2^23], got {sizes}")
    if cut_axes not in (1, 2, 3):
        checks.fail(f"cut_axes must be 1, 2 or 3, got {cut_axes}")
    if any(size != 1 for size in sizes[:-cut_axes]):
        checks.fail(
            "a depth above 1 needs cut_axes=3, and a height above 1 at least 2, "
            f"got cut_axes={cut_axes} for {sizes}"
        )
