#pragma once

#include "cuda/reduce.cuh"
#include "cuda/segments.cuh"

namespace adamix {

// Waits for the group's pass over its segment, then calls visit(label, mass above the floor) once
// for each distinct label there. The first term with a label adds up all that share it.
template <class A, class Visit>
__device__ __forceinline__ void for_each_label(const RowTerms<A>& terms, Segment segment,
                                               Visit visit) {
  group_sync();
  for (int64_t j = threadIdx.x; j < terms.count(); j += blockDim.x) {
    const int64_t label = terms.label(j);
    bool first = segment.holds(label);
    A mass = 0;
    for (int64_t other = 0; first && other < terms.count(); ++other) {
      if (terms.label(other) != label) continue;
      first = other >= j;
      mass += terms.label_mass(other);
    }
    if (first) visit(label, mass);
  }
}

}  // namespace adamix
