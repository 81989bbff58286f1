from typing import Any

import torch
from torch import Tensor, nn

from adamix_ext.keys import subkey
from adamix_ext.layout import accumulation_type
from adamix_ext.nn import checks, tv_types
from adamix_ext.nn.augmentation import Augmentation
from adamix_ext.nn.batch import Batch
from adamix_ext.nn.randomness import online_key
from adamix_ext.nn.roles import Roles, checked_roles
from adamix_ext.nn.schema import Field
from adamix_ext.ops.noisy_copies import noisy_copies

# Below this std, rounding to grey levels leaves nine pixels in ten as they were.
_LEAST_LEVELS = 0.3


class NoisyCopies(Augmentation):
    """Appends noisy copies to a batch, and repeats its targets: `x, y = noisy(x, y)`.

    In eval() it returns its arguments as they are.

    Args:
        copies: how many noisy copies each sample gets.
        std: in the units of `x`: a number, or a tensor or Parameter that broadcasts over a row.
        online: fresh noise at each call. Otherwise a sample always gets the same copies.
        original: whether the batch itself comes first.
        clip: (low, high) bounds on the copies.
        roles: as in `Mixer`. An `input` gets noise, and all else is repeated.
        seed: the key of the off-line noise.
        generator: the source of the on-line keys, in place of the default generator.
    """

    def __init__(
        self,
        copies: int,
        std: float | Tensor,
        *,
        online: bool = True,
        original: bool = True,
        clip: tuple[float, float] | None = None,
        roles: Roles | None = None,
        seed: int = 0,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__(generator)
        if copies < 0:
            raise ValueError(f"adamix: copies must be at least 0, got {copies}")
        if not isinstance(std, Tensor) and not std >= 0:
            raise ValueError(f"adamix: std must be at least 0, got {std}")
        self.std: float | Tensor
        if isinstance(std, Tensor) and not isinstance(std, nn.Parameter):
            self.register_buffer("std", std)
        else:
            self.std = std
        self.copies, self.online, self.original = copies, online, original
        self.clip, self.seed, self.roles = clip, seed, checked_roles(roles)

    def forward(
        self,
        x: Any,
        y: Any = None,
        *,
        row_ids: Tensor | None = None,
        std: float | Tensor | None = None,
    ) -> Any:
        """Returns (x, y) with their copies; without `y`, `x` alone.

        Args:
            row_ids: off-line, a sample is known by its entry here or, without them, by its values.
            std: for this batch, in place of the module's. With the rank of `x`, as (B, 1, ...), it
                has a value for each sample.
        """
        if not self._is_training():
            return x if y is None else (x, y)
        batch = Batch(x, y, self.roles, use="noise")
        main_input, scale = batch.main_input, self.std if std is None else std
        if self.online:
            key, row_ids = online_key(main_input.device, self.generator), None
        else:
            key = torch.full((1,), self.seed, device=main_input.device)
            row_ids = _hash_rows(main_input) if row_ids is None else row_ids
        blocks = self.copies + int(self.original)
        noised: list[Field] = []

        def extend(field: Field, value: Any) -> Any:
            if field.role != "input":
                return batch.repeat(field, value, blocks)
            if value.dtype == torch.uint8:
                _expect_visible(scale, field)
            options = scale, subkey(key, len(noised)), self.original, 0, row_ids
            noised.append(field)
            out = noisy_copies(tv_types.plain(value), self.copies, *options, clip=self.clip)
            return out.as_subclass(type(value)) if tv_types.kind_of(value) else out

        return batch.map(extend)

    def extra_repr(self) -> str:
        return f"copies={self.copies}, online={self.online}"


def _expect_visible(std: float | Tensor, field: Field) -> None:
    message = (
        f"{field.where} is uint8, so std is in grey levels, and noise below {_LEAST_LEVELS} would "
        "round away. Multiply std by 255, or convert the input to a floating dtype"
    )
    if isinstance(std, Tensor):
        checks.expect_all((std == 0).all() | (std.abs() >= _LEAST_LEVELS).any(), message)
    elif 0 < std < _LEAST_LEVELS:
        raise ValueError(f"adamix: {message}")


def _hash_rows(x: Tensor) -> Tensor:
    """56 bits from the values of each row, by a multiply-add hash that wraps in int64."""
    values = x.detach().unsqueeze(-1).flatten(1).to(accumulation_type(x.dtype))
    bits = values.contiguous().view(torch.int32)
    # Without the ^ 0, Inductor folds the product into a 32-bit index, which Triton refuses.
    factors = (torch.arange(1, bits.size(1) + 1, device=x.device) ^ 0) * 0x2545F4914F6CDD1D
    factors = (factors ^ factors >> 29) * 0x3C79AC492BA7B653 | 1
    return (bits * factors).sum(1) >> 8 & 2**56 - 1
