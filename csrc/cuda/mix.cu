#include "cuda/add_up.cuh"
#include "cuda/by_source.cuh"
#include "cuda/mix.cuh"

namespace adamix::kernels {
namespace {

// What a kernel does for the weights' gradient. A group is at most a warp, so its dot products need
// shuffles alone and no block waits for another.
enum class Dots { None, OfWarps, OfNarrowGroups };

template <class T>
struct BackwardArgs : MixBackwardArgs {
  Acc<T>* dots;  // (strips, entries)
};

constexpr int kRowsInFlight = 2;

// Writes the dot products of `one` with the first `count` of `others`, at entry_of(0) and so on.
template <Dots Kind, class T, class S, class EntryOf>
__device__ __forceinline__ void write_dots(const BackwardArgs<T>& args, const Packs<T, S>& one,
                                           const Packs<T, S> (&others)[kRowsInFlight], int count,
                                           EntryOf entry_of) {
  static_assert(kRowsInFlight == 2);
  const Acc<T> first = one.dot(others[0]), second = one.dot(others[1]);
  Acc<T>* dots = args.dots + group_strip() * args.plan.entries();
  if constexpr (Kind == Dots::OfWarps) {
    // Odd lanes take over the second product, so that one reduction serves both.
    const bool odd = threadIdx.x % 2;
    Acc<T> sum = (odd ? second : first) + exchange(odd ? first : second, 1);
    sum = warp_reduce<true, 2>(sum, Plus{});
    if (threadIdx.x < smaller(count, kRowsInFlight)) dots[entry_of(threadIdx.x)] = sum;
  } else {
    const Acc<T> sums[] = {warp_reduce<false>(first, Plus{}), warp_reduce<false>(second, Plus{})};
    if (threadIdx.x == 0 && count > 0) dots[entry_of(0)] = sums[0];
    if (threadIdx.x == 0 && count > 1) dots[entry_of(1)] = sums[1];
  }
}

// Both gradients in one pass over the rows that use a source.
template <class T, class S, Dots Kind>
struct MixWalker {
  using A = Acc<T>;
  // The sums, x and the rows in flight must all fit in registers.
  static constexpr int kBlocks = Kind != Dots::None && sizeof(T) != 4 ? 3 : kResidentBlocks;
  Packs<T, S> x;

  __device__ __forceinline__ MixWalker(const MixBackwardArgs& args, int64_t source, S slice) {
    if constexpr (Kind != Dots::None) x.load(args.x.row<T>(source), slice);
  }

  __device__ __forceinline__ Sums<T, S> sum(const BackwardArgs<T>& args, const Use<A>* uses,
                                            int count, S slice) {
    Sums<T, S> sums;
    // Groups that share a warp shuffle together, so each goes on until the last has no uses left.
    constexpr bool kSharesWarp = Kind == Dots::OfNarrowGroups;
    ADAMIX_NO_UNROLL
    for (; kSharesWarp ? __any_sync(kAllLanes, count > 0) : count > 0;
         count -= kRowsInFlight, uses += kRowsInFlight) {
      Use<A> use[kRowsInFlight] = {};
      Packs<T, S> grad[kRowsInFlight];
      ADAMIX_UNROLL
      for (int j = 0; j < kRowsInFlight; ++j) {
        if (j < count) use[j] = uses[j];
      }
      ADAMIX_UNROLL
      for (int j = 0; j < kRowsInFlight; ++j) {
        const bool wanted = Kind == Dots::None ? use[j].weight != 0 : j < count;
        grad[j].load(args.grad.template row<T>(use[j].row), slice, wanted);
      }
      if constexpr (Kind != Dots::None) {
        x.stay_packed();
        write_dots<Kind>(args, x, grad, count, [=](unsigned j) { return uses[j].entry; });
      }
      ADAMIX_UNROLL
      for (int j = 0; j < kRowsInFlight; ++j) {
        if (Kind == Dots::None || use[j].weight != 0) sums.add(use[j].weight, grad[j]);
      }
    }
    return sums;
  }
};

// The weights' gradient alone needs no list of uses, and no look at unused sources.
template <class T, class S, Dots Kind>
__global__ void __launch_bounds__(kBlock, kResidentBlocks)
    by_row_kernel(const BackwardArgs<T> args, int64_t strips) {
  const Plan& plan = args.plan;
  const int64_t row = group_row();
  if (row >= plan.rows || group_strip() >= strips) return;
  const S slice(args.length);
  Packs<T, S> grad;
  grad.load(args.grad.template row<T>(row), slice);
  const int64_t end = (row + 1) * plan.fold;
  ADAMIX_NO_UNROLL
  for (int64_t entry = row * plan.fold; entry < end; entry += kRowsInFlight) {
    const int count = static_cast<int>(smaller<int64_t>(end - entry, kRowsInFlight));
    const Sources<kRowsInFlight> sources(plan, entry, count);
    Packs<T, S> x[kRowsInFlight];
    ADAMIX_UNROLL
    for (int j = 0; j < kRowsInFlight; ++j) {
      x[j].load(args.x.template row<T>(sources.at[j]), slice, j < count);
    }
    write_dots<Kind>(args, grad, x, count, [=](unsigned j) { return entry + j; });
  }
}

template <class T, class S>
void launch_backward(const MixBackwardArgs& given, Context& context) {
  using A = Acc<T>;
  const Plan& plan = given.plan;
  const int lanes = S::lanes(given.length, kWarp);
  const int64_t strips = S::strips(given.length, lanes);
  A* grad_weights = static_cast<A*>(given.grad_weights);
  const bool in_parts = grad_weights && strips > 1;
  const BackwardArgs<T> args{given,
                             in_parts ? context.scratch<A>(strips * plan.entries()) : grad_weights};
  // The one pass reads all of x, which is a waste where most sources are unused.
  const bool one_pass = args.grad_x && grad_weights && plan.sources <= plan.entries();
  if (args.grad_x && !one_pass)
    walk_sources<T, S, MixWalker<T, S, Dots::None>>(args, context, lanes);
  if (!grad_weights) return;
  with_flag(lanes == kWarp, [&](auto whole_warps) {
    constexpr Dots kKind = whole_warps ? Dots::OfWarps : Dots::OfNarrowGroups;
    if (one_pass) return walk_sources<T, S, MixWalker<T, S, kKind>>(args, context, lanes);
    launch(by_row_kernel<T, S, kKind>, Shape(plan.rows, lanes, strips), context, args, strips);
  });
  if (in_parts) {
    add_up(context, plan.entries(), strips, Parts<A>{args.dots, 1, plan.entries()},
           RoundInto<A>{grad_weights});
  }
}

}  // namespace

void mix(const MixArgs& args, Context& context) {
  dispatch_data(args.dtype, [&]<class T>(T) {
    if (args.plan.fold <= 2) return write_rows<T, Blend<2>>(args, context);
    write_rows<T, Blend<4>>(args, context);
  });
}

void mix_backward(const MixBackwardArgs& args, Context& context) {
  dispatch_floating(args.dtype, [&]<class T>(T) {
    if (aligned<T>(args.grad, args.length) && aligned<T>(args.x, args.length)) {
      return launch_backward<T, Slice<kPackWidth<T>, 2>>(args, context);
    }
    launch_backward<T, Slice<1, 4>>(args, context);
  });
}

}  // namespace adamix::kernels
