#pragma once

#include <torch/headeronly/util/Half.h>

#include <array>

inline std::array<c10::Half, 2> __floats2half2_rn(float low, float high) { return {low, high}; }
