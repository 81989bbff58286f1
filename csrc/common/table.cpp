// The one symbol that a kernel library exports.
#include "common/kernels.h"

extern "C" __attribute__((visibility("default"))) const adamix::Kernels* adamix_kernels() {
#define ADAMIX_ENTRY(name, Args) adamix::kernels::name,
#ifdef USE_CUDA
  static const adamix::Kernels table{ADAMIX_KERNELS(ADAMIX_ENTRY) nullptr};
#else
  static const adamix::Kernels table{ADAMIX_KERNELS(ADAMIX_ENTRY) adamix::kernels::split_colours};
#endif
  return &table;
}
