#pragma once

#include "common/scalar_math.h"
#include "common/soft_labels.h"

namespace adamix {

enum class Reduction : int64_t { None, Mean, Sum };

template <class A>
struct RowSums {
  A max;
  A exp_sum;       // of exp(logit - max)
  A gap;           // of class_weight * (max - logit); with smoothing only
  A total_weight;  // of class_weight; with smoothing only
};

// What the forward pass keeps of each row. The two parts of the log-sum-exp stay apart, because
// their sum would round away log_sum under large logits.
template <class A>
struct RowStats {
  A max;
  A log_sum;       // log sum exp(logit - max)
  A uniform_loss;  // sum of class_weight * -log p over all classes; with smoothing only
  A total_weight;  // sum of class_weight; with smoothing only
  A loss;
  A count;  // the row's share of the mean's denominator
};

constexpr int64_t kStatsWidth = sizeof(RowStats<float>) / sizeof(float);

// A product in which no mass means no loss, even against a logit of -inf.
template <class F>
ADAMIX_SHARED F weighted(F mass, F loss) {
  return mass == 0 ? F{} : mass * loss;
}

struct CrossEntropyInputs {
  DType dtype;
  Rows logits;  // (rows, classes)
  Targets targets;
  Rows class_weight;  // in the accumulation type; one shared row has stride 0, and none is null
  Reduction reduction;

  template <class A>
  ADAMIX_SHARED A weight_of(int64_t row, int64_t label) const {
    return class_weight.data ? class_weight.row<A>(row)[label] : A{1};
  }

  // The loss of a row against one smoothed label.
  template <class T, class A = Acc<T>>
  ADAMIX_SHARED A label_loss(int64_t row, int64_t label, const RowStats<A>& stats) const {
    const A surprise = stats.max - static_cast<A>(logits.row<T>(row)[label]) + stats.log_sum;
    return weighted(static_cast<A>(targets.peak_share) * weight_of<A>(row, label), surprise) +
           weighted(static_cast<A>(targets.floor_share), stats.uniform_loss);
  }
};

struct CrossEntropyArgs : CrossEntropyInputs {
  void* loss;   // (rows,), or one value when reduced
  void* stats;  // rows + 1 RowStats; the last holds the reduced loss and its denominator

  template <class T, class A = Acc<T>>
  ADAMIX_SHARED void finish_row(int64_t row, const RowSums<A>& sums) const {
    const auto [max, exp_sum, gap, total_weight] = sums;
    const A log_sum = ScalarMath::log(exp_sum);
    RowStats<A> result{max, log_sum, gap + total_weight * log_sum, total_weight, 0, 0};
    const Plan& plan = targets.plan;
    for (int64_t entry = row * plan.fold; entry < (row + 1) * plan.fold; ++entry) {
      const int64_t label = targets.label(entry);
      if (label == kIgnored) continue;
      result.loss += weighted(plan.weight<A>(entry), label_loss<T>(row, label, result));
      result.count += plan.weight<A>(entry) * weight_of<A>(row, label);
    }
    static_cast<RowStats<A>*>(stats)[row] = result;
    if (reduction != Reduction::None) return;
    static_cast<A*>(loss)[row] = result.loss;
    if (row == 0) static_cast<RowStats<A>*>(stats)[plan.rows] = {};
  }

  template <class A>
  ADAMIX_SHARED void finish_batch(double total, double count) const {
    if (reduction == Reduction::Mean) total = count == 0 ? 0 : total / count;
    *static_cast<A*>(loss) = static_cast<A>(total);
    static_cast<RowStats<A>*>(stats)[targets.plan.rows] = {
        0, 0, 0, 0, static_cast<A>(total), static_cast<A>(count)};
  }
};

// The gradient of one row: scale * (mass * p - class_weight * soft label).
template <class A>
struct RowGradient {
  RowStats<A> stats;
  A scale;
  A mass;
  A floor;

  // `exponential` is exp(logit - max - log_sum), and `peak` the class's mass above the floor.
  template <class F>
  ADAMIX_SHARED F at(F exponential, F class_weight, F peak = F{}) const {
    return weighted(F{} + scale * mass, exponential) - scale * (floor + peak) * class_weight;
  }
  template <class F>
  ADAMIX_SHARED F log_probability(F logit) const {
    return logit - stats.max - stats.log_sum;
  }
};

struct CrossEntropyBackwardArgs : CrossEntropyInputs {
  const void* grad;  // as the loss
  const void* stats;
  void* grad_logits;   // (rows, classes), or null
  void* grad_weights;  // (rows, fold) in the accumulation type, or null

  template <class A>
  ADAMIX_SHARED const RowStats<A>& batch_stats() const {
    return static_cast<const RowStats<A>*>(stats)[targets.plan.rows];
  }

  template <class A>
  ADAMIX_SHARED RowGradient<A> row_gradient(int64_t row) const {
    RowGradient<A> result{static_cast<const RowStats<A>*>(stats)[row],
                          static_cast<const A*>(grad)[reduction == Reduction::None ? row : 0], 0,
                          targets.floor_mass<A>(row)};
    if (reduction == Reduction::Mean) {
      const A count = batch_stats<A>().count;
      result.scale = count == 0 ? 0 : result.scale / count;
    }
    result.mass = static_cast<A>(targets.peak_share) * result.stats.count +
                  result.floor * result.stats.total_weight;
    return result;
  }

  // Overwrites a labelled class, which the dense pass wrote as if it had no peak.
  template <class T, class A = Acc<T>>
  ADAMIX_SHARED void write_peak(int64_t row, int64_t label, A peak, const RowGradient<A>& g) const {
    const A p = ScalarMath::exp(g.log_probability(static_cast<A>(logits.row<T>(row)[label])));
    static_cast<T*>(grad_logits)[row * targets.classes + label] =
        round_to<T>(g.at(p, weight_of<A>(row, label), peak));
  }

  template <class T, class A = Acc<T>>
  ADAMIX_SHARED void write_weight(int64_t row, int64_t entry, const RowGradient<A>& g) const {
    const int64_t label = targets.label(entry);
    A slope = 0;
    if (label != kIgnored) {
      slope = label_loss<T>(row, label, g.stats);
      // A masked class without mass has no loss, so its infinite slope is left out too.
      if (targets.plan.weight<A>(entry) == 0 && !(slope - slope == 0)) slope = 0;
      if (reduction == Reduction::Mean) slope -= batch_stats<A>().loss * weight_of<A>(row, label);
    }
    static_cast<A*>(grad_weights)[entry] = weighted(g.scale, slope);
  }
};

}  // namespace adamix
