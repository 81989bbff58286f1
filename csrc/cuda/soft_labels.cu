#include "cuda/add_up.cuh"
#include "cuda/label_masses.cuh"

namespace adamix::kernels {
namespace {

template <class T>
__global__ void __launch_bounds__(kBlock)
    soft_labels_kernel(const SoftLabelsArgs args, const Segments segments) {
  using A = Acc<T>;
  const Targets& targets = args.targets;
  const int64_t row = group_row();
  if (row >= segments.rows) return;
  const Segment segment = segments.own();
  T* out = static_cast<T*>(args.out) + row * targets.classes;
  const RowTerms<A> terms(targets, row);
  const A floor = terms.floor_mass();
  const T rounded = round_to<T>(floor);
  for_each_pack(out + segment.begin, segment.length, [&]<class P>(P places) {
    Pack<T, P::kWidth> pack{};
    ADAMIX_UNROLL
    for (int i = 0; i < P::kWidth; ++i) pack.set(i, rounded);
    ADAMIX_UNROLL
    for (int p = 0; p < P::kCount; ++p) pack.store(out + segment.begin + places[p]);
  });
  for_each_label(terms, segment,
                 [&](int64_t label, A mass) { out[label] = round_to<T>(floor + mass); });
}

// Writes a row's terms, given the sum of its gradient.
template <class T>
struct WriteTerms {
  SoftLabelsBackwardArgs args;

  __device__ __forceinline__ void operator()(int64_t row, Acc<T> sum, int first = 0,
                                             int step = 1) const {
    const RowTerms<Acc<T>> terms(args.targets, row);
    for (int64_t j = first; j < terms.count(); j += step) args.write_term<T>(terms, j, sum);
  }
};

// `partials` is (rows, segments), or null where a row is one segment.
template <class T>
__global__ void __launch_bounds__(kBlock)
    soft_labels_backward_kernel(const WriteTerms<T> write, const Segments segments,
                                Acc<T>* partials) {
  const int64_t row = group_row();
  if (row >= segments.rows) return;
  const Segment segment = segments.own();
  const T* grad = write.args.grad.template row<T>(row) + segment.begin;
  Acc<T> sum = 0;
  for_each_pack(grad, segment.length, [&]<class P>(P places) {
    const auto values = Loaded<T, P>::template from<true>(grad, places);
    ADAMIX_UNROLL
    for (int i = 0; i < values.kCount; ++i) sum += values[i];
  });
  sum = group_reduce(sum, Plus{});
  if (!partials) return write(row, sum, threadIdx.x, blockDim.x);
  if (threadIdx.x == 0) partials[row * segments.count + group_strip()] = sum;
}

}  // namespace

void soft_labels(const SoftLabelsArgs& args, Context& context) {
  dispatch_floating(args.dtype, [&]<class T>(T) {
    const auto segments = Segments::of_packs<T>(args.targets.rows(), args.targets.classes);
    launch(soft_labels_kernel<T>, segments.shape(), context, args, segments);
  });
}

void soft_labels_backward(const SoftLabelsBackwardArgs& args, Context& context) {
  const int64_t rows = args.targets.rows();
  dispatch_floating(args.dtype, [&]<class T>(T) {
    using A = Acc<T>;
    const auto segments =
        Segments::of_packs<T>(rows, args.targets.floor_share == 0 ? 0 : args.targets.classes);
    A* partials = segments.count > 1 ? context.scratch<A>(rows * segments.count) : nullptr;
    const WriteTerms<T> write{args};
    launch(soft_labels_backward_kernel<T>, segments.shape(), context, write, segments, partials);
    if (partials)
      add_up(context, rows, segments.count, Parts<A>{partials, segments.count, 1}, write);
  });
}

}  // namespace adamix::kernels
