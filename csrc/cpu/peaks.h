#pragma once

#include <memory>

#include "common/soft_labels.h"

namespace adamix {

// Adds up the entries of a row that share a label, so that each class is rounded once.
template <class A>
class Peaks {
 public:
  // The table is touched only at labels, so its size costs no time.
  explicit Peaks(const Targets& targets)
      : targets_(targets),
        labels_(std::make_unique_for_overwrite<int64_t[]>(targets.plan.fold)),
        mass_(std::make_unique_for_overwrite<A[]>(targets.classes + 1)) {}

  // Calls visit(label, mass above the floor) for each entry that is not ignored.
  template <class Visit>
  ADAMIX_SHARED void for_each(int64_t row, Visit visit) {
    const int64_t fold = targets_.plan.fold;
    A* mass = mass_.get() - kIgnored;
    for (int64_t j = 0; j < fold; ++j) mass[labels_[j] = targets_.label(row * fold + j)] = 0;
    for (int64_t j = 0; j < fold; ++j) mass[labels_[j]] += targets_.peak_mass<A>(row * fold + j);
    for (int64_t j = 0; j < fold; ++j) {
      if (labels_[j] != kIgnored) visit(labels_[j], mass[labels_[j]]);
    }
  }

 private:
  const Targets targets_;
  std::unique_ptr<int64_t[]> labels_;
  std::unique_ptr<A[]> mass_;
};

}  // namespace adamix
