// The loss where each class has a plane of positions: a vector's lanes are neighbouring rows.
#pragma once

#include <algorithm>

#include "cpu/loss_tile.h"
#include "cpu/planes.h"

namespace adamix {

// Calls body(tile) for neighbouring positions of one sample at a time. Their state stays in L1, and
// each plane gives a stretch long enough for the hardware prefetcher.
template <class A, class Body>
void for_each_plane_tile(const Targets& targets, Context& context, Body body) {
  const int64_t tiles = ceil_div(targets.positions, kTileRows);
  const int64_t width = ceil_div(ceil_div(targets.positions, tiles), 16) * 16;
  const int64_t cost = width * (2 * targets.classes + 16);
  parallel(context, targets.plan.rows * tiles, cost, [&](int64_t begin, int64_t end) {
    TileTerms<A> tile(targets, width);
    for (int64_t task = begin; task < end; ++task) {
      const int64_t sample = task / tiles, position = task % tiles * width;
      tile.load({sample * targets.positions + position, sample, position},
                smaller(width, targets.positions - position));
      body(tile);
    }
  });
}

template <class T, bool Weighted>
void planar_forward(const CrossEntropyArgs& args, const TileTerms<Acc<T>>& tile,
                    const Planes<T> planes, const Planes<Acc<T>> weights) {
  using A = Acc<T>;
  using Sums = RowSums<Vec<T>>;
  const int64_t length = tile.length;
  const int64_t vectors = ceil_div(length, kLanes<T>), classes = args.targets.classes;
  const auto add_classes = [&](Sums* to, int64_t begin, int64_t end) {
    for_each_class_batch<8>(
        end,
        [&](int64_t first, auto batch) {
          constexpr int kCount = decltype(batch)::value;
          for_each_vector<T>(length, [&](int64_t at, auto lanes) __attribute__((always_inline)) {
            Vec<T> logits[kCount];
            ADAMIX_UNROLL
            for (int i = 0; i < kCount; ++i) logits[i] = planes.values(first + i, at, lanes);
            Sums own = to[at / kLanes<T>];
            own.template add<VectorMath, kCount, Weighted>(
                logits, [&](int i) { return weights.repeated(first + i, at, lanes); });
            to[at / kLanes<T>] = own;
          });
        },
        begin);
  };
  // In blocks of about the square root of their number, or a vocabulary's roundings would add up.
  const int64_t block = larger<int64_t>(std::sqrt(classes) / 8, 16) * 8;
  Sums sums[kTileRows / kLanes<T>], part[kTileRows / kLanes<T>];
  for (int64_t first = 0; first < classes; first += block) {
    Sums* to = first == 0 ? sums : part;
    std::fill_n(to, vectors, Sums::template empty<A>());
    add_classes(to, first, smaller(first + block, classes));
    for (int64_t v = 0; first > 0 && v < vectors; ++v) sums[v].template merge<VectorMath>(part[v]);
  }
  finish_tile<T>(args, tile, sums);
}

// Writes the logits' gradient to `out`, whose planes lie as far apart as theirs.
template <class T, bool Weighted>
void planar_backward(const CrossEntropyBackwardArgs& args, const TileTerms<Acc<T>>& tile,
                     const Planes<T> planes, const Planes<Acc<T>> weights, T* out) {
  const TileGradients<T> gradients(args, tile);
  if (!args.grad_logits.data) return;
  const int64_t stride = planes.stride;
  const bool nontemporal = args.planar() && gradient_is_nontemporal<T>(args.targets) &&
                           stride * sizeof(T) % 64 == 0 &&
                           reinterpret_cast<uintptr_t>(out) % 64 == 0;
  for_each_class_batch<4>(args.targets.classes, [&](int64_t first, auto batch) {
    constexpr int kCount = decltype(batch)::value;
    for_each_vector<T>(tile.length, [&](int64_t at, auto lanes) __attribute__((always_inline)) {
      const auto label_masses = tile.template label_masses<kCount>(first, at);
      const auto gradient = gradients.vectors[at / kLanes<T>];
      ADAMIX_UNROLL
      for (int i = 0; i < kCount; ++i) {
        const int64_t offset = (first + i) * stride + at;
        const Vec<T> weight = Weighted ? weights.repeated(first + i, at, lanes) : Vec<T>{} + 1;
        const Stored<T> bits = encode<T>(gradient.template at<VectorMath>(
            planes.values(first + i, at, lanes), weight, label_masses[i]));
        // A narrower vector would leave each of the lines half written for a while.
        if (std::is_same_v<decltype(lanes), Whole> && sizeof(bits) == 64 && nontemporal) {
          write_nontemporal(out + offset, bits);
        } else {
          write_bytes(out + offset, bits, lanes, sizeof(T));
        }
      }
    });
  });
}

}  // namespace adamix
