// What the CUDA kernels ask of nvcc and its host compiler, short of torch's headers.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cmath>
#include <stdexcept>
#include <string>
#include <type_traits>

template <class T>
  requires std::is_floating_point_v<T>
__global__ void rounded(T* x) {
  *x = __bfloat162float(__float2bfloat16(__half2float(__float2half(*x))));
}

int main() { rounded<float><<<1, 1>>>(nullptr); }
