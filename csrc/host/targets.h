// The checks that soft_labels and mix_cross_entropy share.
#pragma once

#include "host/call.h"

namespace adamix {

inline Targets make_targets(Call& call, const Argument& labels, const Argument& index,
                            const Argument& weights, int64_t classes, double smoothing,
                            int64_t ignore_index, DType dtype) {
  labels.expect_dim(1, "(N,)");
  ADAMIX_CHECK(classes >= 1, "num_classes must be at least 1, got ", classes);
  ADAMIX_CHECK(smoothing >= 0 && smoothing <= 1, "smoothing must lie in [0, 1], got ", smoothing);
  const Targets targets{call.ints(labels), call.plan(index, weights, labels.sizes[0], dtype),
                        classes,           ignore_index,
                        1 - smoothing,     smoothing / static_cast<double>(classes)};
  // Only the labels that the plan uses must be valid, but one scan of all is often quicker.
  const Plan& plan = targets.plan;
  if (!call.on_cpu() ||
      (plan.sources <= plan.entries() && call.in_range(targets.labels, plan.sources, classes)))
    return targets;
  for (int64_t entry = 0; entry < plan.entries(); ++entry) {
    const int64_t label = targets.labels[plan.index[entry]];
    ADAMIX_CHECK((label >= 0 && label < classes) || label == ignore_index,
                 "labels must lie in [0, ", classes, ") for ", classes,
                 " classes, or be ignore_index (", ignore_index, "), got ", label);
  }
  return targets;
}

}  // namespace adamix
