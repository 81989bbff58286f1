#include "cpu/parallel.h"
#include "cpu/peaks.h"
#include "cpu/simd.h"

namespace adamix::kernels {
namespace {

template <class T>
void forward_rows(const SoftLabelsArgs args, int64_t begin, int64_t end) {
  using A = Acc<T>;
  const Targets& targets = args.targets;
  Peaks<A> peaks(targets);
  const auto out_row = [&](int64_t row) {
    return static_cast<T*>(args.out) + row * targets.classes;
  };
  for (int64_t row = begin; peaks.few() && row < end; ++row) {
    const A floor = targets.floor_mass<A>(row);
    for_each_vector<T>(targets.classes, [&](int64_t at, auto lanes) {
      store(out_row(row) + at, floor + peaks.at(row, at), lanes);
    });
  }
  for (int64_t row = begin; !peaks.few() && row < end; ++row) {
    T* out = out_row(row);
    const A floor = targets.floor_mass<A>(row);
    const Stored<T> bits = encode<T>(Vec<T>{} + floor);
    for_each_vector<T>(targets.classes, [=](int64_t at, auto lanes) {
      write_bytes(out + at, bits, lanes, sizeof(T));
    });
    peaks.for_each(row, [&](int64_t label, A mass) { out[label] = round_to<T>(floor + mass); });
  }
}

}  // namespace

void soft_labels(const SoftLabelsArgs& args, Host& host) {
  const int64_t cost = args.targets.classes / 2 + 32 * args.targets.plan.fold;
  dispatch_floating(args.dtype, [&]<class T>(T) {
    parallel(host, args.targets.plan.rows, cost,
             [&](int64_t begin, int64_t end) { forward_rows<T>(args, begin, end); });
  });
}

void soft_labels_backward(const SoftLabelsBackwardArgs& args, Host& host) {
  const Plan& plan = args.targets.plan;
  const int64_t summed = args.targets.floor_share == 0 ? 0 : args.targets.classes;
  dispatch_floating(args.dtype, [&]<class T>(T) {
    parallel(host, plan.rows, summed + 32 * plan.fold, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const T* grad = args.grad.row<T>(row);
        Vec<T> sums{};
        for_each_vector<T>(summed, [&](int64_t at, auto lanes) { sums += load(grad + at, lanes); });
        for (int64_t j = 0; j < plan.fold; ++j) {
          args.write_entry<T>(row, row * plan.fold + j, sum_lanes(sums));
        }
      }
    });
  });
}

}  // namespace adamix::kernels
