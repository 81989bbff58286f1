// A keyed permutation of [0, n) that any thread can evaluate at any point, with no sort.
#pragma once

#include "common/philox.h"
#include "common/scalar_math.h"

namespace adamix {

// A Feistel network over the next power of two, applied again to values that land outside.
class Permutation {
 public:
  ADAMIX_SHARED Permutation(uint32_t n, uint64_t key)
      : n_(n), keys_(draw<ScalarMath>(key, Domain::Permutation, 0)) {
    int bits = 4;  // a narrower network mixes too slowly
    while ((uint64_t{1} << bits) < n) ++bits;
    low_bits_ = bits / 2;
    high_bits_ = bits - low_bits_;
  }

  // `position` must be below n.
  template <class Math, class U = typename Math::U>
  ADAMIX_SHARED U at(U position) const {
    // The network makes only even permutations, and a circle of odd length keeps that bias. So
    // half of the keys swap its first two places.
    const uint32_t swap = n_ > 1 ? n_ & (keys_.a ^ keys_.d >> 31) & 1 : 0;
    U value = shuffle<U>(position < 2 ? position ^ swap : position);
    while (Math::any(value >= n_)) value = value >= n_ ? shuffle(value) : value;
    return value;
  }

 private:
  template <class U>
  static ADAMIX_SHARED U hash(U value, uint32_t key, int bits) {
    value = (value ^ key) * 0x85EBCA6Bu;
    return ((value ^ (value >> 15)) * 0xC2B2AE35u) >> (32 - bits);
  }

  template <class U>
  ADAMIX_SHARED U shuffle(U value) const {
    U high = value >> low_bits_, low = value & ((1u << low_bits_) - 1);
    for (uint32_t pass = 0; pass < 3; ++pass) {
      const uint32_t offset = pass * 0x9E3779B9u;
      high ^= hash(low, keys_.a + offset, high_bits_);
      low ^= hash(high, keys_.b + offset, low_bits_);
      high ^= hash(low, keys_.c + offset, high_bits_);
      low ^= hash(high, keys_.d + offset, low_bits_);
    }
    return high << low_bits_ | low;
  }

  uint32_t n_;
  Words<ScalarMath> keys_;
  int low_bits_, high_bits_;
};

}  // namespace adamix
