#pragma once

#include <torch/headeronly/util/BFloat16.h>

#include <array>

inline std::array<c10::BFloat16, 2> __floats2bfloat162_rn(float low, float high) {
  return {low, high};
}
