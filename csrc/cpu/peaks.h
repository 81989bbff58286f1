#pragma once

#include <memory>

#include "common/soft_labels.h"
#include "cpu/simd.h"

namespace adamix {

// The mass that a row's labels put above its floor. Entries that share a label are added up first,
// so that each class is rounded once.
template <class A>
class Peaks {
 public:
  // The table is touched only at labels, so its size costs no time.
  explicit Peaks(const Targets& targets)
      : targets_(targets),
        labels_(std::make_unique_for_overwrite<int64_t[]>(targets.plan.fold)),
        mass_(std::make_unique_for_overwrite<A[]>(targets.classes + 1)) {}

  // Whether comparing every class with every label beats patching the labelled classes afterwards.
  bool few() const { return ceil_div(targets_.classes, kLanes<A>) * targets_.plan.fold <= 4; }

  // For the vector of classes from `first` on.
  ADAMIX_SHARED Vec<A> at(int64_t row, int64_t first) const {
    const int64_t fold = targets_.plan.fold;
    const auto classes = lane_numbers<Vec<A>>() + static_cast<A>(first);
    Vec<A> mass{};
    for (int64_t entry = row * fold; entry < (row + 1) * fold; ++entry) {
      mass = classes == static_cast<A>(targets_.label(entry)) ? mass + targets_.peak_mass<A>(entry)
                                                              : mass;
    }
    return mass;
  }

  // Calls visit(label, mass) for each entry that is not ignored.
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
