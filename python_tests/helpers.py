"""Inputs and comparisons that the op tests share."""

import torch
from hypothesis import strategies as st

from adamix_ext.layout import is_channels_last

FLOATING = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
LAYOUTS = [
    "contiguous",
    "channels_last",
    "misaligned",
    "row_gaps",
    "strided",
    "transposed",
    "expanded",
]

floating = st.sampled_from(FLOATING)
data_types = st.sampled_from([*FLOATING, torch.uint8])
integers = st.sampled_from([torch.int64, torch.int32])
layouts = st.sampled_from(LAYOUTS)
row_shapes = st.one_of(
    st.lists(st.integers(1, 6), max_size=4),
    st.sampled_from([[0], [15], [64], [1000], [1031], [4100], [3, 16, 16], [3, 9, 11]]),
).map(tuple)


def key_of(value, device="cpu"):
    return torch.tensor([value], device=device)


def in_layout(x, layout):
    """`x` with the same shape in another arrangement; only "expanded" changes its values."""
    if layout == "channels_last" and x.dim() in (4, 5):
        return x.movedim(1, -1).contiguous().movedim(-1, 1)
    if layout == "misaligned":
        return x.new_empty(x.numel() + 1)[1:].view(x.shape).copy_(x)
    if layout == "row_gaps":
        return x.repeat_interleave(2, 0)[::2]
    if layout == "strided":
        return x.repeat_interleave(2, -1)[..., ::2]
    if layout == "transposed":
        return x.transpose(0, -1).contiguous().transpose(0, -1)
    if layout == "expanded":
        return x[:1].expand(x.shape)
    return x


def random_data(shape, dtype, device, layout="contiguous"):
    x = (
        torch.randint(256, shape)
        if dtype == torch.uint8
        else torch.randn(shape, dtype=torch.float64)
    )
    return in_layout(x.to(device, dtype), layout)


def random_plan(sources, rows, fold, device, index_type=torch.int64, dtype=torch.float32):
    index = torch.randint(max(sources, 1), (rows, fold), dtype=index_type)
    return index.to(device), torch.randn(rows, fold).softmax(1).to(device, dtype)


def random_boxes(rows, size, device, dtype=torch.int32):
    """Some are empty, and some reach outside."""
    edges = [torch.randint(-1, extent + 2, (rows, 2), dtype=dtype).sort().values for extent in size]
    return torch.stack(edges, 2).flatten(1).to(device)


def assert_accurate(got, plain, exact):
    """`got` may be off float64 by four times what plain PyTorch is in that dtype, plus rounding."""
    assert (got.shape, got.dtype, got.device) == (plain.shape, plain.dtype, plain.device)
    if got.numel() == 0:
        return
    if got.dtype == torch.uint8:
        assert (got - exact.clamp(0, 255)).abs().max() <= 0.501
        return
    roundings = 1 if got.element_size() == 2 else 8
    rounding = roundings * torch.finfo(got.dtype).eps * exact.abs().max().clamp(min=1)
    assert (got - exact).abs().max() <= 4 * (plain - exact).abs().max() + rounding


def check_against_reference(
    op, reference, inputs, wanted=None, grad_layout="contiguous", exact_type=torch.float64
):
    """Compares results, and gradients to the `wanted` inputs, with the reference's in float64."""
    wanted = range(len(inputs)) if wanted is None else wanted
    before = [x.clone() for x in inputs]
    grads = []

    def run(function, values):
        values = [x.detach().requires_grad_(i in wanted) for i, x in enumerate(values)]
        outputs = function(*values)
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        if not wanted:
            return outputs
        for y in outputs[len(grads) :]:
            grads.append(random_data(y.shape, y.dtype, y.device, grad_layout if y.dim() else None))
        cast = [grad.to(y.dtype) for grad, y in zip(grads, outputs, strict=True)]
        leaves = [values[i] for i in wanted]
        return (*outputs, *torch.autograd.grad(outputs, leaves, cast, materialize_grads=True))

    def widened(x):
        x64 = x.to(exact_type).contiguous()
        return in_layout(x64, "channels_last") if is_channels_last(x) else x64

    results = run(op, inputs), run(reference, inputs), run(reference, map(widened, inputs))
    for got, plain, exact in zip(*results, strict=True):
        assert_accurate(got, plain, exact)
    assert all(map(torch.equal, inputs, before))
    return results[0]
