#include "cuda/add_up.cuh"
#include "cuda/label_masses.cuh"

namespace adamix::kernels {
namespace {

// Where a row's classes lie side by side, a group's lanes share them out in packs.
template <class T>
struct AdjacentClasses {
  using A = Acc<T>;

  static Segments segments(int64_t rows, int64_t classes) {
    return Segments::of_packs<T>(rows, classes);
  }

  template <bool Weighted>
  static __device__ __forceinline__ void add(const CrossEntropyInputs& args, Place place,
                                             Segment segment, RowSums<A>& sums) {
    const T* logits = args.logits.at<T>(place) + segment.begin;
    const A* weights = Weighted ? args.mass_factors.at<A>(place) + segment.begin : nullptr;
    for_each_pack(logits, segment.length, [&]<class P>(P places) {
      const auto loaded = Loaded<T, P>::template from<true>(logits, places);
      Loaded<A, P> weight;
      if constexpr (Weighted) weight = Loaded<A, P>::template from<false>(weights, places);
      sums.template add<ScalarMath, Loaded<T, P>::kCount, Weighted>(
          loaded, [&](int i) { return weight[i]; });
    });
  }

  // `Plain` logits are aligned as the output is, and have no class weights to heed.
  template <bool Plain>
  static __device__ __forceinline__ void write(const CrossEntropyBackwardArgs& args, Place place,
                                               Segment segment, const RowGradient<A>& gradient) {
    const T* logits = args.logits.at<T>(place) + segment.begin;
    const bool weighted = !Plain && args.mass_factors.data;
    const A* weights = weighted ? args.mass_factors.at<A>(place) + segment.begin : nullptr;
    T* out = args.out<T>(place) + segment.begin;
    for_each_pack(out, segment.length, [&]<class P>(P places) {
      const auto loaded = Loaded<T, P>::template from<Plain>(logits, places);
      Loaded<A, P> weight;
      if (weighted) weight = Loaded<A, P>::template from<false>(weights, places);
      ADAMIX_UNROLL
      for (int p = 0; p < P::kCount; ++p) {
        A values[P::kWidth];
        ADAMIX_UNROLL
        for (int i = 0; i < P::kWidth; ++i) {
          values[i] = gradient.template at<ScalarMath>(loaded.packs[p][i],
                                                       weighted ? weight.packs[p][i] : A{1});
        }
        Pack<T, P::kWidth>::round(values).store(out + places[p]);
      }
    });
  }
};

// Where each class has a plane, a thread walks one position's classes, and its neighbours' loads
// coalesce with its own.
template <class T>
struct PlanarClasses {
  using A = Acc<T>;
  static constexpr int kInFlight = 8;

  static Segments segments(int64_t rows, int64_t classes) {
    return Segments::of_single_threads(rows, classes);
  }

  template <bool Weighted>
  static __device__ __forceinline__ void add(const CrossEntropyInputs& args, Place place,
                                             Segment segment, RowSums<A>& sums) {
    for_each_batch<Weighted>(args, place, segment, [&]<int Count>(A(&logits)[Count], A* weights) {
      sums.template add<ScalarMath, Count, Weighted>(logits, [&](int i) { return weights[i]; });
    });
  }

  template <bool Plain>
  static __device__ __forceinline__ void write(const CrossEntropyBackwardArgs& args, Place place,
                                               Segment segment, const RowGradient<A>& gradient) {
    T* out = args.out<T>(place, segment.begin);
    for_each_batch<!Plain>(args, place, segment, [&]<int Count>(A(&logits)[Count], A* weights) {
      ADAMIX_UNROLL
      for (int i = 0; i < Count; ++i, out += args.grad_logits.class_stride) {
        *out = round_to<T>(gradient.template at<ScalarMath>(logits[i], weights[i]));
      }
    });
  }

