// The kernel libraries in use: one for CPU tensors, and one for CUDA tensors.
#pragma once

#include <string>

namespace adamix {

struct Kernels;

void load_cpu_kernels(const std::string& path);
void load_cuda_kernels(const std::string& path);

const Kernels& cpu_kernels();
const Kernels& cuda_kernels();

}  // namespace adamix
