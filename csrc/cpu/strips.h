#pragma once

#include "cpu/parallel.h"

namespace adamix {

// Columns [begin, begin + length) of every row.
struct Strip {
  int64_t number, begin, length;
};

// Rows are cut into strips, and the work walks down all rows of one strip before the next, so that
// a source which several mixes use is still in cache.
class Strips {
 public:
  Strips(int64_t row_length, int64_t widest)
      : row_length_(row_length),
        width_(ceil_div(ceil_div(row_length, ceil_div(row_length, widest)), 64) * 64) {}

  // Long enough for the hardware prefetcher, and short enough for `rows` of them to stay in cache.
  template <class T>
  static Strips cached(int64_t rows, int64_t row_length) {
    constexpr int64_t kSize = sizeof(T);
    if (row_length * kSize <= 2 * kLeastBytes) return {row_length, row_length};
    return {row_length, smaller(larger(kCacheBytes / rows, kLeastBytes), kMostBytes) / kSize};
  }

  int64_t count() const { return ceil_div(row_length_, width_); }
  int64_t width() const { return smaller(width_, row_length_); }
  Strip operator[](int64_t number) const {
    return {number, number * width_, smaller(width_, row_length_ - number * width_)};
  }

  // Calls body(strip, first_row, end_row) in parallel; an element costs `cost`.
  template <class Body>
  void for_each(Context& context, int64_t rows, int64_t cost, Body body) const {
    parallel(context, count() * rows, (width() + 32) * cost, [&](int64_t begin, int64_t end) {
      while (begin < end) {
        const int64_t row = begin % rows, taken = smaller(rows - row, end - begin);
        body((*this)[begin / rows], row, row + taken);
        begin += taken;
      }
    });
  }

 private:
  static constexpr int64_t kCacheBytes = 512 << 10, kLeastBytes = 8 << 10, kMostBytes = 64 << 10;
  int64_t row_length_, width_;
};

}  // namespace adamix
