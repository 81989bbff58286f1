"""Each op in plain PyTorch: its definition, and the back end wherever the kernels can't serve.

These refuse only shapes that would broadcast to a wrong result. The public ops check the rest.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from adamix_ext import philox
from adamix_ext.layout import (
    accumulation_type,
    in_layout_of,
    is_channels_last,
    to_channels_last,
)
from adamix_ext.ops.checks import expect_axes, expect_out, expect_shape, fail
from adamix_ext.ops.keys import new_key


def _rounded(values: Tensor, dtype: torch.dtype) -> Tensor:
    return (values.round().clamp(0, 255) if dtype == torch.uint8 else values).to(dtype)


def written_into(out: Tensor, result: Tensor) -> Tensor:
    expect_out(out, result)
    return out.copy_(result)


def _sources(x: Tensor, index: Tensor, weights: Tensor) -> Tensor:
    """x[index], with the kernels' refusal of a negative index or of mismatched weights."""
    expect_axes("index", index, "B", "k")
    expect_shape("weights", weights, index.shape)
    return x.index_select(0, index.flatten()).unflatten(0, index.shape)


def mix(x: Tensor, index: Tensor, weights: Tensor, *, out: Tensor | None = None) -> Tensor:
    if out is not None:
        return written_into(out, mix(x, index, weights))
    sources = _sources(x, index, weights).to(accumulation_type(x.dtype))
    factors = weights.to(sources.dtype).reshape(*index.shape, *[1] * (x.dim() - 1))
    terms = factors * sources
    # Only where it matters, so that the gradient of a weight of 0 stays what it is.
    terms = terms.masked_fill((factors == 0) & terms.isnan(), 0)
    return in_layout_of(_rounded(terms.sum(1), x.dtype), x)


def _inside(boxes: Tensor, shape: torch.Size) -> tuple[Tensor, Tensor]:
    """What lies in its row's box, and which rows have one. Both broadcast to `shape`."""
    axes = boxes.size(1) // 2
    if boxes.size(1) not in (2, 4, 6) or len(shape) <= axes:
        fail(
            "boxes must have 2, 4 or 6 columns, two for each trailing axis that they cut, "
            f"got shape {tuple(boxes.shape)} for {tuple(shape)}"
        )
    corners = boxes.T.reshape(2, axes, boxes.size(0), *[1] * (len(shape) - 1))
    inside = boxed = corners.new_ones((), dtype=torch.bool)
    for axis, (start, end) in enumerate(corners.unbind(1), -axes):
        along = torch.arange(shape[axis], device=boxes.device).view(-1, *[1] * (-1 - axis))
        covered = (along >= start) & (along < end)
        inside, boxed = inside & covered, boxed & covered.any(axis, keepdim=True)
    return inside, boxed


def cutmix(
    x: Tensor, index: Tensor, weights: Tensor, boxes: Tensor, *, out: Tensor | None = None
) -> Tensor:
    if out is not None:
        return written_into(out, cutmix(x, index, weights, boxes))
    inside, boxed = _inside(boxes, x.shape)
    own, partner = _sources(x, index, weights).unbind(1)
    return in_layout_of(
        torch.where(inside, partner, torch.where(boxed, own, mix(x, index, weights))), x
    )


