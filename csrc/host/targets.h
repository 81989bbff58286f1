// The checks that soft_labels and mix_cross_entropy share.
#pragma once

#include "host/boxes.h"

namespace adamix {

// Only the labels that the plan uses must be valid, but one scan of all is often quicker.
inline void expect_labels(const Call& call, const Targets& targets) {
  const Plan& plan = targets.plan;
  const int64_t classes = targets.classes, positions = targets.positions;
  if (!call.on_cpu()) return;
  if (plan.sources <= plan.entries() &&
      call.in_range(targets.labels, plan.sources * positions, classes, targets.ignore_index)) {
    return;
  }
  for (int64_t entry = 0; entry < plan.entries(); ++entry) {
    for (int64_t position = 0; position < positions; ++position) {
      const int64_t label = targets.labels[plan.index[entry] * positions + position];
      ADAMIX_CHECK((label >= 0 && label < classes) || label == targets.ignore_index,
                   "labels must lie in [0, ", classes, ") for ", classes,
                   " classes, or be ignore_index (", targets.ignore_index, "), got ", label);
    }
  }
}

inline Targets make_targets(Call& call, const Argument& labels, const Argument& index,
                            const Argument& weights, const std::optional<Tensor>& boxes,
                            int64_t classes, double smoothing, int64_t ignore_index, DType dtype) {
  labels.expect_rows();
  ADAMIX_CHECK(classes >= 1, "num_classes must be at least 1, got ", classes);
  ADAMIX_CHECK(smoothing >= 0 && smoothing <= 1, "smoothing must lie in [0, 1], got ", smoothing);
  const Plan plan = call.plan(index, weights, labels.sizes[0], dtype);
  const Targets targets{
      call.ints(labels),
      plan,
      boxes ? make_boxes(call, {"boxes", *boxes}, labels, Order::Contiguous, plan) : Boxes{},
      labels.row_length(),
      classes,
      ignore_index,
      1 - smoothing,
      smoothing / static_cast<double>(classes)};
  expect_labels(call, targets);
  return targets;
}

// (B, C, ...) for labels (N, ...).
inline std::vector<int64_t> score_sizes(const Targets& targets, const Argument& labels) {
  auto sizes = with_rows(labels.sizes, targets.plan.rows);
  sizes.insert(sizes.begin() + 1, targets.classes);
  return sizes;
}

// The weights' gradient has a row for each position, which the caller adds up.
inline Argument empty_grad_weights(Call& call, const Targets& targets, DType dtype) {
  return call.empty({targets.plan.rows, targets.positions, targets.plan.fold},
                    accumulation_type(dtype));
}

}  // namespace adamix
