#pragma once

#include "common/targets.h"

namespace adamix {

struct SoftLabelsArgs {
  DType dtype;
  Targets targets;
  void* out;  // (rows, classes)
};

struct SoftLabelsBackwardArgs {
  DType dtype;
  Targets targets;
  Rows grad;           // (rows, classes)
  void* grad_weights;  // (rows, fold), in the accumulation type

  // `row_sum` is the sum of grad's row, needed only with smoothing.
  template <class T, class A = Acc<T>>
  ADAMIX_SHARED void write_term(const RowTerms<A>& terms, int64_t j, A row_sum) const {
    const int64_t label = terms.label(j);
    static_cast<A*>(grad_weights)[terms.row * terms.count() + j] =
        label == kIgnored || !terms.follows_weights()
            ? A{0}
            : static_cast<A>(targets.label_share) * static_cast<A>(grad.row<T>(terms.row)[label]) +
                  static_cast<A>(targets.floor_share) * row_sum;
  }
};

}  // namespace adamix
