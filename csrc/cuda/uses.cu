#include "cuda/reduce.cuh"
#include "cuda/uses.cuh"

namespace adamix {
namespace {

// Up to this many comparisons, counting beats the several launches of a sort.
constexpr int64_t kMostComparisons = 1 << 24;

template <class A>
__device__ __forceinline__ Use<A> use_of(const Plan& plan, int64_t entry) {
  return {entry, static_cast<uint32_t>(entry / plan.fold),
          plan.weights ? plan.weight<A>(entry) : 0};
}

// Warp t finds the place of entry t, and the start of source t, by counting what comes before.
template <class A>
__global__ void __launch_bounds__(kBlock)
    count_uses_kernel(const Plan plan, Use<A>* uses, int64_t* starts) {
  const auto t = static_cast<uint32_t>(group_row()), count = static_cast<uint32_t>(plan.entries());
  const auto own = static_cast<uint32_t>(t < count ? source_of(plan, t) : 0);
  // Each entry's own warp checks its range, so here its low word will do.
  const auto* low_words = static_cast<const uint32_t*>(plan.index.data);
  const uint32_t step = plan.index.wide ? 2 : 1;
  uint32_t place = 0, start = 0;
  for (uint32_t entry = threadIdx.x; entry < count; entry += kWarp) {
    const uint32_t source = low_words[entry * step];
    place += source < own + (entry < t);
    start += source < t;
  }
  place = warp_reduce<true>(place, Plus{});
  start = warp_reduce<true>(start, Plus{});
  if (threadIdx.x != 0) return;
  if (t < count) uses[place] = use_of<A>(plan, t);
  if (t <= plan.sources) starts[t] = start;
}

// Thread t fills in use t, and searches for the start of source t. A search looks at both sides of
// its answer. So if any index is below 0, the first search sees one, and if any is too great, the
// last does.
template <class A>
__global__ void __launch_bounds__(kBlock)
    sorted_uses_kernel(const Plan plan, const int64_t* entries, Use<A>* uses, int64_t* starts) {
  const int64_t t = group_row();
  if (t < plan.entries()) uses[t] = use_of<A>(plan, entries[t]);
  if (t > plan.sources) return;
  int64_t low = 0, high = plan.entries();
  while (low < high) {
    const int64_t middle = low + (high - low) / 2;
    if (source_of(plan, entries[middle]) < t) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  starts[t] = low;
}

}  // namespace

template <class A>
Uses<A> group_uses(const Plan& plan, Context& context) {
  const int64_t entries = plan.entries(), items = larger(entries, plan.sources + 1);
  // One allocation, as each costs a small call host time.
  auto* uses = static_cast<Use<A>*>(
      context.scratch_bytes(entries * sizeof(Use<A>) + (plan.sources + 1) * sizeof(int64_t)));
  auto* starts = reinterpret_cast<int64_t*>(uses + entries);
  if (items <= kMostComparisons / larger<int64_t>(entries, 4 * kWarp)) {
    launch(count_uses_kernel<A>, Shape(items, kWarp), context, plan, uses, starts);
  } else {
    launch(sorted_uses_kernel<A>, Shape(items, 1), context, plan,
           context.argsort(plan.index, entries), uses, starts);
  }
  return {uses, starts};
}

template Uses<float> group_uses(const Plan&, Context&);
template Uses<double> group_uses(const Plan&, Context&);

}  // namespace adamix
