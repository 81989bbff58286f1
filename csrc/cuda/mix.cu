#include "cuda/mix.cuh"
#include "cuda/reduce.cuh"

namespace adamix::kernels {
namespace {

// The entries of a plan, grouped by source row in their own order.
struct Uses {
  const int64_t* entries;
  const int64_t* starts;  // source s has entries[starts[s]] up to entries[starts[s + 1]]
};

// Up to here, counting beats the several launches of a sort.
constexpr int kMostCountedEntries = 2048;

// Thread t finds the place of entry t, and the start of source t, by counting what comes before.
__global__ void __launch_bounds__(kBlock)
    count_uses_kernel(const Plan plan, int64_t* entries, int64_t* starts) {
  __shared__ int64_t sources[kMostCountedEntries];
  const int count = static_cast<int>(plan.entries());
  for (int e = threadIdx.y; e < count; e += blockDim.y) sources[e] = source_of(plan, e);
  __syncthreads();
  const int64_t t = group_row(), own = t < count ? sources[t] : 0;
  int place = 0, start = 0;
  for (int e = 0; e < count; ++e) {
    place += sources[e] < own || (sources[e] == own && e < t);
    start += sources[e] < t;
  }
  if (t < count) entries[place] = t;
  if (t <= plan.sources) starts[t] = start;
}

// The search for the first start reaches the least index, and that for the last the greatest, so
// an index out of range is always seen.
__global__ void __launch_bounds__(kBlock)
    search_starts_kernel(const Plan plan, const int64_t* entries, int64_t* starts) {
  const int64_t source = group_row();
  if (source > plan.sources) return;
  int64_t low = 0, high = plan.entries();
  while (low < high) {
    const int64_t middle = low + (high - low) / 2;
    if (source_of(plan, entries[middle]) < source) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  starts[source] = low;
}

Uses group_uses(const Plan& plan, Host& host) {
  int64_t* starts = host.scratch<int64_t>(plan.sources + 1);
  if (plan.entries() <= kMostCountedEntries && plan.sources <= 16 * kMostCountedEntries) {
    int64_t* entries = host.scratch<int64_t>(plan.entries());
    const Shape shape(larger(plan.entries(), plan.sources + 1), 1);
    launch(count_uses_kernel, shape, host, plan, entries, starts);
    return {entries, starts};
  }
  const int64_t* entries = host.argsort(plan.index, plan.entries());
  launch(search_starts_kernel, Shape(plan.sources + 1, 1), host, plan, entries, starts);
  return {entries, starts};
}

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
