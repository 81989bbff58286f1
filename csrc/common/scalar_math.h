// The operations that the shared arithmetic needs, on one value. cpu/vector_math.h is its twin.
#pragma once

#include "common/numbers.h"

namespace adamix {

struct ScalarMath {
  using U = uint32_t;
  using F = float;

  static ADAMIX_SHARED void multiply(U a, uint32_t b, U& high, U& low) {
    const uint64_t product = static_cast<uint64_t>(a) * b;
    high = static_cast<U>(product >> 32);
    low = static_cast<U>(product);
  }
  static ADAMIX_SHARED F to_float(U word) { return static_cast<F>(word); }
  static ADAMIX_SHARED U truncate(F value) { return static_cast<U>(value); }
  static ADAMIX_SHARED bool any(bool condition) { return condition; }
  static ADAMIX_SHARED float exp(float x) { return ::expf(x); }
  static ADAMIX_SHARED double exp(double x) { return ::exp(x); }
  static ADAMIX_SHARED float log(float x) { return ::logf(x); }
  static ADAMIX_SHARED double log(double x) { return ::log(x); }
  static ADAMIX_SHARED F sqrt(F x) { return ::sqrtf(x); }

  // sqrt(-2 log u), for u in (0, 1].
  static ADAMIX_SHARED F normal_radius(F u) {
#ifdef __CUDA_ARCH__
    // The fast log's absolute error would swamp a radius near 0, so a series takes over there.
    const F t = 1.0f - u;
    const F square = t < 0x1p-6f ? t * (2.0f + t * (1.0f + t * (2.0f / 3.0f))) : -2.0f * __logf(u);
    F root;
    asm("sqrt.approx.ftz.f32 %0, %1;" : "=f"(root) : "f"(square));
    return root;
#else
    return sqrt(-2.0f * log(u));
#endif
  }

  // Of the angle word / 2^32 turns. Read as signed, it lies where the fast units are accurate.
  static ADAMIX_SHARED void cos_sin(U word, F& cosine, F& sine) {
    const F angle = static_cast<F>(static_cast<int32_t>(word)) * (3.14159265358979f * 0x1p-31f);
#ifdef __CUDA_ARCH__
    __sincosf(angle, &sine, &cosine);
#else
    cosine = ::cosf(angle);
    sine = ::sinf(angle);
#endif
  }
};

// One row of a kernel that treats rows alike and apart. cpu/lanes.h holds a vector of them.
template <class A>
struct OneRow {
  using Math = ScalarMath;
  using Value = A;
  int64_t row;

  ADAMIX_SHARED uint32_t ids() const { return static_cast<uint32_t>(row); }
  static ADAMIX_SHARED A widen(float value) { return value; }

  template <class T>
  ADAMIX_SHARED A load(const T* column, int64_t stride) const {
    return static_cast<A>(column[row * stride]);
  }
  template <class T, class V>
  ADAMIX_SHARED void store(T* column, int64_t stride, V value) const {
    column[row * stride] = static_cast<T>(value);
  }
  template <class T>
  ADAMIX_SHARED void scatter(T* column, int64_t stride, uint32_t at, uint32_t value) const {
    column[at * stride] = value;
  }
};

}  // namespace adamix
