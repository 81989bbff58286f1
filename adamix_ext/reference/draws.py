"""The random numbers of a plan: the kernels' for a key, and else those of PyTorch's generator."""

from collections.abc import Sequence

import torch
from torch import Tensor

from adamix_ext.keys import random_source
from adamix_ext.private_torch import standard_gamma
from adamix_ext.reference import philox

# Over 95% of attempts are accepted, so all of these fail in one draw of 10^10.
_ATTEMPTS = 8


class KeyedDraws:
    def __init__(self, key: Tensor) -> None:
        self.key, self.device = key, key.device

    def uniforms(self, domain: int, rows: int, count: int) -> Sequence[Tensor]:
        """`count` tensors (rows,)."""
        ids = torch.arange(rows, device=self.device)
        quads = [philox.draw(self.key, domain, ids, quad) for quad in range((count + 3) // 4)]
        return [philox.uniform(quads[i // 4][i % 4]) for i in range(count)]

    def permutation(self, n: int) -> Tensor:
        return philox.permutation(n, self.key)

    def scaled_log_gamma(self, alpha: Tensor, columns: int) -> Tensor:
        """(rows, columns) of the variates of csrc/common/sample_plan.h, for `alpha` (rows, 1)."""
        attempt, row, column = (
            torch.arange(size, device=self.device) for size in (_ATTEMPTS, alpha.size(0), columns)
        )
        words = philox.draw(
            self.key, philox.DIRICHLET, row[:, None], column, attempt[:, None, None]
        )
        uniforms = map(philox.uniform, words[2:])
        return _first_accepted(alpha, philox.normals(words)[..., 0], *uniforms)


class GeneratorDraws:
    def __init__(self, generator: torch.Generator | None, device: torch.device | None) -> None:
        self.generator, self.device = generator, device

    def uniforms(self, domain: int, rows: int, count: int) -> Sequence[Tensor]:
        return self._empty(count, rows).uniform_(generator=self.generator).unbind()

    def permutation(self, n: int) -> Tensor:
        return torch.randperm(n, generator=self.generator, device=self.device)

    def scaled_log_gamma(self, alpha: Tensor, columns: int) -> Tensor:
        generator, shape = self.generator, (alpha.size(0), columns)
        try:
            boosted = standard_gamma((alpha + 1).expand(shape), generator)
        except NotImplementedError:  # as on MPS with torch 2.11
            normal = self._empty(_ATTEMPTS, *shape).normal_(generator=generator)
            uniforms = 1 - self._empty(2, _ATTEMPTS, *shape).uniform_(generator=generator)
            return _first_accepted(alpha, normal, *uniforms)
        # Gamma(α) is Gamma(α + 1) · U^(1/α).
        minus_log_uniform = self._empty(*shape).exponential_(generator=generator)
        return boosted.log() * alpha.clamp(max=1) - minus_log_uniform / alpha.clamp(min=1)

    def _empty(self, *shape: int) -> Tensor:
        return torch.empty(shape, dtype=torch.float32, device=self.device)


Draws = KeyedDraws | GeneratorDraws


def draws_for(key: Tensor | None, device: torch.device | None) -> Draws:
    source = random_source(key, device)
    return KeyedDraws(source) if isinstance(source, Tensor) else GeneratorDraws(source, device)


def _first_accepted(alpha: Tensor, normal: Tensor, threshold: Tensor, boost: Tensor) -> Tensor:
    """Marsaglia and Tsang's method, with its attempts along axis 0."""
    d = (torch.where(alpha < 1, alpha + 1, alpha) - 1 / 3).to(normal.dtype)
    t = (normal / (3 * d.sqrt())).clamp(min=-0.999999)
    log_root, square = (1 + t).float().log(), t.square()
    remainder = torch.where(
        square < 1e-3, square.square() * (0.2 * t - 0.25), t.log1p() - t + square * (0.5 - t / 3)
    )
    first = (threshold.log() < 3 * remainder * d).byte().argmax(0, keepdim=True)
    boosted = 3 * alpha * log_root + boost.log()
    return torch.where(alpha < 1, boosted, 3 * log_root).gather(0, first)[0]
