// A tensor argument: its checks, whose errors name it, and the views of it that kernels take.
#pragma once

#include <torch/csrc/stable/tensor.h>

#include <optional>
#include <sstream>
#include <stdexcept>
#include <vector>

#include "common/numbers.h"

namespace adamix {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;
using Sizes = torch::headeronly::IntHeaderOnlyArrayRef;

// Refuses bad input. adamix_ext/ops/kernel_errors.py knows a refusal by its first word.
template <class... Parts>
[[noreturn]] __attribute__((noinline, cold)) void fail(const Parts&... parts) {
  std::ostringstream message;
  ((message << "adamix: ") << ... << parts);
  throw std::invalid_argument(message.str());
}

// A macro, so that the message costs nothing until it is needed.
#define ADAMIX_CHECK(condition, ...) \
  if (!(condition)) ::adamix::fail(__VA_ARGS__)

std::string describe(Sizes sizes);
std::string describe(DType dtype);
DType dtype_of(ScalarType type);

inline bool is_floating(DType dtype) { return dtype <= DType::BFloat16; }
inline DType accumulation_type(DType dtype) {
  return dtype == DType::Float64 ? DType::Float64 : DType::Float32;
}

// The order of a row's elements in memory.
enum class Order { Contiguous, ChannelsLast };

struct Device {
  int32_t type, index;

  bool operator==(const Device&) const = default;
  bool is_cpu() const { return type == aoti_torch_device_type_cpu(); }
  std::string name() const { return is_cpu() ? "cpu" : "cuda:" + std::to_string(index); }
};

class Argument {
 public:
  Argument(const char* name, Tensor tensor);

  const char* name;
  Tensor tensor;
  Sizes sizes, strides;
  DType dtype;
  Device device;

  int64_t dim() const { return static_cast<int64_t>(sizes.size()); }
  int64_t numel() const { return dim() == 0 ? 1 : sizes[0] * row_length(); }
  int64_t row_length() const;
  const void* data() const { return tensor.const_data_ptr(); }
  void* mutable_data() const { return tensor.mutable_data_ptr(); }

  // adamix_ext/layout.py must agree, for the fake kernels.
  Order order() const;
  // The order that a backward op was told of.
  Order order_if(bool channels_last) const;
  bool has_dense_rows(Order order) const;
  bool is_dense(Order order) const;
  bool may_overlap_itself() const;

  const Argument& expect_floating() const;
  const Argument& expect_data() const;
  const Argument& expect_integer() const;
  const Argument& expect_dtype(DType expected) const;
  const Argument& expect_rows() const;
  // Returns C of (B, C, ...).
  int64_t expect_classes() const;
  const Argument& expect_dim(int64_t expected, const char* meaning) const;
  const Argument& expect_shape(Sizes expected) const;

 private:
  [[noreturn]] void fail_dtype(const std::string& expected) const;
};

// `sizes` with another number of rows.
std::vector<int64_t> with_rows(Sizes sizes, int64_t rows);

}  // namespace adamix
