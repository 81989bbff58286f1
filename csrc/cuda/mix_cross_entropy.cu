#include <cfloat>

#include "cuda/add_up.cuh"
#include "cuda/peaks.cuh"

namespace adamix::kernels {
namespace {

// An online softmax: the sums are relative to the greatest logit so far.
template <class A>
struct RunningSums : RowSums<A> {
  // The max starts finite, so that a run of -inf logits makes no NaN.
  static __device__ __forceinline__ RunningSums empty() {
    return {{static_cast<A>(sizeof(A) == 8 ? -DBL_MAX : -FLT_MAX), 0, 0, 0}};
  }

  __device__ __forceinline__ void raise_max(A higher) {
    this->exp_sum *= ScalarMath::fast_exp(this->max - higher);
    this->gap += weighted(this->total_weight, higher - this->max);
    this->max = higher;
  }

  // Takes in Count logits, and weight(i) of each where Weighted.
  template <int Count, bool Weighted, class Logits, class Weight>
  __device__ __forceinline__ void add(const Logits& logits, Weight weight) {
    A max = this->max;
    ADAMIX_UNROLL
    for (int i = 0; i < Count; ++i) max = fmax(max, logits[i]);
    raise_max(max);
    ADAMIX_UNROLL
    for (int i = 0; i < Count; ++i) {
      const A shifted = logits[i] - max;
      this->exp_sum += ScalarMath::fast_exp(shifted);
      this->gap -= Weighted ? weighted(weight(i), shifted) : shifted;
      if constexpr (Weighted) this->total_weight += weight(i);
    }
    if constexpr (!Weighted) this->total_weight += Count;
  }

  __device__ __forceinline__ void merge(RunningSums other) {
    raise_max(fmax(this->max, other.max));
    other.raise_max(this->max);
    *this = plus(*this, other);
  }

  // Merges the sums of a group's lanes.
  __device__ __forceinline__ void merge_lanes() {
    raise_max(group_reduce(this->max, [](A a, A b) { return fmax(a, b); }));
    *this = group_reduce(*this, [](RunningSums a, RunningSums b) { return plus(a, b); });
  }

 private:
  static __device__ __forceinline__ RunningSums plus(RunningSums a, RunningSums b) {
    return {{a.max, a.exp_sum + b.exp_sum, a.gap + b.gap, a.total_weight + b.total_weight}};
  }
};

// Class weights enter the pass over all classes only through smoothing.
bool weighs_every_class(const CrossEntropyInputs& inputs) {
  return inputs.class_weight.data && inputs.targets.floor_share != 0;
}

template <bool Weighted, class A, class P>
__device__ __forceinline__ A weight_at(const A* weights, P places, int i) {
  return Weighted ? weights[places[i / P::kWidth] + i % P::kWidth] : A{1};
}

// `partials` is (rows, segments), or null where a row is one segment.
template <class T, bool Weighted>
__global__ void __launch_bounds__(kBlock)
    loss_kernel(const CrossEntropyArgs args, const Segments<T> segments,
                RunningSums<Acc<T>>* partials) {
  using A = Acc<T>;
  const int64_t row = group_row();
  if (row >= segments.rows) return;
  const Segment segment = segments.own();
  const T* logits = args.logits.row<T>(row) + segment.begin;
  const A* weights = Weighted ? args.class_weight.row<A>(row) + segment.begin : nullptr;
  auto sums = RunningSums<A>::empty();
  for_each_pack(logits, segment.length, [&]<class P>(P places) {
    sums.template add<Loaded<T, P>::kCount, Weighted>(
        Loaded<T, P>::template from<true>(logits, places),
        [&](int i) { return weight_at<Weighted>(weights, places, i); });
  });
  sums.merge_lanes();
  if (threadIdx.x != 0) return;
  if (partials) {
    partials[row * segments.count + group_strip()] = sums;
  } else {
    args.finish_row<T>(row, sums);
  }
}

template <class T>
__global__ void __launch_bounds__(kBlock)
    merge_segments_kernel(const CrossEntropyArgs args, const RunningSums<Acc<T>>* partials,
                          int64_t segments) {
  const int64_t row = group_row();
  if (row >= args.targets.plan.rows) return;
  auto sums = RunningSums<Acc<T>>::empty();
  for (int64_t i = threadIdx.x; i < segments; i += blockDim.x) {
    sums.merge(partials[row * segments + i]);
  }
  sums.merge_lanes();
  if (threadIdx.x == 0) args.finish_row<T>(row, sums);
}

struct Totals {
  double loss, count;

