#include "cpu/parallel.h"
#include "cpu/peaks.h"
#include "cpu/vector_math.h"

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
ADAMIX_SHARED RowSums<A> row_sums(const CrossEntropyArgs& args, int64_t row, A max) {
  const T* logits = args.logits.row<T>(row);
  const A* class_weight = args.class_weight.row<A>(row);
  Vec<T> exp_sum{}, gap{}, total_weight{};
  for_each_vector<T>(args.targets.classes, [&](int64_t at, auto lanes) {
    const Vec<T> shifted = padded(load(logits + at, lanes) - max, lanes, A{0});
    exp_sum += padded(VectorMath::exp(shifted), lanes, A{0});
    if constexpr (Smoothed) {
      const Vec<T> weight = class_weights(class_weight, at, lanes);
      gap -= weighted(weight, shifted);
      total_weight += weight;
    }
  });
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
    RowSums<Acc<T>> sums[kMostRows];
    for (int64_t i = 0; i < count; ++i)
      sums[i].max = row_max(args.logits.row<T>(first + i), classes);
    for (int64_t i = 0; i < count; ++i)
      sums[i] = row_sums<T, Smoothed>(args, first + i, sums[i].max);
    for (int64_t i = 0; i < count; ++i) args.finish_row<T>(first + i, sums[i]);
  }
}

template <class T>
void backward_rows(const CrossEntropyBackwardArgs args, int64_t begin, int64_t end) {
  using A = Acc<T>;
  const Targets& targets = args.targets;
  Peaks<A> peaks(targets);
  for (int64_t row = begin; row < end; ++row) {
    const RowGradient<A> gradient = args.row_gradient<A>(row);
    for (int64_t j = 0; args.grad_weights && j < targets.plan.fold; ++j) {
      args.write_weight<T>(row, row * targets.plan.fold + j, gradient);
    }
    if (!args.grad_logits) continue;
    const T* logits = args.logits.row<T>(row);
    const A* class_weight = args.class_weight.row<A>(row);
    T* out = static_cast<T*>(args.grad_logits) + row * targets.classes;
    const auto write = [=](int64_t at, auto lanes, Vec<T> peak) {
      const Vec<T> p = VectorMath::exp(gradient.log_probability(load(logits + at, lanes)));
      store(out + at, gradient.at(p, class_weights(class_weight, at, lanes), peak), lanes);
    };
    if (peaks.few()) {
      for_each_vector<T>(targets.classes,
                         [&](int64_t at, auto lanes) { write(at, lanes, peaks.at(row, at)); });
      continue;
    }
    for_each_vector<T>(targets.classes,
                       [&](int64_t at, auto lanes) { write(at, lanes, Vec<T>{}); });
    peaks.for_each(row,
                   [&](int64_t label, A mass) { args.write_peak<T>(row, label, mass, gradient); });
  }
}

}  // namespace

void mix_cross_entropy(const CrossEntropyArgs& args, Host& host) {
  const int64_t rows = args.targets.plan.rows;
  dispatch_floating(args.dtype, [&]<class T>(T) {
    using A = Acc<T>;
    const auto forward =
        args.targets.floor_share == 0 ? forward_rows<T, false> : forward_rows<T, true>;
    parallel(host, rows, row_cost(args.targets),
             [&](int64_t begin, int64_t end) { forward(args, begin, end); });
    if (args.reduction == Reduction::None) return;
    const auto* stats = static_cast<const RowStats<A>*>(args.stats);
    double total = 0, count = 0;
    for (int64_t row = 0; row < rows; ++row) total += stats[row].loss, count += stats[row].count;
    args.finish_batch<A>(total, count);
  });
}

void mix_cross_entropy_backward(const CrossEntropyBackwardArgs& args, Host& host) {
  dispatch_floating(args.dtype, [&]<class T>(T) {
    parallel(host, args.targets.plan.rows, row_cost(args.targets),
             [&](int64_t begin, int64_t end) { backward_rows<T>(args, begin, end); });
  });
}

}  // namespace adamix::kernels
