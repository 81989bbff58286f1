#pragma once

#include "common/bounds.h"

namespace adamix {

struct MixArgs {
  DType dtype;
  Rows x;  // (plan.sources, length)
  Plan plan;
  int64_t length;
  void* out;  // (plan.rows, length); may be x itself, whole

  bool in_place() const { return out == x.data; }
};

struct MixBackwardArgs {
  DType dtype;
  Rows grad;  // (plan.rows, length)
  Rows x;     // read for grad_weights alone
  Plan plan;
  int64_t length;
  void* grad_x;        // (plan.sources, length), or null
  void* grad_weights;  // (plan.rows, plan.fold) in the accumulation type, or null
};

}  // namespace adamix
