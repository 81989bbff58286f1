#pragma once

#include "cuda/launch.cuh"

namespace adamix {

// The entries of a plan, grouped by source row in their own order.
struct Uses {
  const int64_t* entries;
  const int64_t* starts;  // source s has entries[starts[s]] up to entries[starts[s + 1]]
};

Uses group_uses(const Plan& plan, Host& host);

}  // namespace adamix
