"""The kernels' random numbers in plain PyTorch, for the references. See csrc/common/philox.h."""

import math

import torch
from torch import Tensor

NOISE, GAMMA, DIRICHLET, PERMUTATION, CHOICE, CROP = range(1, 7)
_WORD = 0xFFFFFFFF

Words = tuple[Tensor, Tensor, Tensor, Tensor]


def philox(counter: Words, key: Tensor) -> Words:
    """Philox4x32-10, with each 32-bit word in an int64."""
    a, b, c, d = counter
    low, high = key.reshape(()) & _WORD, key.reshape(()) >> 32 & _WORD
    for _ in range(10):
        from_a, from_c = a * 0xD2511F53, c * 0xCD9E8D57
        a, c = (from_c >> 32 ^ b ^ low) & _WORD, (from_a >> 32 ^ d ^ high) & _WORD
        b, d = from_c & _WORD, from_a & _WORD
        low, high = low + 0x9E3779B9, high + 0xBB67AE85
    return a, b, c, d


def draw(
    key: Tensor, stream: int, rows: Tensor, position: Tensor | int = 0, copy: Tensor | int = 0
) -> Words:
    zero = torch.zeros_like(rows)
    return philox((zero + position, rows & _WORD, zero + copy, stream << 24 | rows >> 32), key)


def uniform(word: Tensor) -> Tensor:
    return ((word >> 9).float() + 0.5) * 2.0**-23


def normals(words: Words) -> Tensor:
    """Four float64 normals for each counter, along a new last axis."""
    a, b, c, d = words
    radius = (
        -2 * (((torch.stack((a, c), -1) >> 1).float() + 0.5) * 2.0**-31).double().log()
    ).sqrt()
    angle = torch.stack((b, d), -1).double() * (2 * math.pi * 2.0**-32)
    return torch.stack((radius * angle.cos(), radius * angle.sin()), -1).flatten(-2)
