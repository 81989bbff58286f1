// Range checks on values that only a kernel can see.
#pragma once

#include "common/numbers.h"

#ifdef __CUDACC__
#undef NDEBUG
#include <cassert>
#include <cstdio>
#endif

namespace adamix {

enum class Bounded { Index, Label, RowId, ImageRow, Window };

#ifdef __CUDACC__
static __device__ int range_error_printed = 0;

// Out of line, so that printf costs the kernels no registers.
[[maybe_unused, noreturn]] static __device__ __noinline__ void fail_out_of_range(Bounded what,
                                                                                 long long value,
                                                                                 long long end) {
  if (atomicExch(&range_error_printed, 1) == 0) {
    printf("adamix: expected a value in [0, %lld), got %lld\n", end, value);
  }
  assert(what != Bounded::Index && "adamix: index is out of range for the source rows");
  assert(what != Bounded::Label && "adamix: a label is out of range for the class count");
  assert(what != Bounded::RowId && "adamix: row_ids is out of range");
  assert(what != Bounded::ImageRow && "adamix: rows is out of range for images");
  assert(what != Bounded::Window && "adamix: a box of windows is out of range");
  __trap();
  __builtin_unreachable();
}
#endif

// Returns `value`, known to lie in [0, end). The host has already checked CPU tensors.
ADAMIX_SHARED int64_t bounded([[maybe_unused]] Bounded what, int64_t value,
                              [[maybe_unused]] int64_t end) {
#ifdef __CUDA_ARCH__
  if (static_cast<uint64_t>(value) >= static_cast<uint64_t>(end)) {
    fail_out_of_range(what, value, end);
  }
#endif
  return value;
}

// The source row of one entry of a plan.
ADAMIX_SHARED int64_t source_of(const Plan& plan, int64_t entry) {
  return bounded(Bounded::Index, plan.index[entry], plan.sources);
}

}  // namespace adamix
