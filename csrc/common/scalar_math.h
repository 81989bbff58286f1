// The operations that the shared arithmetic needs, on one value. cpu/vector_math.h is its twin.
#pragma once

#include "common/fast_units.h"
#include "common/numbers.h"

namespace adamix {

struct ScalarMath {
  using U = uint32_t;
  using F = float;

  static ADAMIX_SHARED void multiply(U a, uint32_t b, U& high, U& low) {
    // Where a shift takes the high half, nvcc leaves an addition of 0 after each product.
    struct Halves {
      U low, high;
    };
    const auto product = same_bits<Halves>(static_cast<uint64_t>(a) * b);
    low = product.low, high = product.high;
  }
  static ADAMIX_SHARED F to_float(U word) { return static_cast<F>(word); }
  static ADAMIX_SHARED U truncate(F value) { return static_cast<U>(value); }
  static ADAMIX_SHARED bool any(bool condition) { return condition; }
  static ADAMIX_SHARED float exp(float x) { return ::expf(x); }
  static ADAMIX_SHARED double exp(double x) { return ::exp(x); }
  static ADAMIX_SHARED float log(float x) { return ::logf(x); }
  static ADAMIX_SHARED double log(double x) { return ::log(x); }
  // A NaN on one side is passed over.
  static ADAMIX_SHARED float max(float a, float b) { return ::fmaxf(a, b); }
  static ADAMIX_SHARED double max(double a, double b) { return ::fmax(a, b); }
  static ADAMIX_SHARED F sqrt(F x) { return ::sqrtf(x); }

  // For x <= 0. A GPU's error grows with |x|, so only in terms that have become negligible.
  template <class A>
  static ADAMIX_SHARED A fast_exp(A x) {
#ifdef ADAMIX_FAST_UNITS
    if constexpr (std::is_same_v<A, float>) return fast_exp2(x * 1.44269504f);
#endif
    return exp(x);
  }

  // For b in [1, 4]. A GPU's quotient is within two units in the last place.
  template <class A>
  static ADAMIX_SHARED A fast_divide(A a, A b) {
#ifdef ADAMIX_FAST_UNITS
    if constexpr (std::is_same_v<A, float>) return a * fast_reciprocal(b);
#endif
    return a / b;
  }

  // sqrt(-2 log u), for u in (0, 1].
  static ADAMIX_SHARED F normal_radius(F u) {
#ifdef ADAMIX_FAST_UNITS
    // The fast log's absolute error would swamp a radius near 0, so a series takes over there.
    const F t = 1.0f - u;
    const F series = t * (2.0f + t * (1.0f + t * (2.0f / 3.0f)));
    const F square = -1.38629436f * fast_log2(u);
    return fast_sqrt(t < 0x1p-6f ? series : square);
#else
    return sqrt(-2.0f * log(u));
#endif
  }

  // Of the angle word / 2^32 turns. Read as signed, it lies where the fast units are accurate.
  static ADAMIX_SHARED void cos_sin(U word, F& cosine, F& sine) {
    const F angle = static_cast<F>(static_cast<int32_t>(word)) * (3.14159265358979f * 0x1p-31f);
#ifdef ADAMIX_FAST_UNITS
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
