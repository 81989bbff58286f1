// How work is laid on the grid, and how kernels are launched.
#pragma once

#include <cuda_runtime.h>
#include <torch/csrc/inductor/aoti_torch/c/shim.h>

#include <stdexcept>
#include <string>

#include "common/kernels.h"

namespace adamix {

constexpr int kWarp = 32;
constexpr int kBlock = 256;
// As a launch bound, this grants a thread 64 registers. Without it, nvcc saves registers by putting
// off loads until earlier ones are used.
constexpr int kResidentBlocks = 4;
// About as many threads as a large GPU holds at once. Work for fewer is split further, by its shape
// alone, so that sums come in the same order on every GPU.
constexpr int64_t kBusyThreads = 1 << 18;

inline cudaStream_t current_stream(const Context& context) {
  void* stream = nullptr;
  if (aoti_torch_get_current_cuda_stream(context.device_index(), &stream) != AOTI_TORCH_SUCCESS) {
    throw std::runtime_error("adamix failed to get the current CUDA stream from PyTorch");
  }
  return static_cast<cudaStream_t>(stream);
}

inline void check_cuda(cudaError_t status) {
  if (status == cudaSuccess) return;
  std::string message =
      std::string("adamix failed with a CUDA error: ") + cudaGetErrorString(status);
  if (status == cudaErrorNoKernelImageForDevice) {
    message += ". Reinstall with this GPU's architecture in TORCH_CUDA_ARCH_LIST";
  } else if (status == cudaErrorInsufficientDriver || status == cudaErrorCallRequiresNewerDriver ||
             status == cudaErrorUnsupportedPtxVersion) {
    message += ". The kernels were built with CUDA " + std::to_string(CUDART_VERSION / 1000) + "." +
               std::to_string(CUDART_VERSION % 1000 / 10) +
               ". Update the NVIDIA driver, or reinstall with CUDA_HOME at a toolkit no newer than "
               "the CUDA version that nvidia-smi shows";
  }
  throw std::runtime_error(message);
}

// The least power of two that reaches `wanted`, up to `most`.
inline int power_of_two(int64_t wanted, int most) {
  int value = 1;
  while (value < wanted && value < most) value *= 2;
  return value;
}

// A group of blockDim.x lanes works on one strip of one row, so short rows share a block.
// Consecutive blocks walk down the rows of a strip: a source that is read again is still in L2.
struct Shape {
  dim3 grid, block;

  Shape(int64_t rows, int lanes, int64_t strips = 1) {
    // A group wider than a warp synchronises the block, so it must have the block to itself.
    const int groups = lanes > kWarp ? 1 : power_of_two(rows, kBlock / lanes);
    const int64_t layers = ceil_div(strips, 65535), blocks = ceil_div(rows, groups);
    if (blocks > INT32_MAX)
      throw std::invalid_argument("adamix: too many rows for one CUDA launch");
    grid = dim3(blocks, ceil_div(strips, layers), layers);
    block = dim3(lanes, groups);
  }
  Shape(dim3 grid, dim3 block) : grid(grid), block(block) {}

  // A block takes up at least a warp.
  int64_t resident_threads() const {
    return int64_t{grid.x} * grid.y * grid.z * larger<int64_t>(block.x * block.y, kWarp);
  }
};

// Both can lie past the end, where the grid was rounded up.
__device__ __forceinline__ int64_t group_row() {
  return static_cast<int64_t>(blockIdx.x) * blockDim.y + threadIdx.y;
}
__device__ __forceinline__ int64_t group_strip() {
  return static_cast<int64_t>(blockIdx.z) * gridDim.y + blockIdx.y;
}

// Calls body(std::bool_constant<flag>), so that a kernel can be compiled for each value.
template <class Body>
void with_flag(bool flag, Body body) {
  flag ? body(std::true_type{}) : body(std::false_type{});
}

template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), Shape shape, const Context& context,
            Arguments... arguments) {
  cudaLaunchConfig_t config{};
  config.gridDim = shape.grid;
  config.blockDim = shape.block;
  config.stream = current_stream(context);
  check_cuda(cudaLaunchKernelEx(&config, kernel, arguments...));
}

}  // namespace adamix
