#pragma once

#include "cuda/reduce.cuh"
#include "cuda/segments.cuh"

namespace adamix {

// Waits for the group's dense pass, then calls visit(label, mass above the floor) once for each
// distinct label in its segment. The first entry with a label adds up all that share it.
template <class A, class Visit>
__device__ __forceinline__ void for_each_peak(const Targets& targets, int64_t row, Segment segment,
                                              Visit visit) {
  group_sync();
  const int64_t begin = row * targets.plan.fold, end = begin + targets.plan.fold;
  for (int64_t entry = begin + threadIdx.x; entry < end; entry += blockDim.x) {
    const int64_t label = targets.label(entry);
    bool first = segment.holds(label);
    A mass = 0;
    for (int64_t other = begin; first && other < end; ++other) {
      if (targets.label(other) != label) continue;
      first = other >= entry;
      mass += targets.peak_mass<A>(other);
    }
    if (first) visit(label, mass);
  }
}

}  // namespace adamix
