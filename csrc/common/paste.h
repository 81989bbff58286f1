// Boxes of the sources, copied to boxes of the output, and scaled where their sizes differ.
#pragma once

#include "common/bounds.h"

namespace adamix {

// The most that a side, or the size of a corner's coordinate, may be.
constexpr int32_t kMostSide = 1 << 20;

// Along one axis: [from, from + count) of the source becomes [to, to + size) of the output.
struct Stretch {
  int32_t from, count, to, size;

  ADAMIX_SHARED bool holds(int32_t at) const { return at >= to && at < to + size; }
};

struct Window {
  Stretch y, x;

  ADAMIX_SHARED bool empty() const {
    return y.count <= 0 || x.count <= 0 || y.size <= 0 || x.size <= 0;
  }
  ADAMIX_SHARED bool is_scaled() const { return y.count != y.size || x.count != x.size; }
};

// A value is (1 - share) * source[first] + share * source[second]. Where one pixel gives all of it,
// that is both, by halves: a share of 0 would make NaN of an infinity.
template <class A>
struct Tap {
  int32_t first, second;
  A share;
};

// The taps of consecutive output positions. Whole numbers keep them exact on every device.
template <class A>
class Taps {
 public:
  ADAMIX_SHARED Taps(Stretch stretch, int32_t at, bool nearest)
      : from_(stretch.from),
        last_(stretch.count - 1),
        divisor_(2 * stretch.size),
        step_(stretch.count / stretch.size),
        rest_step_(2 * (stretch.count - step_ * stretch.size)),
        inverse_(A{1} / static_cast<A>(divisor_)),
        nearest_(nearest) {
    // The centre of `at` lies at odd * count / divisor in the source, where pixel i's is i + 1/2.
    const int32_t odd = 2 * (at - stretch.to) + 1;
    whole_ = static_cast<int32_t>(static_cast<A>(odd) * static_cast<A>(stretch.count) * inverse_);
    rest_ = static_cast<int32_t>(int64_t{odd} * stretch.count - int64_t{whole_} * divisor_);
    if (!nearest) rest_ -= stretch.size;
    ADAMIX_NO_UNROLL
    while (rest_ < 0) rest_ += divisor_, --whole_;
    ADAMIX_NO_UNROLL
    while (rest_ >= divisor_) rest_ -= divisor_, ++whole_;
  }

  // Outside the window, it is the tap of the nearest edge.
  ADAMIX_SHARED Tap<A> operator*() const {
    const int32_t first = from_ + smaller(larger(whole_, 0), last_);
    const bool between =
        !nearest_ && rest_ > 0 && static_cast<uint32_t>(whole_) < static_cast<uint32_t>(last_);
    return {first, first + between, between ? static_cast<A>(rest_) * inverse_ : A{0.5}};
  }

  ADAMIX_SHARED void operator++() {
    whole_ += step_, rest_ += rest_step_;
    if (rest_ >= divisor_) rest_ -= divisor_, ++whole_;
  }

 private:
  int32_t from_, last_, divisor_, step_, rest_step_;
  A inverse_;
  bool nearest_;
  int32_t whole_, rest_;
};

// A row is `planes` images, each of lines of pixels, each of `channels` values side by side.
struct PasteArgs {
  DType dtype;  // ids move as the floats of their width do under `nearest`
  Rows x;
  Plan plan;               // with no weights
  const int32_t* windows;  // (plan.rows, plan.fold, 8)
  int32_t planes, channels, height, width, out_height, out_width;
  bool nearest;
  uint64_t fill;  // its bits
  void* out;

  ADAMIX_SHARED Window window(int64_t entry) const {
    const int32_t* c = windows + 8 * entry;
    return {{c[0], c[2] - c[0], c[4], c[6] - c[4]}, {c[1], c[3] - c[1], c[5], c[7] - c[5]}};
  }

  // Whether its source box lies in the image, and its other box within reach.
  ADAMIX_SHARED bool is_valid(int64_t entry) const {
    bool valid = true;
    ADAMIX_UNROLL
    for (int i = 0; i < 4; ++i) {
      const int32_t from = windows[8 * entry + i], to = windows[8 * entry + 4 + i];
      valid &= from >= 0 && from <= (i % 2 ? width : height) && to >= -kMostSide && to <= kMostSide;
    }
    return valid;
  }

  template <class T>
  ADAMIX_SHARED T fill_as() const {
    T value;
    memcpy(static_cast<void*>(&value), &fill, sizeof(T));
    return value;
  }
};

}  // namespace adamix
