// The loss where each class has a plane of positions: a vector's lanes are neighbouring rows.
#pragma once

#include <algorithm>

#include "cpu/parallel.h"
#include "cpu/peaks.h"
#include "cpu/vector_math.h"

namespace adamix {

// Neighbouring positions of one sample. Their state stays in L1, and each plane gives a stretch
// long enough for the hardware prefetcher.
struct PlaneTile {
  static constexpr int64_t kMostPositions = 1024;
  Place first;
  int64_t length;

  Place operator[](int64_t at) const { return {first.row + at, first.sample, first.position + at}; }
};

template <class Body>
void for_each_plane_tile(const Targets& targets, Host& host, Body body) {
  const int64_t tiles = ceil_div(targets.positions, PlaneTile::kMostPositions);
  const int64_t width = ceil_div(ceil_div(targets.positions, tiles), 16) * 16;
  const int64_t cost = width * (2 * targets.classes + 64);
  parallel(host, targets.plan.rows * tiles, cost, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t sample = task / tiles, position = task % tiles * width;
      body(PlaneTile{{sample * targets.positions + position, sample, position},
                     smaller(width, targets.positions - position)});
    }
  });
}

// Calls body(first class, count), with the count as a compile-time constant of up to Most.
template <int Most, class Body>
ADAMIX_SHARED void for_each_class_batch(int64_t classes, Body body, int64_t first = 0) {
  for (; first + Most <= classes; first += Most) body(first, std::integral_constant<int, Most>{});
  if constexpr (Most > 1) for_each_class_batch<Most / 2>(classes, body, first);
}

template <class A, class Count>
ADAMIX_SHARED Vec<A> plane_weights(const Scores& weights, Place place, int64_t label, Count lanes) {
  const A* from = weights.at<A>(place, label);
  return weights.position_stride ? load(from, lanes) : Vec<A>{} + *from;
}

template <class T, bool Weighted>
void planar_forward(const CrossEntropyArgs args, const PlaneTile tile) {
  using A = Acc<T>;
  using Sums = RowSums<Vec<T>>;
  Sums sums[PlaneTile::kMostPositions / kLanes<T>];
  std::fill_n(sums, ceil_div(tile.length, kLanes<T>), Sums::template empty<A>());
  for_each_class_batch<8>(args.targets.classes, [&](int64_t first, auto batch) {
    constexpr int kCount = decltype(batch)::value;
    for_each_vector<T>(tile.length, [&](int64_t at, auto lanes) {
      Vec<T> logits[kCount];
      ADAMIX_UNROLL
      for (int i = 0; i < kCount; ++i)
        logits[i] = load(args.logits.at<T>(tile[at], first + i), lanes);
      sums[at / kLanes<T>].template add<VectorMath, kCount, Weighted>(logits, [&](int i) {
        return plane_weights<A>(args.class_weight, tile[at], first + i, lanes);
      });
    });
  });
  for (int64_t at = 0; at < tile.length; at += kLanes<T>) {
    const Sums& of = sums[at / kLanes<T>];
    const Vec<T> log_sum = VectorMath::log_of_sum(of.exp_sum);
    for (int i = 0; i < smaller<int64_t>(kLanes<T>, tile.length - at); ++i) {
      args.finish_row<T>(RowTerms<A>(args.targets, tile[at + i]),
                         {of.max[i], of.exp_sum[i], of.gap[i], of.total_weight[i]}, log_sum[i]);
    }
  }
}

template <class T, bool Weighted>
void planar_backward(const CrossEntropyBackwardArgs args, const PlaneTile tile) {
  using A = Acc<T>;
  RowGradient<Vec<T>> gradients[PlaneTile::kMostPositions / kLanes<T>];
  gradients[(tile.length - 1) / kLanes<T>] = RowGradient<Vec<T>>{};
  for (int64_t at = 0; at < tile.length; ++at) {
    const RowTerms<A> terms(args.targets, tile[at]);
    const RowGradient<A> g = args.row_gradient(terms);
    auto& to = gradients[at / kLanes<T>];
    const int i = at % kLanes<T>;
    to.max[i] = g.max, to.log_sum[i] = g.log_sum;
    to.scale[i] = g.scale, to.mass[i] = g.mass, to.floor[i] = g.floor;
    for (int64_t j = 0; args.grad_weights && j < terms.count(); ++j) {
      args.write_weight<T>(terms, j, g.scale);
    }
  }
  if (!args.grad_logits.data) return;
  for_each_class_batch<4>(args.targets.classes, [&](int64_t first, auto batch) {
    for_each_vector<T>(tile.length, [&](int64_t at, auto lanes) {
      const auto gradient = gradients[at / kLanes<T>];
      ADAMIX_UNROLL
      for (int i = 0; i < decltype(batch)::value; ++i) {
        const int64_t label = first + i;
        const Vec<T> weight =
            Weighted ? plane_weights<A>(args.class_weight, tile[at], label, lanes) : Vec<T>{} + 1;
        const Vec<T> logit = load(args.logits.at<T>(tile[at], label), lanes);
        store(args.out<T>(tile[at], label), gradient.template at<VectorMath>(logit, weight), lanes);
      }
    });
  });
  Peaks<A> peaks(args.targets);
  for (int64_t at = 0; at < tile.length && !args.dense(); ++at) {
    const auto& of = gradients[at / kLanes<T>];
    const int i = at % kLanes<T>;
    const RowGradient<A> g{of.max[i], of.log_sum[i], of.scale[i], of.mass[i], of.floor[i]};
    peaks.for_each(RowTerms<A>(args.targets, tile[at]),
                   [&](int64_t label, A mass) { args.write_peak<T>(tile[at], label, mass, g); });
  }
}

}  // namespace adamix
