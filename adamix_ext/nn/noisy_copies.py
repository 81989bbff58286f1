from typing import Any

import torch
from torch import Tensor, nn

from adamix_ext import noisy_copies
from adamix_ext.nn import nested
from adamix_ext.nn.streams import RandomModule, online_key, substream


class NoisyCopies(RandomModule):
    """Appends noisy copies to a batch, and repeats its targets: `x, y = noisy(x, y)`.

    In eval() it returns its arguments as they are.

    Args:
        copies: how many noisy copies each sample gets.
        std: in the units of `x`: a number, or a tensor or Parameter that broadcasts over a row.
        online: fresh noise at each call. Otherwise a sample always gets the same copies.
        original: whether the batch itself comes first.
        clip: (low, high) bounds on the copies.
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
        self.clip, self.seed = clip, seed

    def forward(self, x: Any, y: Any = None, *, row_ids: Tensor | None = None) -> Any:
        """Off-line, a sample is known by its `row_ids` entry or, without them, by its values."""
        if not self.training:
            return x if y is None else (x, y)
        lead = nested.lead_input(x)
        if self.online:
            key, row_ids = online_key(lead.device, self.generator), None
        else:
            key = torch.full((1,), self.seed, device=lead.device)
            row_ids = _hash_rows(lead) if row_ids is None else row_ids
        noised: list[tuple[Any, ...]] = []

        def repeat(tensor: Tensor, path: tuple[Any, ...]) -> Tensor:
            nested.expect_rows(tensor, lead.size(0), path)
            blocks = self.copies + int(self.original)
            return torch.cat([tensor] * blocks) if blocks else tensor[:0]

        def add_noise(tensor: Tensor, path: tuple[Any, ...]) -> Tensor:
            nested.expect_rows(tensor, lead.size(0), path)
            own_key = substream(key, len(noised))
            noised.append(path)
            return noisy_copies(
                tensor, self.copies, self.std, own_key, self.original, 0, row_ids, clip=self.clip
            )

        return nested.map_batch(x, y, add_noise, repeat)

    def extra_repr(self) -> str:
        return f"copies={self.copies}, online={self.online}"


def _hash_rows(x: Tensor) -> Tensor:
    """56 bits from the values of each row, by a multiply-add hash that wraps in int64."""
    bits = x.detach().unsqueeze(-1).flatten(1).float().contiguous().view(torch.int32)
    factors = torch.arange(1, bits.size(1) + 1, device=x.device) * 0x2545F4914F6CDD1D
    factors = (factors ^ factors >> 29) * 0x3C79AC492BA7B653 | 1
    return (bits * factors).sum(1) >> 8 & 2**56 - 1