def terms(
    x: Tensor, index: Tensor, weights: Tensor, boxes: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The sources of each mix, (B, k, ...), and their weights at each position, to broadcast."""
    shares = weights.reshape(*index.shape, *[1] * (x.dim() - 1))
    if boxes is not None:
        inside, boxed = _inside(boxes, x.shape)
        shares = torch.where(boxed[:, None], torch.stack((~inside, inside), 1), shares)
    return _sources(x, index, weights), shares


def soft_labels(
    labels: Tensor,
    index: Tensor,
    weights: Tensor,
    num_classes: int,
    smoothing: float = 0.0,
    ignore_index: int = -100,
    boxes: Tensor | None = None,
) -> Tensor:
    exact = weights.to(accumulation_type(weights.dtype))
    sources, shares = terms(labels.long(), index, exact, boxes)
    kept = sources != ignore_index
    classes, shares = sources * kept, torch.where(kept, shares, 0)
    floor = shares.sum(1, keepdim=True) * (smoothing / num_classes)
    floor = floor.expand(-1, num_classes, *labels.shape[1:])
    soft = floor.scatter_add(1, classes, (1 - smoothing) * shares)
    return to_channels_last(soft.to(weights.dtype))


def _divided(total: Tensor, count: Tensor) -> Tensor:
    return torch.where(count == 0, 0, total / torch.where(count == 0, 1, count))


def soft_cross_entropy(logits: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
    expect_shape("target", target, logits.shape)
    mass = target.to(accumulation_type(logits.dtype))
    # A row with no mass at all may have any logits, as padding does.
    idle = (mass == 0).all(1, keepdim=True) & ~logits.amax(1, keepdim=True).isfinite()
    log_p = logits.to(mass.dtype).masked_fill(idle, 0).log_softmax(1)
    losses = -(mass * log_p.masked_fill((mass == 0) & ~log_p.isfinite(), 0)).sum(1)
    if reduction == "none":
        return losses
    if reduction == "mean":
        return _divided(losses.sum(), mass.sum())
    return losses.sum() / (1 if reduction == "sum" else max(losses.numel(), 1))


def mix_cross_entropy(
    logits: Tensor,
    labels: Tensor,
    index: Tensor,
    weights: Tensor,
    smoothing: float = 0.0,
    ignore_index: int = -100,
    reduction: str = "mean",
    class_weight: Tensor | None = None,
    boxes: Tensor | None = None,
) -> Tensor:
    weights = weights.to(accumulation_type(logits.dtype))

    def mass(smoothing: float) -> Tensor:
        soft = soft_labels(labels, index, weights, logits.size(1), smoothing, ignore_index, boxes)
        if class_weight is None:
            return soft
        return soft * class_weight.to(soft.dtype)[(..., *[None] * (labels.dim() - 1))]

    if reduction != "mean" or not smoothing:
        return soft_cross_entropy(logits, mass(smoothing), reduction)
    return _divided(soft_cross_entropy(logits, mass(smoothing), "sum"), mass(0).sum())


def noisy_copies(
    x: Tensor,
    copies: int,
    std: float | Tensor,
    key: Tensor | None = None,
    original: bool = True,
    first_copy: int = 0,
    row_ids: Tensor | None = None,
    *,
    mean: float = 0.0,
    clip: tuple[float, float] | None = None,
) -> Tensor:
    key = new_key(x.device) if key is None else key
    ids = torch.arange(x.size(0), device=x.device) if row_ids is None else row_ids.long()
    length = math.prod(x.shape[1:])
    quads = torch.arange((length + 3) // 4, device=x.device)
    copy = torch.arange(first_copy, first_copy + copies, device=x.device)[:, None, None]
    noise = philox.normals(philox.draw(key, philox.NOISE, ids[:, None], quads, copy))
    noise = noise.flatten(2)[..., :length].to(accumulation_type(x.dtype))
    if is_channels_last(x):
        noise = noise.reshape(copies, *x.movedim(1, -1).shape).movedim(-1, 2)
    scale = std.to(noise.dtype) if isinstance(std, Tensor) else std
    noisy = (x + (scale * noise.reshape(copies, *x.shape) + mean)).flatten(0, 1)
    noisy = noisy if clip is None else noisy.clamp(*clip)
    # Joined before rounding, as the CPU's autocast refuses to join the other 16-bit type.
    joined = torch.cat((x.to(noisy.dtype), noisy)) if original else noisy
    return in_layout_of(_rounded(joined, x.dtype), x)


def sample_gamma(logits: Tensor, key: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
    key = new_key(logits.device) if key is None else key
    shares = logits.to(accumulation_type(logits.dtype)).softmax(1)
    alpha, delta = shares[:, 0].clone(), shares[:, 1].clone()
    rows = torch.arange(logits.size(0), device=logits.device)
    return alpha + delta * philox.uniform(philox.draw(key, philox.GAMMA, rows)[0]), alpha, delta


def fold_weights(gammas: Tensor) -> Tensor:
    weights = gammas.new_ones(gammas.size(0), 1, dtype=accumulation_type(gammas.dtype))
    for gamma in gammas.to(weights.dtype).T[..., None]:
        weights = torch.cat((gamma * weights, 1 - gamma), 1)
    return weights


def _draw_plan(
    n: int, fold: int, alpha: Tensor, key: Tensor, rows: Tensor, mixed: Tensor
) -> tuple[Tensor, Tensor]:
    """`rows` are the ids of the rows' draws, and `alpha` and `mixed` are (n, 1)."""
    circle = philox.permutation(n, key)
    index = torch.stack([circle.roll(-j) for j in range(fold)], 1)[circle.argsort()]
    variates = philox.scaled_log_gamma(alpha, key, rows, fold)
    weights = ((variates - variates.amax(1, keepdim=True)) / alpha.clamp(max=1)).softmax(1)
    return index, torch.where(mixed, weights, torch.arange(fold, device=key.device) == 0)


def _choices(
    n: int, key: Tensor, per_sample: bool, prob: float, prob_scale: Tensor | None
) -> tuple[Tensor, Tensor, list[Tensor]]:
    """The id of each row's draw, whether it mixes, and three more uniform numbers."""
    rows = torch.arange(n, device=key.device) * per_sample
    first, *more = map(philox.uniform, philox.draw(key, philox.CHOICE, rows))
    return (
        rows,
        (first < (prob if prob_scale is None else prob * prob_scale.float()))[:, None],
        more,
    )


def _concentration(alpha: float, like: Tensor) -> Tensor:
    return torch.full_like(like, min(max(alpha, 1e-30), 1e30), dtype=torch.float32)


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
    key = new_key() if key is None else key
    rows, mixed, _ = _choices(n, key, per_sample, prob, prob_scale)
    return _draw_plan(n, fold, _concentration(alpha, mixed), key, rows, mixed)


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
    key = new_key() if key is None else key
    rows, mixed, (switch, *centres) = _choices(n, key, per_sample, prob, prob_scale)
    centres.insert(0, philox.uniform(philox.draw(key, philox.CHOICE, rows, 1)[0]))
    cut = (switch < cutmix_prob)[:, None]
    alphas = torch.where(cut, _concentration(alpha, cut), _concentration(mixup_alpha, cut))
    index, weights = _draw_plan(n, 2, alphas, key, rows, mixed)

    sizes = (depth, height, width)[-cut_axes:]
    long_axes = sum(size > 1 for size in sizes)
    side = weights[:, 1] ** (1 / max(long_axes, 1)) * cut[:, 0]
    starts, ends, share = [], [], torch.ones_like(side)
    for size, centre in zip(sizes, centres[-cut_axes:], strict=True):
        span = (torch.ones_like(side) if size == 1 and long_axes else side * size).int()
        middle = (centre * size).int()
        starts.append((middle - span // 2).clamp(min=0))
        ends.append((middle + (span + 1) // 2).clamp(max=size))
        share = share * ((ends[-1] - starts[-1]).float() / size)
    weights = torch.where(cut, torch.stack((1 - share, share), 1), weights)
    return index, weights, torch.stack((*starts, *ends), 1)


def load_batch(
    images: Tensor,
    rows: Tensor,
    mean: Tensor,
    std: Tensor,
    key: Tensor | None = None,
    pad: int = 0,
    flip: bool = False,
    dtype: torch.dtype | None = None,
) -> Tensor:
    batch = images.index_select(0, rows)
    if pad or flip:
        key = new_key(images.device) if key is None else key
        top, left, coin, _ = (word[:, None] for word in philox.draw(key, philox.CROP, rows.long()))
        y, x = (torch.arange(size, device=images.device) for size in images.shape[1:3])
        y = y + (top * (2 * pad + 1) >> 32)
        x = torch.where((coin >> 31 == 1) & flip, x.flip(0), x) + (left * (2 * pad + 1) >> 32)
        each = torch.arange(rows.size(0), device=images.device)[:, None, None]
        batch = F.pad(batch, (0, 0, pad, pad, pad, pad))[each, y[:, :, None], x[:, None, :]]
    return ((batch - mean.float()) / std.float()).to(dtype or torch.float32).permute(0, 3, 1, 2)
