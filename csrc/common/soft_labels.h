#pragma once

#include "common/bounds.h"

namespace adamix {

constexpr int64_t kIgnored = -1;

// The soft labels of a plan, without their (rows, classes) matrix. Class c of a row holds
// floor_mass(row), plus peak_mass(entry) for each of the row's entries whose label is c.
struct Targets {
  Ints labels;  // (plan.sources,)
  Plan plan;
  int64_t classes;
  int64_t ignore_index;
  double peak_share;   // 1 - smoothing
  double floor_share;  // smoothing / classes

  ADAMIX_SHARED int64_t label(int64_t entry) const {
    const int64_t value = labels[source_of(plan, entry)];
    return value == ignore_index ? kIgnored : bounded(Bounded::Label, value, classes);
  }

  template <class A>
  ADAMIX_SHARED A peak_mass(int64_t entry) const {
    return static_cast<A>(peak_share) * plan.weight<A>(entry);
  }

  template <class A>
  ADAMIX_SHARED A floor_mass(int64_t row) const {
    if (floor_share == 0) return 0;
    A total = 0;
    for (int64_t entry = row * plan.fold; entry < (row + 1) * plan.fold; ++entry) {
      if (label(entry) != kIgnored) total += plan.weight<A>(entry);
    }
    return total * static_cast<A>(floor_share);
  }
};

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
  template <class T>
  ADAMIX_SHARED void write_entry(int64_t row, int64_t entry, Acc<T> row_sum) const {
    using A = Acc<T>;
    const int64_t label = targets.label(entry);
    static_cast<A*>(grad_weights)[entry] =
        label == kIgnored
            ? A{0}
            : static_cast<A>(targets.peak_share) * static_cast<A>(grad.row<T>(row)[label]) +
                  static_cast<A>(targets.floor_share) * row_sum;
  }
};

}  // namespace adamix
