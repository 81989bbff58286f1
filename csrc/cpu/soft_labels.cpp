#include "cpu/blend.h"
#include "cpu/parallel.h"
#include "cpu/peaks.h"
#include "cpu/simd.h"

namespace adamix::kernels {
namespace {

// Rows of at most one vector are built in a register, in one pass over their entries.
template <class T, class Fold>
void narrow_rows(const SoftLabelsArgs args, Fold fold, int64_t begin, int64_t end) {
  using A = Acc<T>;
  const Targets& targets = args.targets;
  const auto classes = lane_numbers<Vec<T>>(),
             floor = Vec<T>{} + static_cast<A>(targets.floor_share);
  const Vec<T> top = floor + static_cast<A>(targets.peak_share);
  for (int64_t row = begin; row < end; ++row) {
    const RowTerms<A> terms(targets, row);
    Vec<T> sum{};
    for (int64_t j = 0; j < fold; ++j) {
      const int64_t label = terms.label(j);
      if (label == kIgnored) continue;
      sum += terms.weight(j) * (classes == static_cast<A>(label) ? top : floor);
    }
    store(static_cast<T*>(args.out) + row * targets.classes, sum,
          static_cast<int>(targets.classes));
  }
}

template <class T>
void forward_rows(const SoftLabelsArgs args, int64_t begin, int64_t end) {
  using A = Acc<T>;
  const Targets& targets = args.targets;
  if (targets.classes <= kLanes<T>) {
    return with_count(targets.plan.fold,
                      [&](auto fold) { narrow_rows<T>(args, fold, begin, end); });
  }
  Peaks<A> peaks(targets);
  for (int64_t row = begin; row < end; ++row) {
    T* out = static_cast<T*>(args.out) + row * targets.classes;
    const RowTerms<A> terms(targets, row);
    const A floor = terms.floor_mass();
    const Stored<T> bits = encode<T>(Vec<T>{} + floor);
    for_each_vector<T>(targets.classes, [=](int64_t at, auto lanes) {
      write_bytes(out + at, bits, lanes, sizeof(T));
    });
    peaks.for_each(terms, [&](int64_t label, A mass) { out[label] = round_to<T>(floor + mass); });
  }
}

}  // namespace

void soft_labels(const SoftLabelsArgs& args, Host& host) {
  const int64_t cost = args.targets.classes / 2 + 32 * args.targets.plan.fold;
  dispatch_floating(args.dtype, [&]<class T>(T) {
    parallel(host, args.targets.rows(), cost,
             [&](int64_t begin, int64_t end) { forward_rows<T>(args, begin, end); });
  });
}

void soft_labels_backward(const SoftLabelsBackwardArgs& args, Host& host) {
  const Plan& plan = args.targets.plan;
  const int64_t summed = args.targets.floor_share == 0 ? 0 : args.targets.classes;
  dispatch_floating(args.dtype, [&]<class T>(T) {
    parallel(host, args.targets.rows(), summed + 32 * plan.fold, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const T* grad = args.grad.row<T>(row);
        Vec<T> sums{};
        for_each_vector<T>(summed, [&](int64_t at, auto lanes) { sums += load(grad + at, lanes); });
        const RowTerms<Acc<T>> terms(args.targets, row);
        for (int64_t j = 0; j < plan.fold; ++j) args.write_term<T>(terms, j, sum_lanes(sums));
      }
    });
  });
}

}  // namespace adamix::kernels
