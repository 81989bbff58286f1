#include "host/library.h"

#include <dlfcn.h>

#include <atomic>
#include <stdexcept>

#include "common/kernels.h"

namespace adamix {
namespace {

std::atomic<const Kernels*> cpu_table, cuda_table;

// Never closed: another thread may be inside one of its kernels.
const Kernels* open_table(const std::string& path) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library ? dlsym(library, "adamix_kernels") : nullptr;
  if (!entry) throw std::runtime_error(std::string("adamix failed to load kernels: ") + dlerror());
  return reinterpret_cast<const Kernels* (*)()>(entry)();
}

}  // namespace

void load_cpu_kernels(const std::string& path) { cpu_table = open_table(path); }
void load_cuda_kernels(const std::string& path) { cuda_table = open_table(path); }

const Kernels& cpu_kernels() {
  if (!cpu_table) throw std::runtime_error("adamix failed to find CPU kernels; import adamix_ext");
  return *cpu_table;
}

void split_colours(const uint8_t* pixels, int64_t count, uint8_t* planes) {
  cpu_kernels().split_colours(pixels, count, planes);
}

const Kernels& cuda_kernels() {
  if (!cuda_table) throw std::runtime_error("adamix failed to find CUDA kernels; see adamix info");
  return *cuda_table;
}

}  // namespace adamix
