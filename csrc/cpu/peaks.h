#pragma once

#include <memory>

#include "common/targets.h"
#include "cpu/simd.h"

namespace adamix {

// The mass that a row's labels put above its floor. Terms that share a label are added up first,
// so that each class is rounded once.
template <class A>
class Peaks {
 public:
  // The table is touched only at labels, so its size costs no time.
  explicit Peaks(const Targets& targets)
      : few_(ceil_div(targets.classes, kLanes<A>) * targets.plan.fold <= 4),
        labels_(std::make_unique_for_overwrite<int64_t[]>(targets.plan.fold)),
        mass_(std::make_unique_for_overwrite<A[]>(targets.classes + 1)) {}

  // Whether comparing every class with every label beats patching the labelled classes afterwards.
  bool few() const { return few_; }

  // For the vector of classes from `first` on.
  static ADAMIX_SHARED Vec<A> at(const RowTerms<A>& terms, int64_t first) {
    const auto classes = lane_numbers<Vec<A>>() + static_cast<A>(first);
    Vec<A> mass{};
    for (int64_t j = 0; j < terms.count(); ++j) {
      mass = classes == static_cast<A>(terms.label(j)) ? mass + terms.peak_mass(j) : mass;
    }
    return mass;
  }

  // Calls visit(label, mass) for each term that is not ignored.
  template <class Visit>
  ADAMIX_SHARED void for_each(const RowTerms<A>& terms, Visit visit) {
    const int64_t fold = terms.count();
    A* mass = mass_.get() - kIgnored;
    for (int64_t j = 0; j < fold; ++j) mass[labels_[j] = terms.label(j)] = 0;
    for (int64_t j = 0; j < fold; ++j) mass[labels_[j]] += terms.peak_mass(j);
    for (int64_t j = 0; j < fold; ++j) {
      if (labels_[j] != kIgnored) visit(labels_[j], mass[labels_[j]]);
    }
  }

 private:
  bool few_;
  std::unique_ptr<int64_t[]> labels_;
  std::unique_ptr<A[]> mass_;
};

}  // namespace adamix
