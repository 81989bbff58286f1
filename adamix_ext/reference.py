"""Each op in plain PyTorch: its definition, and what runs under torch.func and forward-mode AD."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from adamix_ext import philox
from adamix_ext.layout import accumulation_type, in_layout_of, is_channels_last


def _rounded(values: Tensor, dtype: torch.dtype) -> Tensor:
    return (values.round().clamp(0, 255) if dtype == torch.uint8 else values).to(dtype)


def _sources(x: Tensor, index: Tensor, weights: Tensor) -> Tensor:
    """x[index], with the kernels' refusal of a negative index or of mismatched weights."""
    if index.dim() != 2 or weights.shape != index.shape:
        raise ValueError(
            "adamix: index and weights must both have shape (B, k), "
            f"got {tuple(index.shape)} and {tuple(weights.shape)}"
        )
    return x.index_select(0, index.flatten()).unflatten(0, index.shape)


def mix(x: Tensor, index: Tensor, weights: Tensor) -> Tensor:
    sources = _sources(x, index, weights).to(accumulation_type(x.dtype))
    factors = weights.to(sources.dtype).reshape(*index.shape, *[1] * (x.dim() - 1))
    # Only where it matters, so that the gradient of a weight of 0 stays what it is.
    terms = (factors * sources).masked_fill((factors == 0) & ~sources.isfinite(), 0)
    return in_layout_of(_rounded(terms.sum(1), x.dtype), x)


def cutmix(x: Tensor, index: Tensor, weights: Tensor, boxes: Tensor) -> Tensor:
    top, left, bottom, right = boxes.T.reshape(4, index.size(0), *[1] * (x.dim() - 1))
    y = torch.arange(x.size(-2), device=x.device)[:, None]
    column = torch.arange(x.size(-1), device=x.device)
    inside = (y >= top) & (y < bottom) & (column >= left) & (column < right)
    own, partner = _sources(x, index, weights).unbind(1)
    boxed = inside.any(-1, keepdim=True).any(-2, keepdim=True)
    return in_layout_of(
        torch.where(inside, partner, torch.where(boxed, own, mix(x, index, weights))), x
    )


def _smoothed_one_hot(
    labels: Tensor, classes: int, smoothing: float, ignore_index: int, like: Tensor
) -> Tensor:
    kept = (labels != ignore_index)[..., None]
    zeros = torch.zeros(*labels.shape, classes, dtype=like.dtype, device=like.device)
    one_hot = zeros.scatter(-1, labels.long()[..., None] * kept, 1.0)
    return ((1 - smoothing) * one_hot + smoothing / classes) * kept


def soft_labels(
    labels: Tensor,
    index: Tensor,
    weights: Tensor,
    num_classes: int,
    smoothing: float = 0.0,
    ignore_index: int = -100,
) -> Tensor:
    exact = weights.to(accumulation_type(weights.dtype))
    rows = _smoothed_one_hot(
        _sources(labels, index, weights), num_classes, smoothing, ignore_index, exact
    )
    return (exact[..., None] * rows).sum(1).to(weights.dtype)


def mix_cross_entropy(
    logits: Tensor,
    labels: Tensor,
    index: Tensor,
    weights: Tensor,
    smoothing: float = 0.0,
    ignore_index: int = -100,
    reduction: str = "mean",
    class_weight: Tensor | None = None,
) -> Tensor:
    log_p = logits.to(accumulation_type(logits.dtype)).log_softmax(1)
    weights = weights.to(log_p.dtype)
    scale = log_p.new_ones(logits.size(1)) if class_weight is None else class_weight.to(log_p.dtype)
    mass = scale * soft_labels(labels, index, weights, logits.size(1), smoothing, ignore_index)
    losses = -(mass * log_p.masked_fill((mass == 0) & ~log_p.isfinite(), 0)).sum(1)
    if reduction != "mean":
        return losses.sum() if reduction == "sum" else losses
    count = (scale * soft_labels(labels, index, weights, logits.size(1), 0, ignore_index)).sum()
    return torch.where(count == 0, 0, losses.sum() / torch.where(count == 0, 1, count))


def noisy_copies(
    x: Tensor,
    copies: int,
    std: float | Tensor,
    key: Tensor,
    original: bool = True,
    first_copy: int = 0,
    row_ids: Tensor | None = None,
    *,
    mean: float = 0.0,
    clip: tuple[float, float] | None = None,
) -> Tensor:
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
    noisy = _rounded(noisy if clip is None else noisy.clamp(*clip), x.dtype)
    return in_layout_of(torch.cat((x, noisy)) if original else noisy, x)


def sample_gamma(logits: Tensor, key: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    alpha, delta, _ = logits.to(accumulation_type(logits.dtype)).softmax(1).unbind(1)
    rows = torch.arange(logits.size(0), device=logits.device)
    return alpha + delta * philox.uniform(philox.draw(key, philox.GAMMA, rows)[0]), alpha, delta


def fold_weights(gammas: Tensor) -> Tensor:
    weights = gammas.new_ones(gammas.size(0), 1, dtype=accumulation_type(gammas.dtype))
    for gamma in gammas.to(weights.dtype).T[..., None]:
        weights = torch.cat((gamma * weights, 1 - gamma), 1)
    return weights


def sample_plan(n: int, fold: int, alpha: float, key: Tensor) -> tuple[Tensor, Tensor]:
    """The kernel's distribution, but other numbers: it draws from a generator seeded with `key`."""
    generator = torch.Generator(key.device).manual_seed(int(key))
    circle = torch.randperm(n, generator=generator, device=key.device)
    index = torch.stack([circle.roll(-j) for j in range(fold)], 1)[circle.argsort()]
    boosted = torch.full((n, fold), alpha + 1.0, dtype=torch.float64, device=key.device)
    log_gamma = torch._standard_gamma(boosted, generator).log()
    log_gamma -= torch.empty_like(boosted).exponential_(generator=generator) / alpha
    return index, log_gamma.softmax(1).float()


def load_batch(
    images: Tensor,
    rows: Tensor,
    mean: Tensor,
    std: Tensor,
    key: Tensor | None = None,
    pad: int = 0,
    flip: bool = False,
    dtype: torch.dtype = torch.float32,
) -> Tensor:
    batch = images.index_select(0, rows)
    if key is not None:
        top, left, coin, _ = (word[:, None] for word in philox.draw(key, philox.CROP, rows.long()))
        y, x = (torch.arange(size, device=images.device) for size in images.shape[1:3])
        y = y + (top * (2 * pad + 1) >> 32)
        x = torch.where((coin >> 31 == 1) & flip, x.flip(0), x) + (left * (2 * pad + 1) >> 32)
        each = torch.arange(rows.size(0), device=images.device)[:, None, None]
        batch = F.pad(batch, (0, 0, pad, pad, pad, pad))[each, y[:, :, None], x[:, None, :]]
    return ((batch - mean.float()) / std.float()).to(dtype).permute(0, 3, 1, 2)
