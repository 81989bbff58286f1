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
  A uniform_loss;  // sum of factor * -log p over all classes, where they all have mass
  A total_weight;  // sum of factor; likewise
  A loss;
  A count;  // the row's share of the mean's denominator
};

// In memory, each field has an array of its own, with a value for each row and one for the batch.
constexpr int kStatsFields = sizeof(RowStats<float>) / sizeof(float);
constexpr int kLossField = 4, kCountField = 5;

struct CrossEntropyInputs {
  DType dtype;
  Scores logits;
  // A class's mass is what the targets give it, times its factor. The factors are class weights, or
  // dense soft labels, for which the targets give every class 1.
  Targets targets;
  Scores mass_factors;  // in the accumulation type, or null for all ones
  Reduction reduction;
  void* stats;  // of the rows, and then the reduced loss and its denominator

  // Whether each class has a plane of positions. Otherwise a row's classes lie side by side.
  bool planar() const { return logits.class_stride != 1; }
  ADAMIX_SHARED bool dense() const { return targets.plan.fold == 0; }
  // Where only the labelled classes have mass, the pass over all classes needs no weights.
  bool weighs_every_class() const { return mass_factors.data && targets.floor_share != 0; }

  template <class A>
  ADAMIX_SHARED A weight_of(Place place, int64_t label) const {
    return mass_factors.data ? *mass_factors.at<A>(place, label) : A{1};
  }

  template <class A>
  ADAMIX_SHARED A* stats_field(int field) const {
    return static_cast<A*>(stats) + field * (targets.rows() + 1);
  }
  // load(address) gives a value, or a vector of them.
  template <class A, class Load>
  ADAMIX_SHARED auto load_stats(int64_t row, Load load) const {
    const auto field = [&](int number) { return load(stats_field<A>(number) + row); };
    return RowStats<decltype(field(0))>{field(0), field(1), field(2), field(3), field(4), field(5)};
  }
  template <class A>
  ADAMIX_SHARED RowStats<A> stats_of(int64_t row) const {
    return load_stats<A>(row, [](const A* value) { return *value; });
  }

  // The loss of a row, or a vector of rows, against one smoothed label.
  template <class A, class F>
  ADAMIX_SHARED F label_loss(F logit, F weight, const RowStats<F>& row) const {
    return weighted<F>(static_cast<A>(targets.label_share) * weight,
                       row.max - logit + row.log_sum) +
           weighted<F>(F{} + static_cast<A>(targets.floor_share), row.uniform_loss);
  }
};

struct CrossEntropyArgs : CrossEntropyInputs {
  void* loss;  // (rows,), or one value when reduced

  // Before any term. `log_sum` is the log of sums.exp_sum.
  template <class F>
  ADAMIX_SHARED RowStats<F> start_row(const RowSums<F>& sums, F log_sum) const {
    const F uniform_loss = sums.gap + weighted(sums.total_weight, log_sum);
    return {sums.max,
            log_sum,
            uniform_loss,
            sums.total_weight,
            dense() ? uniform_loss : F{},
            dense() ? sums.total_weight : F{}};
  }

  // `logit` and `weight` are those of the term's class.
  template <class A, class F>
  ADAMIX_SHARED void add_term(RowStats<F>& row, F share, F logit, F weight) const {
    row.loss += weighted(share, label_loss<A>(logit, weight, row));
    row.count += weighted(share, weight);
  }

  // store(address, value) writes a value, or a vector of them.
  template <class A, class F, class Store>
  ADAMIX_SHARED void finish_row(int64_t row, const RowStats<F>& of, Store store) const {
    const F fields[] = {of.max, of.log_sum, of.uniform_loss, of.total_weight, of.loss, of.count};
    ADAMIX_UNROLL
    for (int i = 0; i < kStatsFields; ++i) store(stats_field<A>(i) + row, fields[i]);
    if (reduction != Reduction::None) return;
    store(static_cast<A*>(loss) + row, of.loss);
    if (row == 0) store_batch<A>(0, 0);
  }

  template <class A>
  ADAMIX_SHARED void finish_batch(double total, double count) const {
    if (reduction == Reduction::RowMean) count = static_cast<double>(targets.rows());
    if (reduction != Reduction::Sum) total = count == 0 ? 0 : total / count;
    *static_cast<A*>(loss) = static_cast<A>(total);
    store_batch<A>(static_cast<A>(total), static_cast<A>(count));
  }

 private:
  template <class A>
  ADAMIX_SHARED void store_batch(A total, A count) const {
    for (int i = 0; i < kStatsFields; ++i) {
      stats_field<A>(i)[targets.rows()] = i == kLossField ? total : i == kCountField ? count : 0;
    }
  }
};

// The gradient of a row, or of a vector of rows: scale * (mass * p - factor * soft label).
template <class A>
struct RowGradient {
  A max, log_sum;
  A scale;
  A mass;
  A floor;

  // `label_mass` is the class's mass above the floor.
  template <class Math, class F>
  ADAMIX_SHARED F at(F logit, F factor, F label_mass = F{}) const {
    const F p = Math::fast_exp(logit - max - log_sum);
    return weighted(F{} + scale * mass, p) - scale * (floor + label_mass) * factor;
  }
};

struct CrossEntropyBackwardArgs : CrossEntropyInputs {
  const void* grad;    // as the loss
  Scores grad_logits;  // dense and in the logits' order, or null
  void* grad_weights;  // (rows, fold) in the accumulation type, or null

  template <class T>
  ADAMIX_SHARED T* out(Place place, int64_t label = 0) const {
    return const_cast<T*>(grad_logits.at<T>(place, label));
  }

  // Of a row or a vector of rows, as load(address) gives. `floor` is the terms' floor_mass.
  template <class A, class F, class Load>
  ADAMIX_SHARED RowGradient<F> row_gradient(int64_t row, F floor, Load load) const {
    const RowStats<F> own = load_stats<A>(row, load);
    const A* given = static_cast<const A*>(grad);
    A scale = *given;
    if (reduction == Reduction::Mean || reduction == Reduction::RowMean) {
      const A count = stats_field<A>(kCountField)[targets.rows()];
      scale = count == 0 ? 0 : scale / count;
    }
    if (dense()) floor = F{} + 1;
    const F mass = static_cast<A>(targets.label_share) * own.count + floor * own.total_weight;
    return {own.max, own.log_sum, reduction == Reduction::None ? load(given + row) : F{} + scale,
            mass, floor};
  }

  // Overwrites a labelled class, which the pass over all classes wrote as if no label named it.
  template <class T, class A = Acc<T>>
  ADAMIX_SHARED void write_label(Place place, int64_t label, A label_mass,
                                 const RowGradient<A>& g) const {
    const auto logit = static_cast<A>(*logits.at<T>(place, label));
    *out<T>(place, label) =
        round_to<T>(g.template at<ScalarMath>(logit, weight_of<A>(place, label), label_mass));
  }

  template <class T, class A = Acc<T>>
  ADAMIX_SHARED void write_weight(const RowTerms<A>& terms, int64_t j, A scale) const {
    const int64_t label = terms.label(j);
    A slope = 0;
    if (label != kIgnored && terms.follows_weights()) {
      slope = label_loss<A>(static_cast<A>(*logits.at<T>(terms, label)), weight_of<A>(terms, label),
                            stats_of<A>(terms.row));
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
