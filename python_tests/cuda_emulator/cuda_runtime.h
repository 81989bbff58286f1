// Enough of CUDA to run csrc/cuda on CPU tensors, so that its logic is tested where there is no
// GPU. It shows indexing, alignment, launch limits and barriers. It shows nothing of nvcc's code,
// device asserts or streams.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>

using std::fmax;

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static thread_local
#define CUDART_VERSION 13000

struct alignas(16) uint4 {
  unsigned x, y, z, w;
};
inline void __stwb(uint4* to, uint4 value) { *to = value; }

// Byte i of the result is the byte of (b, a) that the ith hexadecimal digit of `selector` names.
inline uint32_t __byte_perm(uint32_t a, uint32_t b, uint32_t selector) {
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i) {
    result |= ((uint64_t{b} << 32 | a) >> 8 * (selector >> 4 * i & 7) & 0xFF) << 8 * i;
  }
  return result;
}

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(int64_t x = 1, int64_t y = 1, int64_t z = 1) : x(x), y(y), z(z) {}
};
inline thread_local dim3 threadIdx, blockIdx, blockDim, gridDim;

enum cudaError_t {
  cudaSuccess,
  cudaErrorNoKernelImageForDevice,
  cudaErrorInsufficientDriver,
  cudaErrorCallRequiresNewerDriver,
  cudaErrorUnsupportedPtxVersion,
  cudaErrorInvalidConfiguration,
  kDeadlock
};
enum cudaMemcpyKind { cudaMemcpyDeviceToDevice };
using cudaStream_t = void*;

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  cudaStream_t stream;
};

const char* cudaGetErrorString(cudaError_t status);
cudaError_t run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& thread);
void __syncthreads();
void __syncwarp(unsigned mask);
uint32_t __shfl_xor_sync(unsigned mask, uint32_t value, unsigned distance);
bool __any_sync(unsigned mask, bool condition);

template <class Kernel, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, Kernel kernel,
                               Arguments... arguments) {
  return run_grid(*config, [&] { kernel(arguments...); });
}

inline cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind,
                                   cudaStream_t) {
  std::memcpy(to, from, bytes);
  return cudaSuccess;
}
