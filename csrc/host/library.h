// The kernel libraries in use: one for CPU tensors, and one for CUDA tensors.
#pragma once

#include <cstdint>
#include <string>

namespace adamix {

struct Kernels;

void load_cpu_kernels(const std::string& path);
void load_cuda_kernels(const std::string& path);

// The CPU's kernel of that name, for callers that include none of torch's headers.
void split_colours(const uint8_t* pixels, int64_t count, uint8_t* planes);

const Kernels& cpu_kernels();
const Kernels& cuda_kernels();

}  // namespace adamix
