#include "cpu/planar_loss.h"

namespace adamix::kernels {
namespace {

int64_t row_cost(const Targets& targets) { return 2 * targets.classes + 64 * targets.plan.fold; }

// Zero in the lanes past the row's end.
template <class A, class Count>
ADAMIX_SHARED Vec<A> class_weights(const A* class_weight, int64_t at, Count lanes) {
  return class_weight ? load(class_weight + at, lanes) : padded(Vec<A>{} + 1, lanes, A{0});
}

template <class T>
ADAMIX_SHARED Acc<T> row_max(const T* logits, int64_t classes) {
  using A = Acc<T>;
  constexpr A kLowest = -std::numeric_limits<A>::infinity();
  Vec<T> even = Vec<T>{} + kLowest, odd = even;
  for_each_vector<T>(classes, [&](int64_t at, auto lanes) {
    even = std::exchange(odd, larger(even, padded(load(logits + at, lanes), lanes, kLowest)));
  });
  return max_lanes(larger(even, odd));
}

template <class T, bool Smoothed, class A = Acc<T>>
ADAMIX_SHARED RowSums<A> row_sums(const CrossEntropyArgs& args, Place place, A max) {
  const T* logits = args.logits.at<T>(place);
  const A* class_weight = args.class_weight.at<A>(place);
  const int64_t classes = args.targets.classes;
  Vec<T> exp_sum{}, gap{}, total_weight{};
  // In blocks, or a vocabulary's worth of roundings would add up.
  constexpr int64_t kBlock = 128 * kLanes<T>;
  for (int64_t first = 0; first < classes; first += kBlock) {
    Vec<T> exps{}, gaps{}, weights{};
    for_each_vector<T>(smaller(kBlock, classes - first), [&](int64_t at, auto lanes) {
      const Vec<T> shifted = padded(load(logits + first + at, lanes) - max, lanes, A{0});
      exps += padded(VectorMath::exp(shifted), lanes, A{0});
      if constexpr (Smoothed) {
        const Vec<T> weight = class_weights(class_weight, first + at, lanes);
        gaps -= weighted(weight, shifted);
        weights += weight;
      }
    });
    exp_sum += exps, gap += gaps, total_weight += weights;
  }
  if (!Smoothed) return {max, sum_lanes(exp_sum), 0, 0};
  const A weight = class_weight ? sum_lanes(total_weight) : static_cast<A>(args.targets.classes);
  return {max, sum_lanes(exp_sum), sum_lanes(gap), weight};
}

// Two passes, since the second finds the row in cache and an online softmax needs more exps.
// A short row is one long chain of latencies, so several rows go through each pass together.
template <class T, bool Smoothed>
void forward_rows(const CrossEntropyArgs args, int64_t begin, int64_t end) {
  constexpr int64_t kMostRows = 32;
  const int64_t classes = args.targets.classes,
                together = smaller(ceil_div(2048, classes), kMostRows);
  for (int64_t first = begin; first < end; first += together) {
    const int64_t count = smaller(together, end - first);
    Place places[kMostRows];
    RowSums<Acc<T>> sums[kMostRows];
    Acc<T> logs[kMostRows] = {};
    for (int64_t i = 0; i < count; ++i) {
      places[i] = args.targets.place(first + i);
      sums[i].max = row_max(args.logits.at<T>(places[i]), classes);
    }
    for (int64_t i = 0; i < count; ++i) {
      sums[i] = row_sums<T, Smoothed>(args, places[i], sums[i].max);
      logs[i] = sums[i].exp_sum;
    }
    for (int64_t i = 0; i < count; i += kLanes<T>) {
      store(logs + i, VectorMath::log_of_sum(load(logs + i)));
    }
    for (int64_t i = 0; i < count; ++i) {
      args.finish_row<T>(RowTerms<Acc<T>>(args.targets, places[i]), sums[i], logs[i]);
    }
  }
}

template <class T>
void backward_rows(const CrossEntropyBackwardArgs args, int64_t begin, int64_t end) {
  using A = Acc<T>;
  const Targets& targets = args.targets;
  Peaks<A> peaks(targets);
  for (int64_t row = begin; row < end; ++row) {
    const RowTerms<A> terms(targets, row);
    const RowGradient<A> gradient = args.row_gradient(terms);
    for (int64_t j = 0; args.grad_weights && j < terms.count(); ++j) {
      args.write_weight<T>(terms, j, gradient.scale);
    }
    if (!args.grad_logits.data) continue;
    const T* logits = args.logits.at<T>(terms);
    const A* class_weight = args.class_weight.at<A>(terms);
    T* out = args.out<T>(terms);
    const auto write = [=](int64_t at, auto lanes, Vec<T> peak) {
      const Vec<T> weight = class_weights(class_weight, at, lanes);
      store(out + at, gradient.template at<VectorMath>(load(logits + at, lanes), weight, peak),
            lanes);
    };
    if (peaks.few() && !args.dense()) {
      for_each_vector<T>(targets.classes,
                         [&](int64_t at, auto lanes) { write(at, lanes, peaks.at(terms, at)); });
      continue;
    }
    for_each_vector<T>(targets.classes,
                       [&](int64_t at, auto lanes) { write(at, lanes, Vec<T>{}); });
    peaks.for_each(
        terms, [&](int64_t label, A mass) { args.write_peak<T>(terms, label, mass, gradient); });
  }
}

}  // namespace

void mix_cross_entropy(const CrossEntropyArgs& args, Host& host) {
  const int64_t rows = args.targets.rows();
  dispatch_floating(args.dtype, [&]<class T>(T) {
    using A = Acc<T>;
    if (args.planar()) {
      const auto forward =
          args.weighs_every_class() ? planar_forward<T, true> : planar_forward<T, false>;
      for_each_plane_tile(args.targets, host, [&](PlaneTile tile) { forward(args, tile); });
    } else {
      const auto forward =
          args.targets.floor_share == 0 ? forward_rows<T, false> : forward_rows<T, true>;
      parallel(host, rows, row_cost(args.targets),
               [&](int64_t begin, int64_t end) { forward(args, begin, end); });
    }
    if (args.reduction == Reduction::None) return;
    const auto* stats = static_cast<const RowStats<A>*>(args.stats);
    double total = 0, count = 0;
    for (int64_t row = 0; row < rows; ++row) total += stats[row].loss, count += stats[row].count;
    args.finish_batch<A>(total, count);
  });
}

void mix_cross_entropy_backward(const CrossEntropyBackwardArgs& args, Host& host) {
  dispatch_floating(args.dtype, [&]<class T>(T) {
    if (args.planar()) {
      const auto backward =
          args.weighs_every_class() ? planar_backward<T, true> : planar_backward<T, false>;
      return for_each_plane_tile(args.targets, host, [&](PlaneTile tile) { backward(args, tile); });
    }
    parallel(host, args.targets.rows(), row_cost(args.targets),
             [&](int64_t begin, int64_t end) { backward_rows<T>(args, begin, end); });
  });
}

}  // namespace adamix::kernels
