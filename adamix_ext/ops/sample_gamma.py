from typing import Any

import torch
from torch import Tensor

from adamix_ext import reference
from adamix_ext.keys import new_key
from adamix_ext.layout import accumulation_type
from adamix_ext.ops import routing
from adamix_ext.tracing import needs_grad


@routing.public_op("sample_gamma(Tensor logits, Tensor? key=None) -> (Tensor, Tensor, Tensor)")
def sample_gamma(logits: Tensor, key: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
    """AdaMixUp's mixing coefficient: (α, Δ, _) = softmax(logits) and γ = α + Δ·U(0, 1).

    Returns (γ, α, Δ), each (B,) and float32, or float64 for float64 logits.

    Args:
        logits: (B, 3); it gets a gradient from all three results.
        key: one int64 on the device of `logits`; drawn from the default generator if None.
    """
    if routing.needs_reference(logits):
        return reference.sample_gamma(logits, key)
    key = new_key(logits.device) if key is None else key
    return (_SampleGamma.apply if needs_grad(logits) else _forward)(logits, key)


class _SampleGamma(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, key: Tensor) -> Any:
        ctx.save_for_backward(logits, key)
        ctx.set_materialize_grads(False)
        return _forward(logits, key)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor, None]:
        logits, key = ctx.saved_tensors
        if not routing.backward_is_differentiated():
            return _backward(*grads, logits, key), None
        zeros = logits.new_zeros(logits.size(0), dtype=accumulation_type(logits.dtype))
        filled = tuple(zeros if grad is None else grad for grad in grads)
        return routing.reference_gradients(
            lambda z: reference.sample_gamma(z, key), filled, logits
        )[0], None


def _fake_forward(logits: Tensor, key: Tensor) -> tuple[Tensor, ...]:
    dtype = accumulation_type(logits.dtype)
    return tuple(logits.new_empty(logits.size(0), dtype=dtype) for _ in range(3))


def _fake_backward(*inputs: Tensor) -> Tensor:
    *_, logits, _key = inputs
    return logits.new_empty(logits.shape)


_forward = routing.kernel("_sample_gamma", _fake_forward)
_backward = routing.kernel("_sample_gamma_backward", _fake_backward, main="logits")
