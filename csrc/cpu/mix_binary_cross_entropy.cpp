#include <numeric>

#include "cpu/label_masses.h"
#include "cpu/parallel.h"
#include "cpu/vector_math.h"

namespace adamix::kernels {
namespace {

int64_t row_cost(const Targets& targets) { return 4 * targets.classes + 64 * targets.plan.fold; }

template <class A, class Count>
ADAMIX_SHARED Vec<A> pos_weights(const void* values, int64_t at, Count lanes) {
  return values ? load(static_cast<const A*>(values) + at, lanes) : Vec<A>{} + 1;
}

template <class T>
Totals row_totals(const BinaryCrossEntropyArgs& args, int64_t row) {
  using A = Acc<T>;
  // In blocks, or a vocabulary's worth of roundings would add up.
  constexpr int64_t kBlock = 128 * kLanes<T>;
  const RowTerms<A> terms(args.targets, row);
  const BinaryLoss<A> floor = args.at_floor(terms);
  if (floor.mass == 0) return {};
  const T* logits = args.row<T>(row);
  const void* weights = args.pos_weight;
  const LossParts<A> of_labels = args.labels_loss<T>(terms);
  LossParts<double> sum{of_labels.hinge, of_labels.smooth};
  for (int64_t first = 0; first < args.targets.classes; first += kBlock) {
    LossParts<Vec<T>> block{};
    for_each_vector<T>(smaller(kBlock, args.targets.classes - first),
                       [&](int64_t at, auto lanes) __attribute__((always_inline)) {
                         const Vec<T> z = load(logits + first + at, lanes),
                                      weight = pos_weights<A>(weights, first + at, lanes);
                         const auto parts = floor.template value<VectorMath>(z, weight);
                         block = block +
                                 LossParts<Vec<T>>{parts.hinge, padded(parts.smooth, lanes, A{0})};
                       });
    sum = sum + LossParts<double>{sum_lanes(block.hinge), sum_lanes(block.smooth)};
  }
  return {sum.hinge + sum.smooth, floor.mass};
}

template <class T>
void backward_rows(const BinaryCrossEntropyBackwardArgs args, int64_t begin, int64_t end) {
  using A = Acc<T>;
  const Targets& targets = args.targets;
  const bool nontemporal = long_enough_for_nontemporal<T>(targets) &&
                           worth_nontemporal(2 * targets.rows() * targets.classes * sizeof(T));
  const A scale = args.scale<A>();
  LabelMasses<A> label_masses(targets);
  for (int64_t row = begin; row < end; ++row) {
    const RowTerms<A> terms(targets, row);
    const BinaryLoss<A> floor = args.at_floor(terms);
    if (floor.mass == 0) {
      std::fill_n(args.out<T>(row), targets.classes, round_to<T>(0));
      continue;
    }
    write_vectors(args.out<T>(row), targets.classes, nontemporal,
                  [=, logits = args.row<T>(row), weights = args.pos_weight](int64_t at, auto lanes)
                      __attribute__((always_inline)) {
                        return encode<T>(scale * floor.template slope<VectorMath>(
                                                     load(logits + at, lanes),
                                                     pos_weights<A>(weights, at, lanes)));
                      });
    label_masses.for_each(
        terms, [&](int64_t label, A mass) { args.write_label<T>(row, label, floor, mass); });
  }
}

}  // namespace

void mix_binary_cross_entropy(const BinaryCrossEntropyArgs& args, Context& context) {
  const int64_t rows = args.targets.rows();
  const auto totals = std::make_unique_for_overwrite<Totals[]>(rows);
  dispatch_floating(args.dtype, [&]<class T>(T) {
    parallel(context, rows, row_cost(args.targets), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) totals[row] = row_totals<T>(args, row);
    });
    args.finish<Acc<T>>(std::accumulate(totals.get(), totals.get() + rows, Totals{}));
  });
}

void mix_binary_cross_entropy_backward(const BinaryCrossEntropyBackwardArgs& args,
                                       Context& context) {
  dispatch_floating(args.dtype, [&]<class T>(T) {
    parallel(context, args.targets.rows(), row_cost(args.targets),
             [&](int64_t begin, int64_t end) { backward_rows<T>(args, begin, end); });
  });
}

}  // namespace adamix::kernels
