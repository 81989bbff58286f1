// From stored images to a model's input: shift and flip each source, mix, normalise, erase, and add
// noise.
#pragma once

#include "common/noisy_copies.h"
#include "common/scalar_math.h"

namespace adamix {

// One term of a mix. Output pixel (y, x) shows its pixel (y + down, (flipped ? width - 1 - x : x) +
// right), or black where it has none.
struct alignas(16) Source {
  int64_t start;  // of its image, in elements
  int32_t down, right;
  float weight;
  bool flipped;

  ADAMIX_SHARED bool is_moved() const { return down != 0 || right != 0 || flipped; }
};

struct alignas(16) Rectangle {
  int32_t top, left, bottom, right;

  ADAMIX_SHARED bool empty() const { return top >= bottom || left >= right; }
};

struct LoadBatchArgs {
  DType image_type, dtype;
  Rows images;
  int64_t image_count;
  bool interleaved_in, interleaved_out;  // whether a pixel's channels lie side by side
  int32_t height, width, channels;
  Ints rows;           // (plan.sources,): the images that the plan mixes, or null for 0, 1, 2, ...
  Plan plan;           // with no index, each row is its own source
  Ints boxes;          // (plan.rows, 4), or null
  const float* mean;   // (channels,)
  const float* std;    // (channels,)
  const int64_t* key;  // null when nothing is random
  int32_t pad;
  bool flip;
  float erase;  // the chance that a row loses a box
  // An erased value is erase_value + erase_std * z, and any other gets noise_std * z added.
  float erase_value, erase_std, noise_std;
  void* out;

  ADAMIX_SHARED int32_t length() const { return height * width * channels; }

  // A crop is counted by image, so that it doesn't depend on the batch that it comes in.
  ADAMIX_SHARED Source source(int64_t entry) const {
    const int64_t number = plan.index.data ? source_of(plan, entry) : entry;
    const int64_t image =
        rows.data ? bounded(Bounded::ImageRow, rows[number], image_count) : number;
    const float weight = plan.index.data ? plan.weight<float>(entry) : 1;
    if (pad == 0 && !flip) return {image * images.stride, 0, 0, weight, false};
    const auto words = philox<ScalarMath>(
        {0, static_cast<uint32_t>(image), 0, domain_word(Domain::Crop, image)}, *key);
    return {image * images.stride, below(2 * pad + 1, words.a) - pad,
            below(2 * pad + 1, words.b) - pad, weight, flip && words.c >> 31};
  }

  // What a row takes from its second source. Where that is empty, it is blended.
  ADAMIX_SHARED Rectangle cut(int64_t row) const {
    if (!boxes.data) return {};
    const auto edge = [&](int corner, int64_t size) {
      return static_cast<int32_t>(smaller(larger<int64_t>(boxes[4 * row + corner], 0), size));
    };
    return {edge(0, height), edge(1, width), edge(2, height), edge(3, width)};
  }

  // Random erasing (Zhong et al., 2020), with timm's ranges. A box that doesn't fit is drawn again.
  ADAMIX_SHARED Rectangle erased(int64_t row) const {
    constexpr float kLeastArea = 0.02f, kMostArea = 1.0f / 3, kLogAspect = 1.2039728f;  // 1 / 0.3
    constexpr uint32_t kAttempts = 10;
    const auto words = [&](uint32_t position) {
      return draw<ScalarMath>(*key, Domain::Erase, static_cast<uint32_t>(row), position);
    };
    if (erase == 0 || !(uniform<ScalarMath>(words(0).a) < erase)) return {};
    for (uint32_t attempt = 1; attempt <= kAttempts; ++attempt) {
      const auto drawn = words(attempt);
      const float share = kLeastArea + (kMostArea - kLeastArea) * uniform<ScalarMath>(drawn.a);
      const float side = ScalarMath::sqrt(share * static_cast<float>(height * width));
      const float stretch = ScalarMath::exp(kLogAspect * (uniform<ScalarMath>(drawn.b) - 0.5f));
      const auto lines = static_cast<int32_t>(side * stretch + 0.5f);
      const auto columns = static_cast<int32_t>(side / stretch + 0.5f);
      if (lines >= height || columns >= width) continue;
      const int32_t top = below(height - lines + 1, drawn.c),
                    left = below(width - columns + 1, drawn.d);
      return {top, left, top + lines, left + columns};
    }
    return {};
  }

 private:
  static ADAMIX_SHARED int32_t below(int32_t end, uint32_t word) {
    return static_cast<int32_t>(static_cast<uint64_t>(word) * static_cast<uint32_t>(end) >> 32);
  }
};

// Calls body(T{}) with the C++ type of a dtype whose sums are float32.
template <class Body>
void dispatch_image(DType dtype, Body body) {
  dispatch_data(dtype, [&]<class T>(T) {
    if constexpr (!std::is_same_v<T, double>) body(T{});
  });
}

}  // namespace adamix
