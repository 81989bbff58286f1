#pragma once

#include "common/bounds.h"
#include "common/philox.h"
#include "common/scalar_math.h"

namespace adamix {

// Output pixel (y, x) shows source pixel (y + down, (flipped ? width - 1 - x : x) + right).
struct Crop {
  int64_t image;
  int32_t down, right;
  bool flipped;
};

struct LoadBatchArgs {
  DType dtype;
  Rows images;  // uint8 (image_count, height, width, channels)
  int64_t image_count;
  Ints rows;  // (batch,)
  int64_t batch;
  int32_t height, width, channels;
  const float* mean;   // (channels,), in grey levels
  const float* std;    // (channels,), in grey levels
  const int64_t* key;  // null when nothing is random
  int32_t pad;
  bool flip;
  void* out;  // (batch, height, width, channels)

  ADAMIX_SHARED int32_t length() const { return height * width * channels; }

  // Counted by image, so that a crop doesn't depend on the batch that it comes in.
  ADAMIX_SHARED Crop crop(int64_t row) const {
    const int64_t image = bounded(Bounded::ImageRow, rows[row], image_count);
    if (!key) return {image, 0, 0, false};
    const auto words = philox<ScalarMath>(
        {0, static_cast<uint32_t>(image), 0, domain_word(Domain::Crop, image)}, *key);
    return {image, shift(words.a), shift(words.b), flip && words.c >> 31};
  }

 private:
  ADAMIX_SHARED int32_t shift(uint32_t word) const {
    return static_cast<int32_t>(static_cast<uint64_t>(word) * (2 * pad + 1) >> 32) - pad;
  }
};

}  // namespace adamix
