// The order in which a mix visits its rows.
#pragma once

#include <utility>
#include <vector>

#include "common/numbers.h"

namespace adamix {

// Where a batch is mixed with itself, a row is followed by its partner, which is then still in L1:
// each source comes from afar about once.
class Traversal {
 public:
  Traversal() = default;  // the rows in their own order

  // It must outlive the Traversals that view it.
  static std::vector<int32_t> along_cycles(const Plan& plan, int64_t row_bytes) {
    // Short rows are better read in their own order, and don't pay for the walk.
    std::vector<int32_t> rows;
    if (row_bytes < 4096 || plan.rows != plan.sources || plan.fold < 2) return rows;
    std::vector<char> seen(plan.rows);
    rows.reserve(plan.rows);
    for (int64_t start = 0; start < plan.rows; ++start) {
      for (int64_t row = start; !seen[row]; row = plan.index[row * plan.fold + 1]) {
        seen[row] = true;
        rows.push_back(static_cast<int32_t>(row));
      }
    }
    return rows;
  }
  explicit Traversal(const std::vector<int32_t>& rows)
      : rows_(rows.empty() ? nullptr : rows.data()) {}

  int64_t operator[](int64_t visit) const { return rows_ ? rows_[visit] : visit; }

 private:
  const int32_t* rows_ = nullptr;
};

// How to overwrite a batch with its own mixes. A row's result goes straight to its place, unless a
// later visit still reads that row: then it waits in a slot. Along a cycle, few wait at a time.
struct Overwriting {
  struct Step {
    int32_t row;
    int32_t slot;  // or -1 for the row's own place
    bool commits;  // whether it moves a waiting result, in place of computing one
  };
  std::vector<Step> steps;
  int32_t slots = 0;

  Overwriting(const Plan& plan, Traversal traversal) {
    std::vector<int32_t> last_read(plan.rows, -1), slot_of(plan.rows, -1), free_slots;
    for (int32_t visit = 0; visit < plan.rows; ++visit) {
      for (int64_t j = 0; j < plan.fold; ++j)
        last_read[plan.index[traversal[visit] * plan.fold + j]] = visit;
    }
    steps.reserve(2 * plan.rows);
    for (int32_t visit = 0; visit < plan.rows; ++visit) {
      const auto row = static_cast<int32_t>(traversal[visit]);
      // CutMix reads a box after it has written the background.
      const bool read_late = last_read[row] == visit && plan.index[row * plan.fold] != row;
      if (last_read[row] > visit || read_late) {
        if (free_slots.empty()) free_slots.push_back(slots++);
        slot_of[row] = free_slots.back();
        free_slots.pop_back();
      }
      steps.push_back({row, slot_of[row], false});
      for (int64_t j = 0; j < plan.fold; ++j) {
        const auto source = static_cast<int32_t>(plan.index[row * plan.fold + j]);
        if (last_read[source] != visit || slot_of[source] < 0) continue;
        steps.push_back({source, slot_of[source], true});
        free_slots.push_back(std::exchange(slot_of[source], -1));
      }
    }
  }
};

}  // namespace adamix
