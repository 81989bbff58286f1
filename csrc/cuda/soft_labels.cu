#include "cuda/pack.cuh"
#include "cuda/peaks.cuh"

namespace adamix::kernels {
namespace {

template <class T>
__global__ void __launch_bounds__(kBlock) soft_labels_kernel(const SoftLabelsArgs args) {
  using A = Acc<T>;
  const Targets& targets = args.targets;
  const int64_t row = group_row();
  if (row >= targets.plan.rows) return;
  T* out = static_cast<T*>(args.out) + row * targets.classes;
  const A floor = targets.floor_mass<A>(row);
  const T rounded = round_to<T>(floor);
  for_each_pack(out, targets.classes, [&](int64_t at, auto width) {
    Pack<T, decltype(width)::value> pack{};
    ADAMIX_UNROLL
    for (int i = 0; i < decltype(width)::value; ++i) pack.set(i, rounded);
    pack.store(out + at);
  });
  for_each_peak<A>(targets, row,
                   [&](int64_t label, A mass) { out[label] = round_to<T>(floor + mass); });
}

template <class T>
__global__ void __launch_bounds__(kBlock)
    soft_labels_backward_kernel(const SoftLabelsBackwardArgs args, int64_t summed) {
  const Plan& plan = args.targets.plan;
  const int64_t row = group_row();
  if (row >= plan.rows) return;
  const T* grad = args.grad.row<T>(row);
  Acc<T> sum = 0;
  for_each_pack(grad, summed, [&](int64_t at, auto width) {
    constexpr int kWidth = decltype(width)::value;
    const auto pack = Pack<T, kWidth>::load(grad + at);
    ADAMIX_UNROLL
    for (int i = 0; i < kWidth; ++i) sum += pack[i];
  });
  sum = group_reduce(sum, Plus{});
  for (int64_t j = threadIdx.x; j < plan.fold; j += blockDim.x) {
    args.write_entry<T>(row, row * plan.fold + j, sum);
  }
}

}  // namespace

void soft_labels(const SoftLabelsArgs& args, Host& host) {
  dispatch_floating(args.dtype, [&]<class T>(T) {
    launch(soft_labels_kernel<T>, whole_rows<T>(args.targets.plan.rows, args.targets.classes), host,
           args);
  });
}

void soft_labels_backward(const SoftLabelsBackwardArgs& args, Host& host) {
  const int64_t summed = args.targets.floor_share == 0 ? 0 : args.targets.classes;
  dispatch_floating(args.dtype, [&]<class T>(T) {
    launch(soft_labels_backward_kernel<T>, whole_rows<T>(args.targets.plan.rows, summed), host,
           args, summed);
  });
}

}  // namespace adamix::kernels
