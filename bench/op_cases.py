"""Each op, beside the best plain PyTorch that computes it."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import adamix_ext
from adamix_ext import reference
from adamix_ext.layout import accumulation_type, is_channels_last
from bench.contest import Contest, agrees_with, contenders, peer

Shape = tuple[int, ...]
timm_mixup, timm_loss = peer("timm.data.mixup"), peer("timm.loss")


def data(shape: Shape, dtype: torch.dtype, device: str, layout: str = "") -> Tensor:
    count = math.prod(shape) + (layout == "misaligned")
    flat = (torch.rand(count, device=device) * (255 if dtype == torch.uint8 else 1)).to(dtype)
    x = flat[count - math.prod(shape) :].view(shape)
    return (
        x.contiguous(memory_format=torch.channels_last) if layout == "channels_last" else x
    ).detach()


def _as_is(op: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *inputs: op(*inputs)


def _as_matrix(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Gives `function` the rows of x in memory order and in a floating dtype, with no copy."""

    def run(x: Tensor, index: Tensor, weights: Tensor) -> Tensor:
        if is_channels_last(x):
            return run(x.movedim(1, -1), index, weights).movedim(-1, 1)
        rows = x.view(x.size(0), -1)
        if x.dtype == torch.uint8:
            out = function(rows.float(), index, weights).round_().byte()
        else:
            out = function(rows, index, weights.to(x.dtype))
        return out.view(-1, *x.shape[1:])

    return run


@_as_matrix
def eager_mix(x: Tensor, index: Tensor, weights: Tensor) -> Tensor:
    out = x.index_select(0, index[:, 0]) * weights[:, :1]
    for j in range(1, index.size(1)):
        out.addcmul_(x.index_select(0, index[:, j]), weights[:, j : j + 1])
    return out


@_as_matrix
def matmul_mix(x: Tensor, index: Tensor, weights: Tensor) -> Tensor:
    return x.new_zeros(index.size(0), x.size(0)).scatter_add_(1, index, weights) @ x


@_as_matrix
def bag_mix(x: Tensor, index: Tensor, weights: Tensor) -> Tensor:
    return F.embedding_bag(index, x, mode="sum", per_sample_weights=weights)


def mix(
    device: str,
    shape: Shape,
    k: int = 2,
    dtype: torch.dtype = torch.float32,
    gradients: bool = False,
    layout: str = "",
    rows: int = 0,
    hot_row: bool = False,
) -> Contest:
    x, rows = data(shape, dtype, device, layout), rows or shape[0]
    index, weights = (
        part[:rows].clone()
        for part in adamix_ext.sample_plan(shape[0], k, 1.0, adamix_ext.new_key(device))
    )
    if hot_row:
        index[:, -1] = 0
    row_bytes, used = x[0].nbytes, len(index.unique())
    functions = contenders("mix", _as_is, eager_mix)
    # Beyond this the dense matrix is hopeless, and float16 has no fast product on most CPUs.
    if (
        rows * x.numel() <= (2**32 if device == "cpu" else 2**38)
        and rows * shape[0] <= 2**22
        and (device, dtype) != ("cpu", torch.float16)
    ):
        functions["matmul"] = matmul_mix
    if not (gradients and device == "cuda" and dtype == torch.bfloat16):  # it has no such backward
        functions["embedding_bag"] = bag_mix
    moved = (used + rows) * row_bytes + gradients * (used + rows + shape[0]) * row_bytes
    moved += index.nbytes + weights.nbytes
    return Contest(functions, (x, index, weights), moved, gradients=gradients)


def _cut_plan(shape: Shape, cut_axes: int, device: str) -> tuple[Tensor, Tensor, Tensor]:
    depth, height, width = (1, 1, *shape[-cut_axes:])[-3:]
    return adamix_ext.sample_cutmix_plan(
        shape[0], height, width, 1.0, adamix_ext.new_key(device), depth=depth, cut_axes=cut_axes
    )