 private:
  template <bool Weighted, class Visit>
  static __device__ __forceinline__ void for_each_batch(const CrossEntropyInputs& args, Place place,
                                                        Segment segment, Visit visit) {
    const T* logit = args.logits.at<T>(place, segment.begin);
    const A* weight = Weighted ? args.mass_factors.at<A>(place, segment.begin) : nullptr;
    int left = segment.length;
    const auto take = [&]<int Count>(std::integral_constant<int, Count>) {
      ADAMIX_NO_UNROLL
      for (; left >= Count; left -= Count) {
        A logits[Count], weights[Count];
        ADAMIX_UNROLL
        for (int i = 0; i < Count; ++i, logit += args.logits.class_stride) {
          logits[i] = static_cast<A>(*logit);
          weights[i] = Weighted ? *weight : A{1};
          if constexpr (Weighted) weight += args.mass_factors.class_stride;
        }
        visit(logits, weights);
      }
    };
    take(std::integral_constant<int, kInFlight>{});
    take(std::integral_constant<int, 2>{});
    take(std::integral_constant<int, 1>{});
  }
};

// Merges the sums of a group's lanes.
template <class A>
__device__ __forceinline__ RowSums<A> merge_lanes(RowSums<A> sums) {
  const A max = group_reduce(sums.max, [](A a, A b) { return ScalarMath::max(a, b); });
  sums.template raise_max<ScalarMath>(max);
  return group_reduce(sums, Plus{});
}

template <class T>
__device__ __forceinline__ void finish_row(const CrossEntropyArgs& args, Place place,
                                           const RowSums<Acc<T>>& sums) {
  using A = Acc<T>;
  const RowTerms<A> terms(args.targets, place);
  RowStats<A> stats = args.start_row(sums, ScalarMath::log(sums.exp_sum));
  for (int64_t j = 0; j < terms.count(); ++j) {
    const int64_t label = terms.label(j);
    if (label == kIgnored) continue;
    args.add_term<A>(stats, terms.weight(j), static_cast<A>(*args.logits.at<T>(place, label)),
                     args.weight_of<A>(place, label));
  }
  args.finish_row<A>(place.row, stats, [](A* to, A value) { *to = value; });
}

// `partials` is (rows, segments), or null where a row is one segment.
template <class T, class Classes, bool Weighted>
__global__ void __launch_bounds__(kBlock, kResidentBlocks)
    loss_kernel(const CrossEntropyArgs args, const Segments segments, RowSums<Acc<T>>* partials) {
  if (group_row() >= segments.rows) return;
  const Place place = args.targets.place(group_row());
  auto sums = RowSums<Acc<T>>::empty();
  Classes::template add<Weighted>(args, place, segments.own(), sums);
  sums = merge_lanes(sums);
  if (threadIdx.x != 0) return;
  if (partials) {
    partials[place.row * segments.count + group_strip()] = sums;
  } else {
    finish_row<T>(args, place, sums);
  }
}

template <class T>
__global__ void __launch_bounds__(kBlock)
    merge_segments_kernel(const CrossEntropyArgs args, const RowSums<Acc<T>>* partials,
                          int64_t segments) {
  const int64_t row = group_row();
  if (row >= args.targets.rows()) return;
  auto sums = RowSums<Acc<T>>::empty();
  for (int64_t i = threadIdx.x; i < segments; i += blockDim.x) {
    sums.template merge<ScalarMath>(partials[row * segments + i]);
  }
  sums = merge_lanes(sums);
  if (threadIdx.x == 0) finish_row<T>(args, args.targets.place(row), sums);
}

template <class A>
struct ReadRow {
  using Value = Totals;
  const A *loss, *count;

  __device__ __forceinline__ Totals operator()(int64_t, int64_t row) const {
    return {loss[row], count[row]};
  }
};

template <class A>
struct FinishBatch {
  CrossEntropyArgs args;

  __device__ __forceinline__ void operator()(int64_t, Totals totals) const {
    args.finish_batch<A>(totals.loss, totals.count);
  }
};

template <class T, class Classes, bool Plain>
__global__ void __launch_bounds__(kBlock, sizeof(T) == 8 || !Plain ? 2 : kResidentBlocks)
    loss_backward_kernel(const CrossEntropyBackwardArgs args, const Segments segments) {
  using A = Acc<T>;
  if (group_row() >= segments.rows) return;
  const RowTerms<A> terms(args.targets, group_row());
  const RowGradient<A> gradient =
      args.row_gradient<A>(terms.row, terms.floor_mass(), [](const A* from) { return *from; });
  const Segment segment = segments.own();
  if (args.grad_weights && segment.begin == 0) {
    for (int64_t j = threadIdx.x; j < terms.count(); j += blockDim.x) {
      args.write_weight<T>(terms, j, gradient.scale);
    }
  }
  if (!args.grad_logits.data) return;
  Classes::template write<Plain>(args, terms, segment, gradient);
  for_each_label(terms, segment,
                 [&](int64_t label, A mass) { args.write_label<T>(terms, label, mass, gradient); });
}

template <class T, class Classes>
void launch_forward(const CrossEntropyArgs& args, Context& context) {
  using A = Acc<T>;
  const int64_t rows = args.targets.rows();
  const Segments segments = Classes::segments(rows, args.targets.classes);
  auto* partials =
      segments.count > 1 ? context.scratch<RowSums<A>>(rows * segments.count) : nullptr;
  launch(args.weighs_every_class() ? loss_kernel<T, Classes, true> : loss_kernel<T, Classes, false>,
         segments.shape(), context, args, segments, partials);
  if (partials) {
    launch(merge_segments_kernel<T>, Shape(rows, power_of_two(segments.count / 4, kWarp)), context,
           args, partials, segments.count);
  }
  if (args.reduction == Reduction::None) return;
  add_up(context, 1, rows,
         ReadRow<A>{args.stats_field<A>(kLossField), args.stats_field<A>(kCountField)},
         FinishBatch<A>{args});
}

template <class T, class Classes>
void launch_backward(const CrossEntropyBackwardArgs& args, Context& context, bool aligned_alike) {
  const Segments segments =
      Classes::segments(args.targets.rows(), args.grad_logits.data ? args.targets.classes : 0);
  launch(aligned_alike && !args.weighs_every_class() ? loss_backward_kernel<T, Classes, true>
                                                     : loss_backward_kernel<T, Classes, false>,
         segments.shape(), context, args, segments);
}

}  // namespace

void mix_cross_entropy(const CrossEntropyArgs& args, Context& context) {
  dispatch_floating(args.dtype, [&]<class T>(T) {
    if (args.planar()) return launch_forward<T, PlanarClasses<T>>(args, context);
    launch_forward<T, AdjacentClasses<T>>(args, context);
  });
}

void mix_cross_entropy_backward(const CrossEntropyBackwardArgs& args, Context& context) {
  dispatch_floating(args.dtype, [&]<class T>(T) {
    if (args.planar()) return launch_backward<T, PlanarClasses<T>>(args, context, true);
    const int64_t drift = args.logits.sample_stride - args.grad_logits.sample_stride;
    launch_backward<T, AdjacentClasses<T>>(args, context,
                                           aligned(args.logits.data) && drift % kPackWidth<T> == 0);
  });
}

}  // namespace adamix::kernels
