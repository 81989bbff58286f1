from torch import Tensor

from adamix_ext.layout import accumulation_type
from adamix_ext.reference import checks, philox
from adamix_ext.reference.draws import draws_for


def sample_gamma(logits: Tensor, key: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
    checks.expect_dtype("logits", logits, checks.FLOATING)
    checks.expect_axes("logits", logits, "B", "3")
    checks.expect_shape("logits", logits, (logits.size(0), 3))
    checks.expect_key(key)
    checks.expect_one_device({"logits": logits, "key": key}.items())
    shares = logits.to(accumulation_type(logits.dtype)).softmax(1)
    alpha, delta = shares[:, 0].clone(), shares[:, 1].clone()
    (uniform,) = draws_for(key, logits.device).uniforms(philox.GAMMA, logits.size(0), 1)
    return alpha + delta * uniform, alpha, delta
