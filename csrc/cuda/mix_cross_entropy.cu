#include <cfloat>

#include "cuda/pack.cuh"
#include "cuda/peaks.cuh"

namespace adamix::kernels {
namespace {

// The fast unit's error grows with |x|, so only in terms that have become negligible.
template <class A>
__device__ __forceinline__ A fast_exp(A x) {
  if constexpr (std::is_same_v<A, float>) {
    return __expf(x);
  } else {
    return ScalarMath::exp(x);
  }
}

// An online softmax: the sums are relative to the greatest logit so far.
template <class A>
__device__ __forceinline__ void raise_max(RowSums<A>& sums, A higher) {
  sums.exp_sum *= fast_exp(sums.max - higher);
  sums.gap += weighted(sums.total_weight, higher - sums.max);
  sums.max = higher;
}

template <class T>
__global__ void __launch_bounds__(kBlock) forward_kernel(const CrossEntropyArgs args) {
  using A = Acc<T>;
  const int64_t row = group_row();
  if (row >= args.targets.plan.rows) return;
  const T* logits = args.logits.row<T>(row);
  const bool smoothed = args.targets.floor_share != 0;
  // The max starts finite, so that a run of -inf logits makes no NaN.
  RowSums<A> sums{static_cast<A>(sizeof(A) == 8 ? -DBL_MAX : -FLT_MAX), 0, 0, 0};
  for_each_pack(logits, args.targets.classes, [&](int64_t at, auto width) {
    constexpr int kWidth = decltype(width)::value;
    const auto pack = Pack<T, kWidth>::load(logits + at);
    A max = sums.max;
    ADAMIX_UNROLL
    for (int i = 0; i < kWidth; ++i) max = larger(max, pack[i]);
    raise_max(sums, max);
    ADAMIX_UNROLL
    for (int i = 0; i < kWidth; ++i) sums.exp_sum += fast_exp(pack[i] - max);
    if (!smoothed) return;
    ADAMIX_UNROLL
    for (int i = 0; i < kWidth; ++i) {
      const A weight = args.weight_of<A>(row, at + i);
      sums.gap += weighted(weight, max - pack[i]);
      sums.total_weight += weight;
    }
  });
  raise_max(sums, group_reduce(sums.max, [](A a, A b) { return larger(a, b); }));
  sums.exp_sum = group_reduce(sums.exp_sum, Plus{});
  if (smoothed) {
    sums.gap = group_reduce(sums.gap, Plus{});
    sums.total_weight = group_reduce(sums.total_weight, Plus{});
  }
  if (threadIdx.x == 0) args.finish_row<T>(row, sums);
}

template <class A>
__global__ void __launch_bounds__(kBlock) reduce_rows_kernel(const CrossEntropyArgs args) {
  const auto* stats = static_cast<const RowStats<A>*>(args.stats);
  double total = 0, count = 0;
  for (int64_t row = threadIdx.x; row < args.targets.plan.rows; row += blockDim.x) {
    total += stats[row].loss, count += stats[row].count;
  }
  total = group_reduce(total, Plus{});
  count = group_reduce(count, Plus{});
  if (threadIdx.x == 0) args.finish_batch<A>(total, count);
}

template <class T>
__global__ void __launch_bounds__(kBlock) backward_kernel(const CrossEntropyBackwardArgs args) {
  using A = Acc<T>;
  const Targets& targets = args.targets;
  const int64_t row = group_row();
  if (row >= targets.plan.rows) return;
  const RowGradient<A> gradient = args.row_gradient<A>(row);
  for (int64_t j = threadIdx.x; args.grad_weights && j < targets.plan.fold; j += blockDim.x) {
    args.write_weight<T>(row, row * targets.plan.fold + j, gradient);
  }
  if (!args.grad_logits) return;
  const T* logits = args.logits.row<T>(row);
  T* out = static_cast<T*>(args.grad_logits) + row * targets.classes;
  for_each_pack(out, targets.classes, [&](int64_t at, auto width) {
    constexpr int kWidth = decltype(width)::value;
    // Dense logits are aligned as the output is; a view may not be.
    const auto pack = Pack<T, kWidth>::load_any(logits + at, kWidth);
    A values[kWidth];
    ADAMIX_UNROLL
    for (int i = 0; i < kWidth; ++i) {
      values[i] =
          gradient.at(fast_exp(gradient.log_probability(pack[i])), args.weight_of<A>(row, at + i));
    }
    Pack<T, kWidth>::round(values).store(out + at);
  });
  for_each_peak<A>(targets, row,
                   [&](int64_t label, A mass) { args.write_peak<T>(row, label, mass, gradient); });
}

}  // namespace

void mix_cross_entropy(const CrossEntropyArgs& args, Host& host) {
  const int64_t rows = args.targets.plan.rows;
  dispatch_floating(args.dtype, [&]<class T>(T) {
    launch(forward_kernel<T>, whole_rows<T>(rows, args.targets.classes), host, args);
    if (args.reduction == Reduction::None) return;
    launch(reduce_rows_kernel<Acc<T>>, Shape(1, power_of_two(rows, kBlock)), host, args);
  });
}

void mix_cross_entropy_backward(const CrossEntropyBackwardArgs& args, Host& host) {
  dispatch_floating(args.dtype, [&]<class T>(T) {
    launch(backward_kernel<T>, whole_rows<T>(args.targets.plan.rows, args.targets.classes), host,
           args);
  });
}

}  // namespace adamix::kernels
