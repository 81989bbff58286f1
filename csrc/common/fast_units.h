// A GPU's approximate functions, one instruction each. CUDA's own intrinsics spend three more on
// subnormal numbers, which the callers never pass or don't need.
#pragma once

// The tests' emulator defines this too, with functions that have the worst documented errors.
#ifdef __CUDA_ARCH__
#define ADAMIX_FAST_UNITS

#define ADAMIX_FAST_UNIT(name, instruction)                        \
  __device__ __forceinline__ float name(float x) {                 \
    asm(instruction ".approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x)); \
    return x;                                                      \
  }

namespace adamix {
ADAMIX_FAST_UNIT(fast_exp2, "ex2")
ADAMIX_FAST_UNIT(fast_log2, "lg2")
ADAMIX_FAST_UNIT(fast_reciprocal, "rcp")
ADAMIX_FAST_UNIT(fast_sqrt, "sqrt")
}  // namespace adamix

#undef ADAMIX_FAST_UNIT
#endif
