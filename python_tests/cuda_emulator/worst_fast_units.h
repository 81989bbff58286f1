// A GPU's approximate functions, each as far off as the CUDA Programming Guide and the PTX ISA
// allow. With these, the emulator runs the branches of the arithmetic that only a GPU compiles.
#pragma once

#include <bit>
#include <cfloat>
#include <cmath>
#include <cstdint>

#define ADAMIX_FAST_UNITS

// The direction of an error is a hash of the argument, so that results repeat as a GPU's do.
inline float off_by(double exact, double error, float argument) {
  const bool up = std::bit_cast<uint32_t>(argument) * 0x9E3779B9u >> 31;
  const auto result = static_cast<float>(up ? exact + error : exact - error);
  return std::abs(result) < FLT_MIN ? 0 : result;
}

// Two units in the last place. At 0 it is exact.
inline float fast_exp2(float x) {
  const double exact = std::exp2(double{x});
  if (x == 0 || !std::isnormal(exact)) return static_cast<float>(exact);
  return off_by(exact, std::ldexp(2.0, std::ilogb(exact) - 23), x);
}

inline float fast_log2(float x) {
  const double exact = std::log2(double{x});
  return off_by(exact, 0x1p-22 * (x >= 0.5f && x <= 2 ? 1 : std::abs(exact)), x);
}

inline float fast_reciprocal(float x) { return off_by(1 / double{x}, 0x1p-23 / x, x); }

inline float fast_sqrt(float x) {
  const double exact = std::sqrt(double{x});
  return off_by(exact, 0x1p-23 * exact, x);
}

// No bound is given outside [-pi, pi]. glibc has a function of CUDA's name.
#define __sincosf fast_sincos
inline void fast_sincos(float x, float* sine, float* cosine) {
  const double inside = std::abs(x) <= static_cast<float>(M_PI) ? x : NAN;
  *sine = off_by(std::sin(inside), std::exp2(-21.41), x);
  *cosine = off_by(std::cos(inside), std::exp2(-21.19), x);
}
