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

// Writes four normals for each of up to kMostQuads quads, in whole vectors of quads, and then a
// vector of zeros. words_at(q) gives the Philox words of the vector from quad q on.
template <class WordsAt>
ADAMIX_SHARED void draw_normals(float* normals, int64_t quads, WordsAt words_at) {
  constexpr int kWidth = kLanes<float>;
  // In two loops, each chain is short enough for the processor to overlap it with the next.
  Words<VectorMath> words[kMostQuads / kWidth];
  for (int64_t q = 0; q < quads; q += kWidth) words[q / kWidth] = words_at(q);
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
