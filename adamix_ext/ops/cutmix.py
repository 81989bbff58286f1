from torch import Tensor

from adamix_ext import reference
from adamix_ext.ops import routing
from adamix_ext.ops.mix import fake_forward

_ARGUMENTS = "Tensor x, Tensor index, Tensor weights, Tensor boxes"


@routing.public_op(
    f"cutmix({_ARGUMENTS}) -> Tensor",
    f"cutmix.out({_ARGUMENTS}, *, Tensor(a!) out) -> Tensor(a!)",
)
def cutmix(
    x: Tensor, index: Tensor, weights: Tensor, boxes: Tensor, *, out: Tensor | None = None
) -> Tensor:
    """Row b is x[index[b, 0]], with box b taken from x[index[b, 1]].

    A row whose box is empty is blended by its weights, as in `mix`. So one call serves a batch
    that switches between CutMix and MixUp, and the same plan mixes its labels.

    Args:
        x: (N, ..., H, W) floating or uint8.
        index: (B, 2) source rows.
        weights: (B, 2).
        boxes: (B, 4) top, left, bottom and right; the last two are exclusive.
        out: (B, ..., H, W) to write into; it may be `x` itself.
    """
    if out is not None:
        return routing.write_into(out, cutmix, _forward_into, x, index, weights, boxes)
    if routing.transformed() or routing.needs_grad(x, weights):
        routing.refuse_uint8_gradient(x, "weights", weights)
        return reference.cutmix(x, index, weights, boxes)
    return _forward(x, index, weights, boxes)


_forward = routing.kernel("_cutmix", fake_forward)
_forward_into = routing.kernel("_cutmix_into", lambda *_: None)
