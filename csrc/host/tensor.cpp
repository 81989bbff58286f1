#include "host/tensor.h"

namespace adamix {

std::string describe(Sizes sizes) {
  std::string text = "(";
  for (size_t i = 0; i < sizes.size(); ++i) text += (i ? ", " : "") + std::to_string(sizes[i]);
  return text + (sizes.size() == 1 ? ",)" : ")");
}

std::string describe(DType dtype) {
  constexpr const char* kNames[] = {"float32", "float64", "float16", "bfloat16",
                                    "uint8",   "int32",   "int64",   "another dtype"};
  return kNames[static_cast<int>(dtype)];
}

DType dtype_of(ScalarType type) {
  switch (type) {
    case ScalarType::Float:
      return DType::Float32;
    case ScalarType::Double:
      return DType::Float64;
    case ScalarType::Half:
      return DType::Float16;
    case ScalarType::BFloat16:
      return DType::BFloat16;
    case ScalarType::Byte:
      return DType::UInt8;
    case ScalarType::Int:
      return DType::Int32;
    case ScalarType::Long:
      return DType::Int64;
    default:
      return DType::Other;
  }
}

std::vector<int64_t> with_rows(Sizes sizes, int64_t rows) {
  std::vector<int64_t> result(sizes.begin(), sizes.end());
  result[0] = rows;
  return result;
}

Argument::Argument(const char* name, Tensor from) : name(name), tensor(std::move(from)) {
  ADAMIX_CHECK(tensor.defined(), name, " must be a tensor, got None");
  sizes = tensor.sizes();
  strides = tensor.strides();
  dtype = dtype_of(tensor.scalar_type());
  aoti_torch_get_device_type(tensor.get(), &device.type);
  aoti_torch_get_device_index(tensor.get(), &device.index);
}

int64_t Argument::row_length() const {
  int64_t length = 1;
  for (int64_t d = 1; d < dim(); ++d) {
    ADAMIX_CHECK(!__builtin_mul_overflow(length, sizes[d], &length), "a row of ", name,
                 " must have under 2^63 elements, got shape ", describe(sizes));
  }
  return length;
}

Order Argument::order() const {
  if ((dim() != 4 && dim() != 5) || sizes[1] <= 1 || strides[1] == 0) return Order::Contiguous;
  Order found = Order::Contiguous;
  for (int64_t d = 2; d < dim(); ++d) {
    if (sizes[d] <= 1) continue;
    if (strides[d] <= strides[1]) return Order::Contiguous;
    found = Order::ChannelsLast;
  }
  return found;
}

Order Argument::order_if(bool channels_last) const {
  ADAMIX_CHECK(!channels_last || dim() == 4 || dim() == 5, name,
               " must have 4 or 5 dimensions to be channels-last, got shape ", describe(sizes));
  return channels_last ? Order::ChannelsLast : Order::Contiguous;
}

bool Argument::has_dense_rows(Order order) const {
  if (row_length() == 0) return true;
  const bool channels_last = order == Order::ChannelsLast;
  if (channels_last && sizes[1] > 1 && strides[1] != 1) return false;
  int64_t expected = channels_last ? sizes[1] : 1;
  for (int64_t d = dim() - 1; d > (channels_last ? 1 : 0); --d) {
    if (sizes[d] > 1 && strides[d] != expected) return false;
    expected *= sizes[d];
  }
  return true;
}

bool Argument::is_dense(Order order) const {
  return numel() <= 1 || (has_dense_rows(order) && (sizes[0] == 1 || strides[0] == row_length()));
}

// It doesn't if each axis steps over all that the finer axes cover. adamix_ext/layout.py agrees.
bool Argument::may_overlap_itself() const {
  for (int64_t d = 0; d < dim(); ++d) {
    int64_t covered = 0;
    for (int64_t finer = 0; finer < dim(); ++finer) {
      if (finer != d && strides[finer] <= strides[d])
        covered += (sizes[finer] - 1) * strides[finer];
    }
    if (sizes[d] > 1 && strides[d] <= covered) return true;
  }
  return false;
}

void Argument::fail_dtype(const std::string& expected) const {
  fail(name, " must be ", expected, ", got ",
       dtype == DType::Other ? torch::headeronly::toString(tensor.scalar_type()) : describe(dtype));
}

const Argument& Argument::expect_floating() const {
  if (!is_floating(dtype)) fail_dtype("float32, float64, float16 or bfloat16");
  return *this;
}

const Argument& Argument::expect_data() const {
  if (dtype > DType::UInt8) fail_dtype("float32, float64, float16, bfloat16 or uint8");
  return *this;
}

const Argument& Argument::expect_integer() const {
  if (dtype != DType::Int32 && dtype != DType::Int64) fail_dtype("int32 or int64");
  return *this;
}

const Argument& Argument::expect_dtype(DType expected) const {
  if (dtype != expected) fail_dtype(describe(expected));
  return *this;
}

const Argument& Argument::expect_rows() const {
  ADAMIX_CHECK(dim() >= 1, name, " must have shape (N, ...), got ()");
  return *this;
}

int64_t Argument::expect_classes() const {
  ADAMIX_CHECK(dim() >= 2 && sizes[1] >= 1, name,
               " must have shape (B, C, ...) with at least one class, got ", describe(sizes));
  return sizes[1];
}

const Argument& Argument::expect_dim(int64_t expected, const char* meaning) const {
  ADAMIX_CHECK(dim() == expected, name, " must have shape ", meaning, ", got ", describe(sizes));
  return *this;
}

const Argument& Argument::expect_shape(Sizes expected) const {
  ADAMIX_CHECK(sizes.equals(expected), name, " must have shape ", describe(expected), ", got ",
               describe(sizes));
  return *this;
}

}  // namespace adamix
