import helpers as h
import torch
from hypothesis import given
from hypothesis import strategies as st

from adamix_ext import fold_weights, reference


def test_known_values(backend):
    gammas = torch.tensor([[0.5, 0.75], [0.25, 0.0]], device=backend)
    assert fold_weights(gammas).tolist() == [[0.375, 0.375, 0.25], [0, 0, 1]]
    assert fold_weights(gammas[:, :0]).tolist() == [[1], [1]]


@given(
    rows=st.sampled_from([0, 1, 7, 16, 300]),
    steps=st.integers(1, 15),
    dtype=h.floating,
    layout=h.layouts,
)
def test_any_shape_layout_and_dtype(backend, rows, steps, dtype, layout):
    # The clamp leaves many gammas at exactly 0 and 1.
    gammas = h.in_layout(h.random_data((rows, steps), dtype, backend).add(0.5).clamp(0, 1), layout)
    h.check_against_reference(fold_weights, reference.fold_weights, [gammas], grad_layout=layout)
