// One call of an op: its device, its kernels, and the memory that it uses.
#pragma once

#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/library.h>

#include "common/kernels.h"
#include "host/tensor.h"

namespace adamix {

class Call final : public Context {
 public:
  // Guards the device of `lead`, which every other tensor must share.
  explicit Call(const Argument& lead);

  const Kernels& kernels;

  Argument empty(Sizes sizes, DType dtype, Order order = Order::Contiguous);
  // A sum, which is zeroed here if it has no terms, because no kernel will run.
  Argument sum(Sizes sizes, DType dtype, bool no_terms, Order order = Order::Contiguous);
  // Stands for a gradient that was not asked for.
  Argument nothing(DType dtype) { return empty({0}, dtype); }

  // Each of these copies its argument only if the kernels can't read it as it lies.
  Rows rows(const Argument& argument, Order order);
  const void* dense(const Argument& argument, DType dtype, Order order = Order::Contiguous);
  Ints ints(const Argument& argument);
  const int64_t* key(const Argument& argument);
  // `argument` broadcast to `sizes`.
  const void* copy(const Argument& argument, Sizes sizes, DType dtype, Order order);

  // With no weights.
  Plan plan(const Argument& index, int64_t sources);
  // `dtype` is that of the data that the plan will mix.
  Plan plan(const Argument& index, const Argument& weights, int64_t sources, DType dtype);
  // On CUDA the kernels check instead, since a look from here would synchronise.
  void expect_range(const char* name, Ints values, int64_t count, int64_t end,
                    const char* meaning) const;
  // Whether all of these CPU values lie in [0, end), or are `ignored`.
  bool in_range(Ints values, int64_t count, int64_t end, std::optional<int64_t> ignored = {}) const;
  void expect_device(const Argument& argument) const;
  bool on_cpu() const { return device_.is_cpu(); }

  int32_t device_index() const override { return device_.index; }
  void parallel_for(int64_t count, int64_t grain, RangeBody body, void* closure) override;
  void* scratch_bytes(int64_t bytes) override;
  const int64_t* argsort(Ints values, int64_t count) override;

 private:
  const char* lead_name_;
  Device device_;
  std::optional<torch::stable::accelerator::DeviceGuard> guard_;
  std::vector<Tensor> kept_;
};

}  // namespace adamix

// One host function serves both devices. STABLE_TORCH_LIBRARY_IMPL needs the key spelled out.
#define ADAMIX_REGISTER(name, function)                                             \
  STABLE_TORCH_LIBRARY_IMPL(adamix, CPU, m) { m.impl(name, TORCH_BOX(&function)); } \
  STABLE_TORCH_LIBRARY_IMPL(adamix, CUDA, m) { m.impl(name, TORCH_BOX(&function)); }
