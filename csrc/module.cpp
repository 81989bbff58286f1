// adamix_ext._C: the facts of the build, the choice of kernel libraries, and collating.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "host/library.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace {

// From the oldest to the newest. Each level matches the flags in CMakeLists.txt.
std::vector<std::string> instruction_sets() {
  std::vector<std::string> names{"baseline"};
#ifdef __x86_64__
#define HAS __builtin_cpu_supports
  unsigned a, b, c, d;
  const bool f16c = __get_cpuid(1, &a, &b, &c, &d) && c & bit_F16C;  // Clang 14's HAS lacks it
  if (!(HAS("avx2") && HAS("fma") && f16c && HAS("bmi2"))) return names;
  names.emplace_back("avx2");
  if (HAS("avx512f") && HAS("avx512bw") && HAS("avx512dq") && HAS("avx512vl")) {
    names.emplace_back("avx512");
  }
#endif
  return names;
}

using Bytes = pybind11::array_t<uint8_t, pybind11::array::c_style>;

void split_colours(const Bytes& pixels, Bytes& planes) {
  if (pixels.size() != planes.size() || pixels.size() % 3) {
    throw std::invalid_argument("adamix: pixels and planes must have one size, a multiple of 3");
  }
  adamix::split_colours(pixels.data(), pixels.size() / 3, planes.mutable_data());
}

}  // namespace

PYBIND11_MODULE(_C, m) {
  m.attr("cuda_version") = ADAMIX_CUDA_VERSION;
  m.attr("cuda_architectures") = ADAMIX_CUDA_ARCHITECTURES;
  m.attr("no_cuda_reason") = ADAMIX_NO_CUDA_REASON;
  m.attr("torch_version") = ADAMIX_TORCH_VERSION;
  m.def("instruction_sets", &instruction_sets);
  m.def("split_colours", &split_colours, pybind11::arg().noconvert(), pybind11::arg().noconvert());
  m.def("load_cpu_kernels", &adamix::load_cpu_kernels);
  m.def("load_cuda_kernels", &adamix::load_cuda_kernels);
}
