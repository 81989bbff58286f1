// A tile's scores with a plane for each class, so that a vector's lanes are rows.
#pragma once

#include "cpu/tile_terms.h"

namespace adamix {

template <class T>
struct Planes {
  const T* data;
  int64_t stride;
  bool by_row;  // otherwise a plane is one value, which all rows share

  // Of scores that already lie in planes, or that all rows share.
  static Planes of(const Scores& scores, Place first) {
    return {scores.at<T>(first), scores.class_stride, scores.position_stride != 0};
  }

  template <class Count>
  ADAMIX_SHARED Vec<T> values(int64_t label, int64_t at, Count lanes) const {
    return load(data + label * stride + at, lanes);
  }
  template <class Count>
  ADAMIX_SHARED Vec<T> repeated(int64_t label, int64_t at, Count lanes) const {
    return by_row ? values(label, at, lanes) : Vec<T>{} + data[label * stride];
  }
};

// Calls body(first class, count), with the count as a compile-time constant of up to Most.
template <int Most, class Body>
ADAMIX_SHARED void for_each_class_batch(int64_t classes, Body body, int64_t first = 0) {
  for (; first + Most <= classes; first += Most) body(first, std::integral_constant<int, Most>{});
  if constexpr (Most > 1) for_each_class_batch<Most / 2>(classes, body, first);
}

// Rows of a few classes would leave most lanes empty, so a tile of them is turned into planes.
template <class T>
class Transposed {
 public:
  static constexpr int64_t kMostClasses = 24, kRows = 128, kStride = kRows + 16;

  Planes<T> read(const Scores scores, const Targets& targets, const TileTerms<Acc<T>>& tile) {
    if (scores.sample_stride == 0 && scores.position_stride == 0) return Planes<T>::of(scores, {});
    for_each(scores, targets, tile, [](T* row, T* plane) { *plane = *row; });
    return {planes, kStride, true};
  }
  void write(const Scores scores, const Targets& targets, const TileTerms<Acc<T>>& tile) {
    for_each(scores, targets, tile, [](T* row, T* plane) { *row = *plane; });
  }

  alignas(64) T planes[kMostClasses * kStride];

 private:
  template <class Move>
  void for_each(const Scores scores, const Targets& targets, const TileTerms<Acc<T>>& tile,
                Move move) {
    tile.for_each_run(scores, [&](int64_t done, int64_t count, Place place, int64_t step) {
      T* rows = const_cast<T*>(scores.at<T>(place));
      for_each_class_batch<4>(targets.classes, [&](int64_t first, auto batch) {
        for (int64_t i = 0; i < count; ++i) {
          ADAMIX_UNROLL
          for (int c = 0; c < decltype(batch)::value; ++c) {
            move(rows + i * step + first + c, planes + (first + c) * kStride + done + i);
          }
        }
      });
    });
  }
};

}  // namespace adamix
