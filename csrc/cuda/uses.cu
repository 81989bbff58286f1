#include "cuda/uses.cuh"

namespace adamix {
namespace {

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

// A search looks at both sides of its answer. So if any index is below 0, the first search sees
// one, and if any is too great, the last does.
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

}  // namespace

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

}  // namespace adamix
