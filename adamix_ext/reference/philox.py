"""The kernels' random numbers in plain PyTorch, for the references. See csrc/common/philox.h."""

import math

import torch
from torch import Tensor

NOISE, GAMMA, DIRICHLET, PERMUTATION, CHOICE, CROP, ERASE = range(1, 8)
_WORD = 0xFFFFFFFF

Words = tuple[Tensor, Tensor, Tensor, Tensor]


def philox(counter: Words, key: Tensor) -> Words:
    """Philox4x32-10, with each 32-bit word in an int64."""
    # Without the ^ 0, Inductor folds the first products into a 32-bit index, which Triton refuses.
    a, b, c, d = (word ^ 0 for word in counter)
    low, high = key.reshape(()) & _WORD, key.reshape(()) >> 32 & _WORD
    for _ in range(10):
        from_a, from_c = a * 0xD2511F53, c * 0xCD9E8D57
        a, c = (from_c >> 32 ^ b ^ low) & _WORD, (from_a >> 32 ^ d ^ high) & _WORD
        b, d = from_c & _WORD, from_a & _WORD
        low, high = low + 0x9E3779B9, high + 0xBB67AE85
    return a, b, c, d


def draw(
    key: Tensor, domain: int, rows: Tensor, position: Tensor | int = 0, copy: Tensor | int = 0
) -> Words:
    zero = torch.zeros_like(rows)
    return philox((zero + position, rows & _WORD, zero + copy, domain << 24 | rows >> 32), key)


def uniform(word: Tensor) -> Tensor:
    return ((word >> 9).float() + 0.5) * 2.0**-23


def _widened(x: Tensor) -> Tensor:
    """Apple's GPUs, and many of Intel's, have no float64."""
    return x.double() if x.is_cpu or x.is_cuda else x.float()


def normals(words: Words) -> Tensor:
    """Four normals for each counter, along a new last axis."""
    a, b, c, d = words
    below_one = ((torch.stack((a, c), -1) >> 1).float() + 0.5) * 2.0**-31
    radius = (-2 * _widened(below_one).log()).sqrt()
    angle = _widened(torch.stack((b, d), -1)) * (2 * math.pi * 2.0**-32)
    return torch.stack((radius * angle.cos(), radius * angle.sin()), -1).flatten(-2)


def permutation(n: int, key: Tensor) -> Tensor:
    """The keyed Feistel network of csrc/common/permutation.h, at every place below `n`."""
    bits = 4
    while n > 1 << bits:  # a symbolic size has no bit_length
        bits += 1
    low_bits, high_bits = bits // 2, bits - bits // 2
    keys = draw(key, PERMUTATION, key.new_zeros(()))

    def scramble(value: Tensor, round_key: Tensor, width: int) -> Tensor:
        value = (value ^ round_key) * 0x85EBCA6B & _WORD
        return ((value ^ value >> 15) * 0xC2B2AE35 & _WORD) >> 32 - width

    places = torch.arange(1 << bits, device=key.device)
    high, low = places >> low_bits, places & (1 << low_bits) - 1
    for offset in range(0, 3 * 0x9E3779B9, 0x9E3779B9):
        for first, second in keys[:2], keys[2:]:
            high = high ^ scramble(low, first + offset, high_bits)
            low = low ^ scramble(high, second + offset, low_bits)
    # A value of n or more goes through the network again. Each step here doubles the passes.
    values = high << low_bits | low
    for _ in range(bits):
        values = torch.where(values >= n, values[values], values)
    swap = (keys[0] ^ keys[3] >> 31) & (n % 2 if n > 1 else 0)
    return values[torch.where(places < 2, places ^ swap, places)[:n]]
