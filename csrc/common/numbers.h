// Element types, and the views through which kernels see tensors.
#pragma once

#include <torch/headeronly/util/BFloat16.h>
#include <torch/headeronly/util/Half.h>

#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

// Marks arithmetic that both devices compile.
#ifdef __CUDACC__
#define ADAMIX_SHARED __host__ __device__ __forceinline__
#else
#define ADAMIX_SHARED inline __attribute__((always_inline))
#endif

#ifdef __CUDA_ARCH__
#define ADAMIX_UNROLL _Pragma("unroll")
#define ADAMIX_NO_UNROLL _Pragma("unroll 1")
#elif defined(__CUDACC__)
#define ADAMIX_UNROLL
#define ADAMIX_NO_UNROLL
#else
#define ADAMIX_UNROLL _Pragma("GCC unroll 16")
#define ADAMIX_NO_UNROLL
#endif

namespace adamix {

using torch::headeronly::BFloat16;
using torch::headeronly::Half;

enum class DType { Float32, Float64, Float16, BFloat16, UInt8, Int32, Int64, Other };

// The type that sums of T are kept in.
template <class T>
using Acc = std::conditional_t<std::is_same_v<T, double>, double, float>;

// Calls body(T{}) with the C++ type of a floating dtype.
template <class Body>
void dispatch_floating(DType dtype, Body body) {
  if (dtype == DType::Float32) return body(float{});
  if (dtype == DType::Float64) return body(double{});
  if (dtype == DType::Float16) return body(Half{});
  return body(BFloat16{});
}

template <class Body>
void dispatch_data(DType dtype, Body body) {
  if (dtype == DType::UInt8) return body(uint8_t{});
  dispatch_floating(dtype, body);
}

ADAMIX_SHARED constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

// These work on scalars and on vectors. With a NaN on either side they return `a`.
template <class F>
ADAMIX_SHARED F larger(F a, F b) {
  return a < b ? b : a;
}

template <class F>
ADAMIX_SHARED F smaller(F a, F b) {
  return b < a ? b : a;
}

template <class To, class From>
ADAMIX_SHARED To same_bits(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof(To));
  return to;
}

// Adding 2^23 rounds to an integer, and leaves it in the low bits: here a grey level, 0 for NaN.
template <class F>
ADAMIX_SHARED F rounded_level(F value) {
  return smaller(larger(F{}, value), F{} + 255.0f) + 0x1p23f;
}

// Rounds to nearest; uint8 saturates.
template <class T>
ADAMIX_SHARED T round_to(Acc<T> value) {
  if constexpr (std::is_same_v<T, uint8_t>) {
    return static_cast<uint8_t>(same_bits<uint32_t>(rounded_level(value)));
  } else {
    return static_cast<T>(value);
  }
}

// Contiguous int32 or int64 values. The width is a run-time fact, which halves the kernels.
struct Ints {
  const void* data = nullptr;
  bool wide = true;

  ADAMIX_SHARED int64_t operator[](int64_t i) const {
    return wide ? static_cast<const int64_t*>(data)[i] : static_cast<const int32_t*>(data)[i];
  }
};

// Rows that are each dense, and `stride` elements apart.
struct Rows {
  const void* data = nullptr;
  int64_t stride = 0;

  template <class T>
  ADAMIX_SHARED const T* row(int64_t i) const {
    return static_cast<const T*>(data) + i * stride;
  }
};

// index and weights, both (rows, fold), over `sources` rows. Weights are in the accumulation type.
struct Plan {
  Ints index;
  const void* weights = nullptr;
  int64_t rows = 0;
  int64_t fold = 0;
  int64_t sources = 0;

  ADAMIX_SHARED int64_t entries() const { return rows * fold; }

  template <class A>
  ADAMIX_SHARED A weight(int64_t entry) const {
    return static_cast<const A*>(weights)[entry];
  }
};

}  // namespace adamix
