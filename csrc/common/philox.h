// Philox4x32-10 (Salmon et al., SC 2011), and what is drawn from it.
//
// `Math` is ScalarMath on CUDA and VectorMath on the CPU. It names a word type U and a float
// type F, which hold one value or a vector of them.
#pragma once

#include "common/numbers.h"

namespace adamix {

// The top byte of the counter, so that no two ops share numbers under one key.
enum class Domain : uint32_t { Noise = 1, Gamma, Dirichlet, Permutation, Choice, Crop, Erase };

// Row ids fill counter word 1, and the rest of word 3.
constexpr int64_t kRowIdEnd = int64_t{1} << 56;

ADAMIX_SHARED uint32_t domain_word(Domain domain, int64_t row_id = 0) {
  return static_cast<uint32_t>(domain) << 24 | static_cast<uint32_t>(row_id >> 32);
}

template <class Math>
struct Words {
  typename Math::U a, b, c, d;
};

// A key as each round uses it. A loop over counters expands it once, beforehand.
struct RoundKeys {
  static constexpr int kRounds = 10;
  uint32_t low[kRounds], high[kRounds];

  ADAMIX_SHARED RoundKeys(uint64_t key) {
    ADAMIX_UNROLL
    for (uint32_t round = 0; round < kRounds; ++round) {
      low[round] = static_cast<uint32_t>(key) + round * 0x9E3779B9u;
      high[round] = static_cast<uint32_t>(key >> 32) + round * 0xBB67AE85u;
    }
  }
};

template <class Math>
ADAMIX_SHARED Words<Math> philox_round(const Words<Math>& words, const RoundKeys& keys, int round) {
  typename Math::U high_a, low_a, high_c, low_c;
  Math::multiply(words.a, 0xD2511F53u, high_a, low_a);
  Math::multiply(words.c, 0xCD9E8D57u, high_c, low_c);
  return {high_c ^ words.b ^ keys.low[round], low_c, high_a ^ words.d ^ keys.high[round], low_a};
}

// The counter is (position, row id, copy or attempt, domain word).
template <class Math>
ADAMIX_SHARED Words<Math> philox(Words<Math> counter, const RoundKeys& keys) {
  ADAMIX_UNROLL
  for (int round = 0; round < RoundKeys::kRounds; ++round)
    counter = philox_round(counter, keys, round);
  return counter;
}

// Four words for each of `rows`, which are below 2^32.
template <class Math>
ADAMIX_SHARED Words<Math> draw(uint64_t key, Domain domain, typename Math::U rows,
                               uint32_t position = 0, uint32_t attempt = 0) {
  const typename Math::U zero{};
  return philox<Math>({zero + position, rows, zero + attempt, zero + domain_word(domain)}, key);
}

// In (0, 1), and exact in float32.
template <class Math>
ADAMIX_SHARED typename Math::F uniform(typename Math::U word) {
  return (Math::to_float(word >> 9) + 0.5f) * 0x1p-23f;
}

// Box-Muller. 31 bits of radius reach 6.6 standard deviations.
template <class Math>
ADAMIX_SHARED void normal_pair(typename Math::U radius_word, typename Math::U angle_word,
                               typename Math::F& first, typename Math::F& second) {
  const auto radius = Math::normal_radius(Math::to_float(radius_word >> 1) * 0x1p-31f + 0x1p-32f);
  Math::cos_sin(angle_word, first, second);
  first *= radius;
  second *= radius;
}

}  // namespace adamix
