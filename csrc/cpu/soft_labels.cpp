#include "cpu/label_masses.h"
#include "cpu/parallel.h"
#include "cpu/planes.h"

namespace adamix::kernels {
namespace {

template <class T>
void few_classes(const SoftLabelsArgs args, int64_t begin, int64_t end) {
  const Targets& targets = args.targets;
  TileTerms<Acc<T>> tile(targets, smaller(end - begin, Transposed<T>::kRows));
  Transposed<T> soft;
  for (int64_t first = begin; first < end; first += tile.length) {
    tile.load(targets.place(first), end - first);
    for_each_class_batch<4>(targets.classes, [&](int64_t label, auto batch) {
      constexpr int kCount = decltype(batch)::value;
      for (int64_t at = 0; at < tile.length; at += kLanes<T>) {
        const auto label_masses = tile.template label_masses<kCount>(label, at);
        for (int i = 0; i < kCount; ++i) {
          store(soft.planes + (label + i) * soft.kStride + at,
                load(tile.floors() + at) + label_masses[i]);
        }
      }
    });
    soft.write({args.out, targets.positions * targets.classes, targets.classes, 1}, targets, tile);
  }
}

template <class T>
void forward_rows(const SoftLabelsArgs args, int64_t begin, int64_t end) {
  using A = Acc<T>;
  const Targets& targets = args.targets;
  TileTerms<A> tile(targets, end - begin);
  LabelMasses<A> label_masses(targets);
  const bool nontemporal = long_enough_for_nontemporal<T>(targets) &&
                           worth_nontemporal(targets.rows() * targets.classes * sizeof(T));
  for (int64_t first = begin; first < end; first += tile.length) {
    tile.load(targets.place(first), end - first);
    for (int64_t i = 0; i < tile.length; ++i) {
      T* out = static_cast<T*>(args.out) + (first + i) * targets.classes;
      const TileRow<A> terms = tile[i];
      const A floor = tile.floors()[i];
      const Stored<T> bits = encode<T>(Vec<T>{} + floor);
      write_vectors(out, targets.classes, nontemporal, [=](int64_t, auto) { return bits; });
      label_masses.for_each(terms,
                            [&](int64_t label, A mass) { out[label] = round_to<T>(floor + mass); });
    }
  }
}

}  // namespace

void soft_labels(const SoftLabelsArgs& args, Context& context) {
  const int64_t cost = args.targets.classes / 2 + 8 * args.targets.plan.fold;
  dispatch_floating(args.dtype, [&]<class T>(T) {
    const auto forward = args.targets.classes <= 12 ? few_classes<T> : forward_rows<T>;
    parallel(context, args.targets.rows(), cost,
             [&](int64_t begin, int64_t end) { forward(args, begin, end); });
  });
}

void soft_labels_backward(const SoftLabelsBackwardArgs& args, Context& context) {
  const Plan& plan = args.targets.plan;
  const int64_t summed = args.targets.floor_share == 0 ? 0 : args.targets.classes;
  dispatch_floating(args.dtype, [&]<class T>(T) {
    parallel(context, args.targets.rows(), summed + 32 * plan.fold,
             [&](int64_t begin, int64_t end) {
               for (int64_t row = begin; row < end; ++row) {
                 const T* grad = args.grad.row<T>(row);
                 const auto sum = sum_vectors<T>(
                     summed, [=](int64_t at, auto lanes) { return load(grad + at, lanes); });
                 const RowTerms<Acc<T>> terms(args.targets, row);
                 for (int64_t j = 0; j < plan.fold; ++j) args.write_term<T>(terms, j, sum);
               }
             });
  });
}

}  // namespace adamix::kernels
