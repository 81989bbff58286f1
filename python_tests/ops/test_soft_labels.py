import helpers as h
import torch
from hypothesis import given
from hypothesis import strategies as st

from adamix_ext import reference, soft_labels


def test_known_values(backend):
    labels = torch.tensor([0, 3, -100], device=backend)
    index = torch.tensor([[0, 1], [1, 1], [0, 2]], device=backend)
    weights = torch.tensor([[0.75, 0.25]] * 3, device=backend)
    assert soft_labels(labels, index, weights, 4, smoothing=0.5).tolist() == [
        [0.5, 0.125, 0.125, 0.25],
        [0.125, 0.125, 0.125, 0.625],
        [0.46875, 0.09375, 0.09375, 0.09375],
    ]


@given(
    sizes=st.tuples(st.integers(1, 9), st.integers(0, 9), st.sampled_from([1, 2, 3, 16])),
    classes=st.sampled_from([1, 2, 10, 100, 1000, 21_843]),
    types=st.tuples(h.integers, h.floating),
    options=st.tuples(st.sampled_from([0.0, 0.1, 1.0]), st.sampled_from([-100, 0])),
    layout=h.layouts,
)
def test_any_shape_layout_and_dtype(backend, sizes, classes, types, options, layout):
    labels = torch.randint(classes, sizes[:1], dtype=types[0], device=backend)
    labels[1::3] = options[1]
    index, weights = h.random_plan(*sizes, backend, *types)
    h.check_against_reference(
        lambda w: soft_labels(h.in_layout(labels, "strided"), index, w, classes, *options),
        lambda w: reference.soft_labels(labels, index, w, classes, *options),
        [h.in_layout(weights, layout)],
        grad_layout=layout,
    )
