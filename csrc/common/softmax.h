// The sums that a cross-entropy needs of a row of logits. F is one value, or a vector of rows.
#pragma once

#include <limits>

#include "common/numbers.h"

namespace adamix {

template <class A>
constexpr A kLowest = std::numeric_limits<A>::lowest();

// A product in which no mass means no loss, even against a logit of -inf.
template <class F>
ADAMIX_SHARED F weighted(F mass, F loss) {
  return mass == 0 ? F{} : mass * loss;
}

// A loss, and its share of the mean's denominator.
struct Totals {
  double loss, count;

  ADAMIX_SHARED Totals operator+(Totals other) const {
    return {loss + other.loss, count + other.count};
  }
};

template <class F>
struct RowSums {
  F max;
  F exp_sum;       // of exp(logit - max)
  F gap;           // of factor * (max - logit); needed where every class has mass
  F total_weight;  // of factor; likewise

  // The max starts finite, so that a run of -inf logits makes no NaN.
  template <class A = F>
  static ADAMIX_SHARED RowSums empty() {
    return {F{} + kLowest<A>, F{}, F{}, F{}};
  }

  template <class Math>
  ADAMIX_SHARED void raise_max(F higher) {
    exp_sum *= Math::fast_exp(max - higher);
    gap += weighted(total_weight, higher - max);
    max = higher;
  }

  // An online softmax: takes in Count more logits, and weight(i) of each where Weighted.
  template <class Math, int Count, bool Weighted, class Logits, class Weight>
  ADAMIX_SHARED void add(const Logits& logits, Weight weight) {
    F higher = max;
    ADAMIX_UNROLL
    for (int i = 0; i < Count; ++i) higher = Math::max(higher, logits[i]);
    raise_max<Math>(higher);
    ADAMIX_UNROLL
    for (int i = 0; i < Count; ++i) {
      const F shifted = logits[i] - max;
      exp_sum += Math::fast_exp(shifted);
      if constexpr (Weighted) {
        gap -= weighted<F>(weight(i), shifted);
        total_weight += weight(i);
      } else {
        gap -= shifted;
      }
    }
    if constexpr (!Weighted) total_weight += Count;
  }

  // Takes in the sums of other classes.
  template <class Math>
  ADAMIX_SHARED void merge(RowSums part) {
    raise_max<Math>(Math::max(max, part.max));
    part.template raise_max<Math>(max);
    *this = *this + part;
  }

  // Both must have the same max.
  ADAMIX_SHARED RowSums operator+(RowSums other) const {
    return {max, exp_sum + other.exp_sum, gap + other.gap, total_weight + other.total_weight};
  }
};

}  // namespace adamix
