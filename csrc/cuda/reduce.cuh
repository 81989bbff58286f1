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

template <class A, class Combine>
__device__ __forceinline__ A warp_reduce(A value, Combine combine) {
  const unsigned mask = group_mask();
  ADAMIX_UNROLL
  for (unsigned distance = kWarp / 2; distance > 0; distance /= 2) {
    if (distance < blockDim.x) value = combine(value, __shfl_xor_sync(mask, value, distance));
  }
  return value;
}

// Every lane gets the result.
template <class A, class Combine>
__device__ __forceinline__ A group_reduce(A value, Combine combine) {
  value = warp_reduce(value, combine);
  if (blockDim.x <= kWarp) return value;
  __shared__ A of_warp[kBlock / kWarp];
  __syncthreads();  // the last reduction may still be reading
  if (threadIdx.x % kWarp == 0) of_warp[threadIdx.x / kWarp] = value;
  __syncthreads();
  value = of_warp[0];
  for (unsigned warp = 1; warp < blockDim.x / kWarp; ++warp) value = combine(value, of_warp[warp]);
  return value;
}

struct Plus {
  template <class A>
  __device__ __forceinline__ A operator()(A a, A b) const {
    return a + b;
  }
};

template <class A>
__global__ void __launch_bounds__(kBlock)
    sum_partials_kernel(const A* partials, int64_t parts, int64_t count, A* out) {
  const int64_t i = group_row();
  if (i >= count) return;
  A sum = 0;
  for (int64_t part = threadIdx.x; part < parts; part += blockDim.x)
    sum += partials[part * count + i];
  sum = group_reduce(sum, Plus{});
  if (threadIdx.x == 0) out[i] = sum;
}

// out[i] = the sum over p of partials[p * count + i].
template <class A>
void sum_partials(const Host& host, const A* partials, int64_t parts, int64_t count, A* out) {
  const Shape shape(count, power_of_two(parts / 8, kBlock));
  launch(sum_partials_kernel<A>, shape, host, partials, parts, count, out);
}

}  // namespace adamix
