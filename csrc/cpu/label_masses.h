#pragma once

#include <memory>

#include "cpu/tile_terms.h"

namespace adamix {

// Writing a label after non-temporal stores waits for memory, which only a long row pays for.
template <class T>
bool long_enough_for_nontemporal(const Targets& targets) {
  return targets.classes * sizeof(T) >= 16 << 10;
}

// The mass that a row's labels put above its floor. Terms that share a label are added up first,
// so that each class is rounded once.
template <class A>
class LabelMasses {
 public:
  // The table is touched only at labels, so its size costs no time.
  explicit LabelMasses(const Targets& targets)
      : mass_(std::make_unique_for_overwrite<A[]>(targets.classes + 1)) {}

  // Calls visit(label, mass) for each term that is not ignored.
  template <class Terms, class Visit>
  ADAMIX_SHARED void for_each(const Terms& terms, Visit visit) {
    const int64_t fold = terms.count();
    A* mass = mass_.get() - kIgnored;
    for (int64_t j = 0; j < fold; ++j) mass[terms.label(j)] = 0;
    for (int64_t j = 0; j < fold; ++j) mass[terms.label(j)] += terms.label_mass(j);
    for (int64_t j = 0; j < fold; ++j) {
      if (const int64_t label = terms.label(j); label != kIgnored) visit(label, mass[label]);
    }
  }

 private:
  std::unique_ptr<A[]> mass_;
};

}  // namespace adamix
