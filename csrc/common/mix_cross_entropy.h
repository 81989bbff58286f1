#pragma once

#include "common/scalar_math.h"
#include "common/softmax.h"
#include "common/targets.h"

namespace adamix {

// Mean divides by the targets' mass, and RowMean by the number of rows.
enum class Reduction : int64_t { None, Mean, Sum, RowMean };

// What the forward pass keeps of each row. The two parts of the log-sum-exp stay apart, because
// their sum would round away log_sum under large logits.
template <class A>
struct RowStats {
  A max;
  A log_sum;       // log sum exp(logit - max)
  A uniform_loss;  // sum of class_weight * -log p over all classes, where they all have mass
  A total_weight;  // sum of class_weight; likewise
  A loss;
  A count;  // the row's share of the mean's denominator
};

constexpr int64_t kStatsWidth = sizeof(RowStats<float>) / sizeof(float);

// A value for each class at each place. A stride of 0 repeats them.
struct Scores {
  const void* data = nullptr;
  int64_t sample_stride = 0, position_stride = 0, class_stride = 0;

  template <class T>
  ADAMIX_SHARED const T* at(Place place, int64_t label = 0) const {
    return static_cast<const T*>(data) + place.sample * sample_stride +
           place.position * position_stride + label * class_stride;
  }
};

struct CrossEntropyInputs {
  DType dtype;
  Scores logits;
  // With no terms and a floor_share of 1, these stand for dense soft labels in class_weight.
  Targets targets;
  Scores class_weight;  // in the accumulation type, or null
  Reduction reduction;

  // Whether each class has a plane of positions. Otherwise a row's classes lie side by side.
  bool planar() const { return logits.class_stride != 1; }
  ADAMIX_SHARED bool dense() const { return targets.plan.fold == 0; }
  // Where only the labelled classes have mass, the pass over all classes needs no weights.
  bool weighs_every_class() const { return class_weight.data && targets.floor_share != 0; }

  template <class A>
  ADAMIX_SHARED A weight_of(Place place, int64_t label) const {
    return class_weight.data ? *class_weight.at<A>(place, label) : A{1};
  }

  // The loss of a row against one smoothed label.
  template <class T, class A = Acc<T>>
  ADAMIX_SHARED A label_loss(Place place, int64_t label, const RowStats<A>& stats) const {
    const A surprise = stats.max - static_cast<A>(*logits.at<T>(place, label)) + stats.log_sum;
    return weighted(static_cast<A>(targets.peak_share) * weight_of<A>(place, label), surprise) +
           weighted(static_cast<A>(targets.floor_share), stats.uniform_loss);
  }
};

struct CrossEntropyArgs : CrossEntropyInputs {
  void* loss;   // (rows,), or one value when reduced
  void* stats;  // rows + 1 RowStats; the last holds the reduced loss and its denominator

  // `log_sum` is the log of sums.exp_sum.
  template <class T, class A = Acc<T>>
  ADAMIX_SHARED void finish_row(const RowTerms<A>& terms, const RowSums<A>& sums, A log_sum) const {
    const A uniform_loss = sums.gap + weighted(sums.total_weight, log_sum);
    RowStats<A> result{sums.max, log_sum, uniform_loss, sums.total_weight, 0, 0};
    if (dense()) result.loss = uniform_loss, result.count = sums.total_weight;
    for (int64_t j = 0; j < terms.count(); ++j) {
      const int64_t label = terms.label(j);
      const A weight = terms.weight(j);
      if (label == kIgnored || weight == 0) continue;
      result.loss += weight * label_loss<T>(terms, label, result);
      result.count += weight * weight_of<A>(terms, label);
    }
    static_cast<RowStats<A>*>(stats)[terms.row] = result;
    if (reduction != Reduction::None) return;
    static_cast<A*>(loss)[terms.row] = result.loss;
    if (terms.row == 0) static_cast<RowStats<A>*>(stats)[targets.rows()] = {};
  }

  template <class A>
  ADAMIX_SHARED void finish_batch(double total, double count) const {
    if (reduction == Reduction::RowMean) count = static_cast<double>(targets.rows());
    if (reduction != Reduction::Sum) total = count == 0 ? 0 : total / count;
    *static_cast<A*>(loss) = static_cast<A>(total);
    static_cast<RowStats<A>*>(stats)[targets.rows()] = {
        0, 0, 0, 0, static_cast<A>(total), static_cast<A>(count)};
  }
};

// The gradient of a row, or of a vector of rows: scale * (mass * p - class_weight * soft label).
template <class A>
struct RowGradient {
  A max, log_sum;
  A scale;
  A mass;
  A floor;

  // `peak` is the class's mass above the floor.
  template <class Math, class F>
  ADAMIX_SHARED F at(F logit, F class_weight, F peak = F{}) const {
    const F p = Math::fast_exp(logit - max - log_sum);
    return weighted(F{} + scale * mass, p) - scale * (floor + peak) * class_weight;
  }
};

struct CrossEntropyBackwardArgs : CrossEntropyInputs {
  const void* grad;  // as the loss
  const void* stats;
  Scores grad_logits;  // dense and in the logits' order, or null
  void* grad_weights;  // (rows, fold) in the accumulation type, or null

  template <class A>
  ADAMIX_SHARED const RowStats<A>& stats_of(int64_t row) const {
    return static_cast<const RowStats<A>*>(stats)[row];
  }
  template <class T>
  ADAMIX_SHARED T* out(Place place, int64_t label = 0) const {
    return const_cast<T*>(grad_logits.at<T>(place, label));
  }

  template <class A>
  ADAMIX_SHARED RowGradient<A> row_gradient(const RowTerms<A>& terms) const {
    const RowStats<A>& own = stats_of<A>(terms.row);
    A scale = static_cast<const A*>(grad)[reduction == Reduction::None ? terms.row : 0];
    if (reduction == Reduction::Mean || reduction == Reduction::RowMean) {
      const A count = stats_of<A>(targets.rows()).count;
      scale = count == 0 ? 0 : scale / count;
    }
    const A floor = dense() ? 1 : terms.floor_mass();
    const A mass = static_cast<A>(targets.peak_share) * own.count + floor * own.total_weight;
    return {own.max, own.log_sum, scale, mass, floor};
  }

  // Overwrites a labelled class, which the pass over all classes wrote as if it had no peak.
  template <class T, class A = Acc<T>>
  ADAMIX_SHARED void write_peak(Place place, int64_t label, A peak, const RowGradient<A>& g) const {
    const auto logit = static_cast<A>(*logits.at<T>(place, label));
    *out<T>(place, label) =
        round_to<T>(g.template at<ScalarMath>(logit, weight_of<A>(place, label), peak));
  }

  template <class T, class A = Acc<T>>
  ADAMIX_SHARED void write_weight(const RowTerms<A>& terms, int64_t j, A scale) const {
    const int64_t label = terms.label(j);
    A slope = 0;
    if (label != kIgnored && terms.follows_weights()) {
      slope = label_loss<T>(terms, label, stats_of<A>(terms.row));
      // A masked class without mass has no loss, so its infinite slope is left out too.
      if (terms.weight(j) == 0 && !(slope - slope == 0)) slope = 0;
      if (reduction == Reduction::Mean) {
        slope -= stats_of<A>(targets.rows()).loss * weight_of<A>(terms, label);
      }
    }
    static_cast<A*>(grad_weights)[terms.row * terms.count() + j] = weighted(scale, slope);
  }
};

}  // namespace adamix