def eager_cut(x: Tensor, partners: Tensor, boxes: Tensor) -> Tensor:
    corners = boxes.T.reshape(2, -1, len(x), *[1] * (x.dim() - 1))
    inside: Any = True
    for axis, (start, end) in enumerate(corners.unbind(1), -corners.size(1)):
        along = torch.arange(x.size(axis), device=x.device).view(-1, *[1] * (-1 - axis))
        inside = inside & ((along >= start) & (along < end))
    return torch.where(inside, x.index_select(0, partners), x)


def cutmix(
    device: str,
    shape: Shape,
    dtype: torch.dtype = torch.float32,
    layout: str = "",
    gradients: bool = False,
    cut_axes: int = 2,
) -> Contest:
    x, (index, weights, boxes) = (
        data(shape, dtype, device, layout),
        _cut_plan(shape, cut_axes, device),
    )
    partners = index[:, 1].contiguous()
    functions = contenders(
        "cutmix",
        lambda op: lambda x: op(x, index, weights, boxes),
        lambda x: eager_cut(x, partners, boxes),
    )
    return Contest(functions, (x,), 2 * x.nbytes * (1 + gradients), gradients=gradients)


def _labelled_plan(rows: int, classes: int, device: str) -> tuple[Tensor, Tensor, Tensor]:
    """Each row with the flipped batch, which is the one plan that timm can follow."""
    own, share = torch.arange(rows, device=device), torch.rand(rows, device=device)
    labels = torch.randint(classes, (rows,), device=device)
    return labels, torch.stack((own, own.flip(0)), 1), torch.stack((share, 1 - share), 1)


def soft_labels(device: str, rows: int, classes: int, gradients: bool = False) -> Contest:
    def eager(labels: Tensor, index: Tensor, weights: Tensor) -> Tensor:
        floor = (weights.sum(1, keepdim=True) * (0.1 / classes)).expand(rows, classes)
        return floor.scatter_add(1, labels[index], 0.9 * weights)

    functions = contenders("soft_labels", lambda op: lambda *plan: op(*plan, classes, 0.1), eager)
    if timm_mixup and not gradients:
        functions["timm"] = lambda y, _, w: timm_mixup.mixup_target(y, classes, w[:, :1], 0.1)
    moved = rows * (4 * classes * (1 + gradients) + 32)
    return Contest(functions, _labelled_plan(rows, classes, device), moved, gradients=gradients)


def loss(
    device: str, rows: int, classes: int, dtype: torch.dtype = torch.float32, gradients: bool = True
) -> Contest:
    logits = data((rows, classes), dtype, device) * 8
    labels, index, weights = _labelled_plan(rows, classes, device)

    def eager(logits: Tensor) -> Tensor:
        log_p = logits.log_softmax(1, accumulation_type(dtype))
        return (log_p.gather(1, labels[index]) * weights).sum() * (-0.9 / rows) - 0.1 * log_p.mean()

    def with_timm(logits: Tensor) -> Tensor:
        return soft_loss(logits, timm_mixup.mixup_target(labels, classes, weights[:, :1], 0.1))

    functions = contenders(
        "mix_cross_entropy", lambda op: lambda z: op(z, labels, index, weights, 0.1), eager
    )
    if timm_loss:
        functions["timm"], soft_loss = with_timm, timm_loss.SoftTargetCrossEntropy()
    moved = logits.nbytes * (1 + 2 * gradients) + 32 * rows
    return Contest(functions, (logits,), moved, gradients=gradients)


