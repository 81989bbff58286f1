import helpers as h
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from adamix_ext import load_batch, reference


@given(
    image=st.tuples(st.integers(1, 33), st.integers(1, 33), st.integers(1, 5)),
    batch=st.sampled_from([0, 1, 9]),
    pad=st.sampled_from([0, 1, 4, 40]),
    flip=st.booleans(),
    dtype=st.sampled_from([torch.float32, torch.float16, torch.bfloat16]),
    layout=h.layouts,
)
def test_any_shape_layout_and_dtype(backend, image, batch, pad, flip, dtype, layout):
    images = h.random_data((6, *image), torch.uint8, backend, layout)
    mean, std = torch.rand(2, image[2], device=backend) * 100 + 20
    arguments = (
        images,
        torch.randint(6, (batch,), device=backend),
        mean,
        std,
        h.key_of(2, backend),
        pad,
        flip,
    )
    out = load_batch(*arguments, dtype)
    h.assert_accurate(
        out,
        reference.load_batch(*arguments, dtype),
        reference.load_batch(*arguments).double(),
    )
    assert out.is_contiguous(memory_format=torch.channels_last)


def test_every_crop_and_flip_is_equally_likely(backend):
    image = torch.arange(1, 17, dtype=torch.uint8, device=backend).view(4, 4)
    padded = F.pad(image, (1, 1, 1, 1)).float()
    crops = [padded[y : y + 4, x : x + 4] for y in range(3) for x in range(3)]
    choices = torch.stack(crops + [crop.flip(1) for crop in crops])
    zero, one = torch.tensor([[0.0], [1.0]], device=backend)
    rows = torch.arange(3600, device=backend)
    out = load_batch(
        image[None, :, :, None].expand(3600, 4, 4, 1), rows, zero, one, pad=1, flip=True
    )
    counts = (out == choices).flatten(2).all(2).sum(0)
    assert counts.sum() == 3600
    assert stats.chisquare(counts.cpu()).pvalue > 0.001
