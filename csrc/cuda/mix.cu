#include "cuda/mix.cuh"
#include "cuda/reduce.cuh"
#include "cuda/uses.cuh"

namespace adamix::kernels {
namespace {

// A group is at most a warp, so its dot products need shuffles alone and no block waits for
// another.
template <class T, class S>
__device__ __forceinline__ void write_dot(const Packs<T, S>& a, const Packs<T, S>& b, Acc<T>* to) {
  const Acc<T> sum = warp_reduce(a.dot(b), Plus{});
  if (threadIdx.x == 0) *to = sum;
}

// Both gradients in one pass: a group owns a strip of a source row, and walks the rows that use it.
template <class T, class S>
__global__ void __launch_bounds__(kBlock)
    backward_by_source_kernel(const MixBackwardArgs args, Uses uses, int64_t strips, Acc<T>* dots) {
  const Plan& plan = args.plan;
  const int64_t source = group_row();
  if (source >= plan.sources || group_strip() >= strips) return;
  const S share;
  const int64_t begin = uses.starts[source], end = uses.starts[source + 1];
  Packs<T, S> x, grad;
  x.load(args.x.row<T>(source), share, dots && begin < end ? args.length : 0);
  Sums<T, S> sums;
  for (int64_t use = begin; use < end; ++use) {
    const int64_t entry = uses.entries[use];
    grad.load(args.grad.row<T>(entry / plan.fold), share, args.length);
    sums.add(plan.weight<Acc<T>>(entry), grad);
    if (dots) write_dot(grad, x, dots + group_strip() * plan.entries() + entry);
  }
  sums.round().store(static_cast<T*>(args.grad_x) + source * args.length, share, args.length);
}

// The weights' gradient alone needs no list of uses, and no look at unused sources.
template <class T, class S>
__global__ void __launch_bounds__(kBlock)
    backward_by_row_kernel(const MixBackwardArgs args, int64_t strips, Acc<T>* dots) {
  const Plan& plan = args.plan;
  const int64_t row = group_row();
  if (row >= plan.rows || group_strip() >= strips) return;
  const S share;
  Packs<T, S> x, grad;
  grad.load(args.grad.row<T>(row), share, args.length);
  for (int64_t entry = row * plan.fold; entry < (row + 1) * plan.fold; ++entry) {
    x.load(args.x.row<T>(source_of(plan, entry)), share, args.length);
    write_dot(grad, x, dots + group_strip() * plan.entries() + entry);
  }
}

template <class T, class S>
void launch_backward(const MixBackwardArgs& args, Host& host) {
  using A = Acc<T>;
  const Plan& plan = args.plan;
  const int lanes = S::lanes(args.length, kWarp);
  const int64_t strips = S::strips(args.length, lanes);
  A* grad_weights = static_cast<A*>(args.grad_weights);
  const bool in_parts = grad_weights && strips > 1;
  A* dots = in_parts ? host.scratch<A>(strips * plan.entries()) : grad_weights;
  if (args.grad_x) {
    launch(backward_by_source_kernel<T, S>, Shape(plan.sources, lanes, strips), host, args,
           group_uses(plan, host), strips, dots);
  } else {
    launch(backward_by_row_kernel<T, S>, Shape(plan.rows, lanes, strips), host, args, strips, dots);
  }
  if (in_parts) sum_partials<A>(host, dots, strips, plan.entries(), grad_weights);
}

}  // namespace

void mix(const MixArgs& args, Host& host) {
  dispatch_data(args.dtype, [&]<class T>(T) { write_rows<T, Blend>(args, host); });
}

void mix_backward(const MixBackwardArgs& args, Host& host) {
  dispatch_floating(args.dtype, [&]<class T>(T) {
    // 16 values a thread pay for each dot product's shuffles, and still fit in registers.
    if (aligned<T>(args.grad, args.length) && aligned<T>(args.x, args.length)) {
      return launch_backward<T, Share<kPackWidth<T>, sizeof(T) == 2 ? 2 : 4>>(args, host);
    }
    launch_backward<T, Share<1, 8>>(args, host);
  });
}

}  // namespace adamix::kernels
