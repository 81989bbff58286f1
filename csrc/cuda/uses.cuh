// The entries of a plan, grouped by source row: what a backward pass walks.
#pragma once

#include "cuda/launch.cuh"

namespace adamix {

// All that a backward pass needs of an entry, in one load.
template <class A>
struct alignas(16) Use {
  int64_t entry;
  uint32_t row;
  A weight;
};

template <class A>
struct Uses {
  const Use<A>* uses;     // a source's are in the order of their entries
  const int64_t* starts;  // source s has uses [starts[s], starts[s + 1])
};

// For float and double.
template <class A>
Uses<A> group_uses(const Plan& plan, Context& context);

}  // namespace adamix
