// Reductions in a fixed order, with no atomics. Every lane of a warp must take part, unless its
// whole group has left the kernel: masks that differ within a warp would run one group at a time.
#pragma once

#include "cuda/launch.cuh"

namespace adamix {

constexpr unsigned kAllLanes = ~0u;

// Also orders the group's writes to memory.
__device__ __forceinline__ void group_sync() {
  if (blockDim.x > kWarp) {
    __syncthreads();
  } else if (blockDim.x > 1) {
    __syncwarp(kAllLanes);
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
__device__ __forceinline__ A exchange(A value, unsigned distance) {
  struct Words {
    uint32_t at[sizeof(A) / 4];
  } words = same_bits<Words>(value);
  ADAMIX_UNROLL
  for (uint32_t& word : words.at) word = __shfl_xor_sync(kAllLanes, word, distance);
  return same_bits<A>(words);
}

// Over every `Step`th lane of a group of at most a warp.
template <bool WholeWarp, unsigned Step = 1, class A, class Combine>
__device__ __forceinline__ A warp_reduce(A value, Combine combine) {
  if constexpr (WholeWarp) {
    ADAMIX_UNROLL
    for (unsigned distance = kWarp / 2; distance >= Step; distance /= 2) {
      value = combine(value, exchange(value, distance));
    }
  } else {
    ADAMIX_NO_UNROLL
    for (unsigned distance = blockDim.x / 2; distance >= Step; distance /= 2) {
      value = combine(value, exchange(value, distance));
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
