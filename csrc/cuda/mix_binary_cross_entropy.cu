#include "cuda/add_up.cuh"
#include "cuda/label_masses.cuh"

namespace adamix::kernels {
namespace {

// `Aligned` logits lie as the places do.
template <class T, bool Weighted, bool Aligned, class P>
struct Classes {
  Loaded<T, P> logits;
  Loaded<Acc<T>, P> pos_weights;

  __device__ __forceinline__ Classes(const BinaryCrossEntropyInputs& args, const T* own,
                                     Segment segment, P places)
      : logits(Loaded<T, P>::template from<Aligned>(own, places)) {
    if constexpr (Weighted) {
      const auto* weights = static_cast<const Acc<T>*>(args.pos_weight) + segment.begin;
      pos_weights = Loaded<Acc<T>, P>::template from<false>(weights, places);
    }
  }
  __device__ __forceinline__ Acc<T> pos_weight(int i) const {
    return Weighted ? pos_weights[i] : 1;
  }
};

// `partials` is (rows, segments).
template <class T, bool Weighted>
__global__ void __launch_bounds__(kBlock, Weighted ? 2 : kResidentBlocks)
    binary_loss_kernel(const BinaryCrossEntropyArgs args, const Segments segments,
                       Totals* partials) {
  using A = Acc<T>;
  if (group_row() >= segments.rows) return;
  const RowTerms<A> terms(args.targets, group_row());
  const BinaryLoss<A> floor = args.at_floor(terms);
  const Segment segment = segments.own();
  const T* logits = args.row<T>(terms.row) + segment.begin;
  LossParts<A> sum{};
  for_each_pack(logits, segment.length, [&]<class P>(P places) {
    const Classes<T, Weighted, true, P> classes(args, logits, segment, places);
    ADAMIX_UNROLL
    for (int i = 0; i < Loaded<T, P>::kCount; ++i) {
      sum = sum + floor.template value<ScalarMath>(classes.logits[i], classes.pos_weight(i));
    }
  });
  sum = group_reduce(sum, Plus{});
  if (threadIdx.x != 0) return;
  const LossParts<A> of_labels = segment.begin == 0 ? args.labels_loss<T>(terms) : LossParts<A>{};
  const Totals own{(double{sum.hinge} + of_labels.hinge) + (sum.smooth + of_labels.smooth),
                   segment.begin == 0 ? floor.mass : 0};
  partials[terms.row * segments.count + group_strip()] = floor.mass == 0 ? Totals{} : own;
}

template <class A>
struct Finish {
  BinaryCrossEntropyArgs args;

  __device__ __forceinline__ void operator()(int64_t, Totals totals) const {
    args.finish<A>(totals);
  }
};

template <class T, bool Weighted, bool Aligned>
__global__ void __launch_bounds__(kBlock, Weighted || sizeof(T) == 8 ? 2 : kResidentBlocks)
    binary_loss_backward_kernel(const BinaryCrossEntropyBackwardArgs args,
                                const Segments segments) {
  using A = Acc<T>;
  if (group_row() >= segments.rows) return;
  const RowTerms<A> terms(args.targets, group_row());
  const BinaryLoss<A> floor = args.at_floor(terms);
  const A scale = floor.mass == 0 ? 0 : args.scale<A>();
  const Segment segment = segments.own();
  const T* logits = args.row<T>(terms.row) + segment.begin;
  T* out = args.out<T>(terms.row) + segment.begin;
  for_each_pack(out, segment.length, [&]<class P>(P places) {
    const Classes<T, Weighted, Aligned, P> classes(args, logits, segment, places);
    ADAMIX_UNROLL
    for (int p = 0; p < P::kCount; ++p) {
      A values[P::kWidth];
      ADAMIX_UNROLL
      for (int i = 0; i < P::kWidth; ++i) {
        const int at = p * P::kWidth + i;
        values[i] = weighted(
            scale, floor.template slope<ScalarMath>(classes.logits[at], classes.pos_weight(at)));
      }
      Pack<T, P::kWidth>::round(values).store(out + places[p]);
    }
  });
  for_each_label(terms, segment, [&](int64_t label, A mass) {
    args.write_label<T>(terms.row, label, floor, mass);
  });
}

}  // namespace

void mix_binary_cross_entropy(const BinaryCrossEntropyArgs& args, Context& context) {
  dispatch_floating(args.dtype, [&]<class T>(T) {
    const auto segments = Segments::of_packs<T>(args.targets.rows(), args.targets.classes);
    const int64_t parts = segments.rows * segments.count;
    Totals* partials = context.scratch<Totals>(parts);
    launch(args.pos_weight ? binary_loss_kernel<T, true> : binary_loss_kernel<T, false>,
           segments.shape(), context, args, segments, partials);
    add_up(context, 1, parts, Parts<Totals>{partials, 0, 1}, Finish<Acc<T>>{args});
  });
}

void mix_binary_cross_entropy_backward(const BinaryCrossEntropyBackwardArgs& args,
                                       Context& context) {
  dispatch_floating(args.dtype, [&]<class T>(T) {
    const auto segments = Segments::of_packs<T>(args.targets.rows(), args.targets.classes);
    auto* kernel = args.pos_weight        ? binary_loss_backward_kernel<T, true, false>
                   : aligned(args.logits) ? binary_loss_backward_kernel<T, false, true>
                                          : binary_loss_backward_kernel<T, false, false>;
    launch(kernel, segments.shape(), context, args, segments);
  });
}

}  // namespace adamix::kernels