def mask_mix(
    device: str,
    shape: Shape,
    cell: int,
    dtype: torch.dtype = torch.float32,
    layout: str = "",
    boolean: bool = False,
    gradients: bool = False,
) -> Contest:
    """By square cells, which the peers broadcast. For booleans they only select."""
    rows, _, height, width = shape
    x, index = data(shape, dtype, device, layout), _labelled_plan(rows, 1, device)[1]
    own = torch.rand(rows, 1, 1, height // cell, width // cell, device=device)
    masks = torch.cat((own < 0.5, own >= 0.5) if boolean else (own, 1 - own), 1)

    def eager(x: Tensor, masks: Tensor) -> Tensor:
        cells = (-1, cell) if cell > 1 else (-1,)
        mine, other = (t.unflatten(3, cells).unflatten(2, cells) for t in (x, x[index[:, 1]]))
        first, second = (masks[..., None, :, None] if cell > 1 else masks).unbind(1)
        if boolean:
            return torch.where(first, mine, other).reshape(shape)
        return (mine * first.to(dtype)).addcmul_(other, second.to(dtype)).reshape(shape)

    functions = contenders("mix", lambda op: lambda x, masks: op(x, index, masks), eager)
    moved = (2 + 3 * gradients) * x.nbytes + (1 + 2 * gradients) * masks.nbytes
    return Contest(functions, (x, masks), moved, gradients=gradients)


def binary_loss(
    device: str, rows: int, classes: int, dtype: torch.dtype = torch.float32
) -> Contest:
    """With its gradient. The peers build the soft labels."""
    logits = data((rows, classes), dtype, device) * 8
    labels, index, weights = _labelled_plan(rows, classes, device)

    def eager(logits: Tensor) -> Tensor:
        soft = weights.new_full((rows, classes), 0.1 / classes)
        soft.scatter_add_(1, labels[index], 0.9 * weights)
        return F.binary_cross_entropy_with_logits(logits.float(), soft)

    functions = contenders(
        "mix_binary_cross_entropy", lambda op: lambda z: op(z, labels, index, weights, 0.1), eager
    )
    return Contest(functions, (logits,), 3 * logits.nbytes + 32 * rows, gradients=True)


def pixel_loss(
    device: str,
    shape: Shape,
    dtype: torch.dtype = torch.float32,
    layout: str = "",
    cut: bool = False,
) -> Contest:
    """With its gradient, for logits (B, C, ...) and masks with a tenth of their labels ignored."""
    logits = data(shape, dtype, device, layout) * 8
    masks = torch.randint(shape[1], (shape[0], *shape[2:]), device=device)
    masks[torch.rand(masks.shape, device=device) < 0.1] = -100
    index, weights, boxes = _cut_plan(masks.shape, masks.dim() - 1, device)
    if not cut:
        weights, boxes = _labelled_plan(shape[0], 1, device)[2], None
    partners, shares = index[:, 1].contiguous(), weights.view(-1, 2, *[1] * (masks.dim() - 1))

    def eager(logits: Tensor) -> Tensor:
        log_p = logits.log_softmax(1, accumulation_type(dtype))
        if boxes is not None:
            return F.nll_loss(log_p, eager_cut(masks, partners, boxes))
        labels = masks[index]
        mass = shares * (labels >= 0)
        return -(log_p.gather(1, labels.clamp(min=0)) * mass).sum() / mass.sum()

    functions = contenders(
        "mix_cross_entropy", lambda op: lambda z: op(z, masks, index, weights, boxes=boxes), eager
    )
    return Contest(functions, (logits,), 3 * logits.nbytes + masks.nbytes, gradients=True)


def eager_noisy_copies(x: Tensor, copies: int, std: float) -> Tensor:
    if x.dtype == torch.uint8:
        return eager_noisy_copies(x.float(), copies, std).round_().clamp_(0, 255).byte()
    if x.requires_grad:
        return torch.cat(
            (x[None], torch.add(x, x.new_empty(copies, *x.shape).normal_(), alpha=std))
        ).flatten(0, 1)
    out = x.new_empty(copies + 1, *x.shape)
    out[0] = x
    out[1:].normal_(0, std).add_(x)
    return out.flatten(0, 1)


def has_noise(x: Tensor, copies: int, std: float) -> Callable[[Any], None]:
    def check(result: Any) -> None:
        blocks = (result[0] if isinstance(result, tuple) else result).detach().view(-1, *x.shape)
        assert len(blocks) == copies + 1
        assert torch.equal(blocks[0], x)
        spread = (blocks[-1].float() - x.float()).square().mean().sqrt()
        assert abs(spread / std - 1) < 0.05 + 4 / x.numel() ** 0.5

    return check


def noisy_copies(
    device: str,
    shape: Shape,
    copies: int = 4,
    dtype: torch.dtype = torch.float32,
    gradients: bool = False,
    layout: str = "",
) -> Contest:
    x, key = data(shape, dtype, device, layout), adamix_ext.new_key(device)
    std = 5.0 if dtype == torch.uint8 else 0.1
    functions = contenders(
        "noisy_copies",
        lambda op: lambda x: op(x, copies, std, key),
        lambda x: eager_noisy_copies(x, copies, std),
    )
    moved = x.nbytes * (copies + 2) * (1 + gradients)
    return Contest(functions, (x,), moved, has_noise(x, copies, std), gradients)


def eager_sample_gamma(logits: Tensor, *_: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    alpha, delta, _rest = logits.float().softmax(1).unbind(1)
    return torch.addcmul(alpha, delta, torch.rand_like(alpha)), alpha, delta


def sample_gamma(device: str, rows: int, gradients: bool = False) -> Contest:
    logits, key = data((rows, 3), torch.float32, device), adamix_ext.new_key(device)

    def check(result: Any) -> None:
        gamma, alpha, delta = result[0] if gradients else result
        agrees_with(logits.softmax(1)[:, :2].unbind(1), torch.float32)((alpha, delta))
        assert abs(((gamma - alpha) / delta).mean() - 0.5) < 0.15

    functions = contenders("sample_gamma", _as_is, eager_sample_gamma)
    return Contest(functions, (logits, key), 2 * logits.nbytes * (1 + gradients), check, gradients)


def fold_weights(device: str, rows: int, k: int, gradients: bool = False) -> Contest:
    functions = contenders("fold_weights", _as_is, reference.fold_weights)
    gammas = data((rows, k - 1), torch.float32, device)
    return Contest(functions, (gammas,), 8 * rows * k * (1 + gradients), gradients=gradients)


def eager_sample_plan(
    rows: int, k: int, alpha: float, key: Tensor, **_: Any
) -> tuple[Tensor, Tensor]:
    """It promises less than the op does: a row can meet itself, and a tiny alpha fails."""
    partners = [torch.randperm(rows, device=key.device) for _ in range(k - 1)]
    index = torch.stack((torch.arange(rows, device=key.device), *partners), 1)
    return index, torch._sample_dirichlet(torch.full((rows, k), alpha, device=key.device))


def sample_plan(device: str, rows: int, k: int) -> Contest:
    def check(plan: Any) -> None:
        assert torch.equal(plan[0][:, -1].sort().values, plan[0][:, 0])
        assert (plan[1].sum(1) - 1).abs().max() < 1e-5

    functions = contenders(
        "sample_plan",
        lambda op: lambda key: op(rows, k, 0.4, key),
        lambda key: eager_sample_plan(rows, k, 0.4, key),
    )
    return Contest(functions, (adamix_ext.new_key(device),), 12 * rows * k, check)


def eager_load_batch(
    images: Tensor,
    rows: Tensor,
    mean: Tensor,
    std: Tensor,
    _key: Tensor | None,
    pad: int,
    flip: bool,
) -> Tensor:
    batch, device = images[rows], images.device
    if pad or flip:
        top, left = torch.randint(2 * pad + 1, (2, len(rows), 1), device=device)
        y, x = (torch.arange(size, device=device) for size in images.shape[1:3])
        x = torch.where(torch.rand(len(rows), 1, device=device) < 0.5 * flip, x.flip(0), x) + left
        each = torch.arange(len(rows), device=device)[:, None, None]
        batch = F.pad(batch, (0, 0, pad, pad, pad, pad))[each, (y + top)[:, :, None], x[:, None]]
    return (batch - mean).div_(std).permute(0, 3, 1, 2)


def load_batch(device: str, rows: int, side: int) -> Contest:
    images = data((8 * rows, side, side, 3), torch.uint8, device)
    mean, std = torch.tensor([[127.0] * 3, [73.6] * 3], device=device)
    inputs = (
        images,
        torch.randperm(8 * rows, device=device)[:rows],
        mean,
        std,
        adamix_ext.new_key(device),
    )

    def check(batch: Tensor) -> None:
        assert batch.shape == (rows, 3, side, side)
        assert abs(batch[..., 4:-4, 4:-4].std() - 1) < 0.02

    functions = contenders(
        "load_batch",
        lambda op: lambda *inputs: op(*inputs, 4, True),
        lambda *inputs: eager_load_batch(*inputs, 4, True),
    )
    return Contest(functions, inputs, 5 * rows * images[0].numel(), check)
