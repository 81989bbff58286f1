// Reductions in a fixed order, with no atomics. Every lane of a group must take part.
#pragma once

#include "cuda/launch.cuh"

namespace adamix {

// The lanes of this warp that belong to the caller's group.
__device__ __forceinline__ unsigned group_mask() {
  if (blockDim.x >= kWarp) return ~0u;
  return ((1u << blockDim.x) - 1) << (threadIdx.y * blockDim.x % kWarp);
}

// Also orders the group's writes to memory.
__device__ __forceinline__ void group_sync() {
  if (blockDim.x > kWarp) {
    __syncthreads();
  } else {
    __syncwarp(group_mask());
  }
}

struct Plus {
  template <class A>
  __device__ __forceinline__ A operator()(A a, A b) const {
    return a + b;
  }
};

// The value of the lane whose number differs by the bit `distance`.
template <class A>
__device__ __forceinline__ A exchange(unsigned mask, A value, unsigned distance) {
  struct Words {
    uint32_t at[sizeof(A) / 4];
  } words = same_bits<Words>(value);
  ADAMIX_UNROLL
  for (uint32_t& word : words.at) word = __shfl_xor_sync(mask, word, distance);
  return same_bits<A>(words);
}

// Over every `Step`th lane of a group of at most a warp. Only a literal mask makes a shuffle one
// instruction.
template <bool WholeWarp, unsigned Step = 1, class A, class Combine>
__device__ __forceinline__ A warp_reduce(A value, Combine combine) {
  if constexpr (WholeWarp) {
    ADAMIX_UNROLL
    for (unsigned distance = kWarp / 2; distance >= Step; distance /= 2) {
      value = combine(value, exchange(~0u, value, distance));
    }
  } else {
    const unsigned mask = group_mask();
    ADAMIX_NO_UNROLL
    for (unsigned distance = blockDim.x / 2; distance >= Step; distance /= 2) {
      value = combine(value, exchange(mask, value, distance));
    }
  }
  return value;
}

// Every lane gets the result.
template <class A, class Combine>
__device__ __forceinline__ A group_reduce(A value, Combine combine) {
  if (blockDim.x < kWarp) return warp_reduce<false>(value, combine);
  value = warp_reduce<true>(value, combine);
  if (blockDim.x == kWarp) return value;
  __shared__ A of_warp[kBlock / kWarp];
  __syncthreads();  // the last reduction may still be reading
  if (threadIdx.x % kWarp == 0) of_warp[threadIdx.x / kWarp] = value;
  __syncthreads();
  value = of_warp[0];
  ADAMIX_NO_UNROLL
  for (unsigned warp = 1; warp < blockDim.x / kWarp; ++warp) value = combine(value, of_warp[warp]);
  return value;
}

}  // namespace adamix
