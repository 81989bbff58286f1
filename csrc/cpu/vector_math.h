// The operations that the shared arithmetic needs, on vectors. common/scalar_math.h is its twin.
#pragma once

#include <array>
#include <limits>
#include <numbers>

#include "cpu/simd.h"

namespace adamix {

// Taylor coefficients: sign^i / (first + i * step)!
template <class A, int Count>
constexpr std::array<A, Count> inverse_factorials(int first, int step, int sign) {
  std::array<A, Count> terms{};
  for (int i = 0; i < Count; ++i) {
    double term = i % 2 ? sign : 1;
    for (int factor = 2; factor <= first + i * step; ++factor) term /= factor;
    terms[i] = static_cast<A>(term);
  }
  return terms;
}

template <class V, class A, size_t Count>
ADAMIX_SHARED V polynomial(V x, const std::array<A, Count>& coefficients) {
  V sum = V{} + coefficients[Count - 1];
  ADAMIX_UNROLL
  for (size_t i = 2; i <= Count; ++i) sum = sum * x + coefficients[Count - i];
  return sum;
}

struct VectorMath {
  using U = WordVec;
  using F = Vec<float>;

  static ADAMIX_SHARED void multiply(U a, uint32_t b, U& high, U& low) {
    // x86 multiplies the even words of a vector into 64-bit products.
#if defined(__AVX512F__)
    const __m512i factor = _mm512_set1_epi32(b), even = _mm512_mul_epu32((__m512i)a, factor);
    const __m512i odd = _mm512_mul_epu32(_mm512_shuffle_epi32((__m512i)a, _MM_PERM_CDAB), factor);
    high = (U)_mm512_mask_shuffle_epi32(odd, 0x5555, even, _MM_PERM_CDAB);
    low = (U)_mm512_mask_shuffle_epi32(even, 0xAAAA, odd, _MM_PERM_CDAB);
#elif defined(__AVX2__)
    const __m256i factor = _mm256_set1_epi32(b), even = _mm256_mul_epu32((__m256i)a, factor);
    const __m256i odd = _mm256_mul_epu32(_mm256_srli_epi64((__m256i)a, 32), factor);
    high = (U)_mm256_blend_epi32(_mm256_srli_epi64(even, 32), odd, 0xAA);
    low = a * b;
#else
    for (int lane = 0; lane < kLanes<float>; ++lane) high[lane] = uint64_t{a[lane]} * b >> 32;
    low = a * b;
#endif
  }

  // For words below 2^31, and values in that range.
  static ADAMIX_SHARED F to_float(U word) { return __builtin_convertvector((IntVec)word, F); }
  static ADAMIX_SHARED U truncate(F value) { return (U) __builtin_convertvector(value, IntVec); }

  static ADAMIX_SHARED bool any(IntVec mask) {
    return reduce_lanes(mask, [](auto a, auto b) { return a | b; }) != 0;
  }

  // For x <= 0, or a rounding error above. Results too small to be normal become 0.
  template <class V>
  static ADAMIX_SHARED V exp(V x) {
    using A = std::remove_cvref_t<decltype(x[0])>;
    constexpr bool kDouble = sizeof(A) == 8;
    using Bits =
        typename VectorOf<std::conditional_t<kDouble, uint64_t, uint32_t>, kLanes<A>>::type;
    constexpr int kMantissa = std::numeric_limits<A>::digits - 1;
    // Adding this rounds to an integer, and leaves a biased exponent in the low bits.
    constexpr A kRounder = kDouble ? 0x1.8p52 + 1023 : 0x1.8p23 + 127;
    constexpr A kLn2High = 0.693145751953125, kLn2Low = 1.42860682030941723212e-6;
    constexpr A kLowest = kDouble ? -708 : -87;
    const V inside = larger(x, V{} + kLowest);
    const V shifted = inside * std::numbers::log2e_v<A> + kRounder, power = shifted - kRounder;
    const V rest = inside - power * kLn2High - power * kLn2Low;
    static constexpr auto kSeries = inverse_factorials<A, kDouble ? 14 : 8>(0, 1, 1);
    return x < kLowest ? V{} : polynomial(rest, kSeries) * (V)((Bits)shifted << kMantissa);
  }

  template <class V>
  static ADAMIX_SHARED V fast_exp(V x) {
    return exp(x);
  }

  template <class V>
  static ADAMIX_SHARED V fast_divide(V a, V b) {
    return a / b;
  }

  template <class V>
  static ADAMIX_SHARED V max(V a, V b) {
    return larger(a, b);
  }

  // For positive, normal x.
  static ADAMIX_SHARED F log(F x) {
    const IntVec exponent = ((IntVec)x - 0x3F3504F3) >> 23;  // leaves [sqrt(1/2), sqrt(2))
    const F mantissa = (F)((U)x - ((U)exponent << 23));
    const F s = (mantissa - 1.0f) / (mantissa + 1.0f);
    constexpr std::array<float, 5> kTwiceAtanh{2.0f, 2.0f / 3, 2.0f / 5, 2.0f / 7, 2.0f / 9};
    return __builtin_convertvector(exponent, F) * std::numbers::ln2_v<float> +
           s * polynomial(s * s, kTwiceAtanh);
  }

  // For a softmax's sum, which is at least 1, or else 0 or NaN.
  static ADAMIX_SHARED F log_of_sum(F x) { return x > 0.5f ? log(x) : x - INFINITY; }
  static ADAMIX_SHARED Vec<double> log_of_sum(Vec<double> x) {
    for (int lane = 0; lane < kLanes<double>; ++lane) x[lane] = std::log(x[lane]);
    return x;
  }

  static ADAMIX_SHARED F sqrt(F x) {
#if defined(__AVX512F__)
    return _mm512_sqrt_ps(x);
#elif defined(__AVX2__)
    return _mm256_sqrt_ps(x);
#else
    for (int lane = 0; lane < kLanes<float>; ++lane) x[lane] = __builtin_sqrtf(x[lane]);
    return x;
#endif
  }

  static ADAMIX_SHARED F normal_radius(F u) { return sqrt(-2.0f * log(u)); }

  // Of the angle word / 2^32 turns: series about the nearest half turn, which sets both signs.
  static ADAMIX_SHARED void cos_sin(U word, F& cosine, F& sine) {
    const U sign = (word + 0x40000000u) & 0x80000000u;
    const F angle =
        __builtin_convertvector((IntVec)(word ^ sign), F) * (std::numbers::pi_v<float> * 0x1p-31f);
    static constexpr auto kCosine = inverse_factorials<float, 7>(0, 2, -1);
    static constexpr auto kSine = inverse_factorials<float, 6>(1, 2, -1);
    cosine = (F)((U)polynomial(angle * angle, kCosine) ^ sign);
    sine = (F)((U)(angle * polynomial(angle * angle, kSine)) ^ sign);
  }
};

}  // namespace adamix