  __device__ __forceinline__ Totals operator+(Totals other) const {
    return {loss + other.loss, count + other.count};
  }
};

template <class A>
struct ReadRow {
  using Value = Totals;
  const RowStats<A>* stats;

  __device__ __forceinline__ Totals operator()(int64_t, int64_t row) const {
    return {stats[row].loss, stats[row].count};
  }
};

template <class A>
struct FinishBatch {
  CrossEntropyArgs args;

  __device__ __forceinline__ void operator()(int64_t, Totals totals) const {
    args.finish_batch<A>(totals.loss, totals.count);
  }
};

// `Plain` logits are aligned as the output is, and have no class weights to heed.
template <class T, bool Plain>
__global__ void __launch_bounds__(kBlock)
    loss_backward_kernel(const CrossEntropyBackwardArgs args, const Segments<T> segments) {
  using A = Acc<T>;
  const Targets& targets = args.targets;
  const int64_t row = group_row();
  if (row >= segments.rows) return;
  const RowGradient<A> gradient = args.row_gradient<A>(row);
  const Segment segment = segments.own();
  if (args.grad_weights && segment.begin == 0) {
    for (int64_t j = threadIdx.x; j < targets.plan.fold; j += blockDim.x) {
      args.write_weight<T>(row, row * targets.plan.fold + j, gradient);
    }
  }
  if (!args.grad_logits) return;
  const T* logits = args.logits.row<T>(row) + segment.begin;
  T* out = static_cast<T*>(args.grad_logits) + row * targets.classes + segment.begin;
  for_each_pack(out, segment.length, [&]<class P>(P places) {
    const auto loaded = Loaded<T, P>::template from<Plain>(logits, places);
    ADAMIX_UNROLL
    for (int p = 0; p < P::kCount; ++p) {
      A values[P::kWidth];
      ADAMIX_UNROLL
      for (int i = 0; i < P::kWidth; ++i) {
        const A weight = Plain ? 1 : args.weight_of<A>(row, segment.begin + places[p] + i);
        values[i] =
            gradient.at(ScalarMath::fast_exp(gradient.log_probability(loaded.packs[p][i])), weight);
      }
      Pack<T, P::kWidth>::round(values).store(out + places[p]);
    }
  });
  for_each_peak<A>(targets, row, segment,
                   [&](int64_t label, A mass) { args.write_peak<T>(row, label, mass, gradient); });
}

}  // namespace

void mix_cross_entropy(const CrossEntropyArgs& args, Host& host) {
  const int64_t rows = args.targets.plan.rows;
  dispatch_floating(args.dtype, [&]<class T>(T) {
    using A = Acc<T>;
    const Segments<T> segments(rows, args.targets.classes);
    auto* partials =
        segments.count > 1 ? host.scratch<RunningSums<A>>(rows * segments.count) : nullptr;
    launch(weighs_every_class(args) ? loss_kernel<T, true> : loss_kernel<T, false>,
           segments.shape(), host, args, segments, partials);
    if (partials) {
      launch(merge_segments_kernel<T>, Shape(rows, power_of_two(segments.count, kWarp)), host, args,
             partials, segments.count);
    }
    if (args.reduction == Reduction::None) return;
    add_up(host, 1, rows, ReadRow<A>{static_cast<const RowStats<A>*>(args.stats)},
           FinishBatch<A>{args});
  });
}

void mix_cross_entropy_backward(const CrossEntropyBackwardArgs& args, Host& host) {
  const int64_t classes = args.targets.classes;
  dispatch_floating(args.dtype, [&]<class T>(T) {
    const Segments<T> segments(args.targets.plan.rows, args.grad_logits ? classes : 0);
    const bool plain = !weighs_every_class(args) && aligned(args.logits.data) &&
                       (args.logits.stride - classes) % kPackWidth<T> == 0;
    launch(plain ? loss_backward_kernel<T, true> : loss_backward_kernel<T, false>, segments.shape(),
           host, args, segments);
  });
}

}  // namespace adamix::kernels
