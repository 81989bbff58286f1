#pragma once

#include "common/noisy_copies.h"
#include "cpu/vector_math.h"

namespace adamix {

constexpr int64_t kMostQuads = 256;

template <int First>
constexpr int alternating_lane(int lane) {
  return First + lane / 2 + lane % 2 * kLanes<float>;
}

// Interleaves two vectors.
ADAMIX_SHARED std::array<Vec<float>, 2> zip(Vec<float> a, Vec<float> b) {
  return {shuffle<alternating_lane<0>>(a, b), shuffle<alternating_lane<kLanes<float> / 2>>(a, b)};
}

// Philox of Count vectors of counters. A round waits for the one before, so they take turns.
template <int Count, class CounterAt>
ADAMIX_SHARED void philox_together(Words<VectorMath>* to, int64_t first, const RoundKeys& keys,
                                   CounterAt counter_at) {
  Words<VectorMath> words[Count];
  ADAMIX_UNROLL
  for (int i = 0; i < Count; ++i) words[i] = counter_at((first + i) * kLanes<float>);
  ADAMIX_UNROLL
  for (int round = 0; round < RoundKeys::kRounds; ++round) {
    ADAMIX_UNROLL
    for (int i = 0; i < Count; ++i) words[i] = philox_round(words[i], keys, round);
  }
  ADAMIX_UNROLL
  for (int i = 0; i < Count; ++i) to[first + i] = words[i];
}

// Writes four normals for each of up to kMostQuads quads, in whole vectors of quads, and then a
// vector of zeros. counter_at(q) gives the Philox counters of the vector from quad q on.
template <class CounterAt>
ADAMIX_SHARED void draw_normals(float* normals, int64_t quads, const RoundKeys& keys,
                                CounterAt counter_at) {
  constexpr int kWidth = kLanes<float>, kTogether = 4;
  // In two steps, each chain is short enough for the processor to overlap it with the next.
  Words<VectorMath> words[kMostQuads / kWidth];
  const int64_t vectors = ceil_div(quads, kWidth);
  int64_t v = 0;
  for (; v + kTogether <= vectors; v += kTogether)
    philox_together<kTogether>(words, v, keys, counter_at);
  for (; v < vectors; ++v) philox_together<1>(words, v, keys, counter_at);
  int64_t q = 0;
  for (; q < quads; q += kWidth) {
    Vec<float> z[kQuad];
    quad_normals(words[q / kWidth], z);
    // Lane i of z[j] belongs at element 4 * i + j.
    const auto even = zip(z[0], z[2]), odd = zip(z[1], z[3]);
    const std::array ordered{zip(even[0], odd[0]), zip(even[1], odd[1])};
    for (int i = 0; i < kQuad; ++i) store(normals + q * kQuad + i * kWidth, ordered[i / 2][i % 2]);
  }
  store(normals + q * kQuad, Vec<float>{});
}

}  // namespace adamix
