// With a row's mass m, a class's soft label t and its positive weight p, the loss of a logit z is
//   (m - t) * softplus(z) + p * t * softplus(-z).
// That is linear in t. So one pass takes every class at the floor, and each label then adds its
// own.
#pragma once

#include "common/scalar_math.h"
#include "common/softmax.h"
#include "common/targets.h"

namespace adamix {

// log(1 + e) for e in [0, 1], as 2 atanh(e / (2 + e)), whose series keeps the digits of a small e.
// F holds one A, or a vector of them.
template <class Math, class A, class F>
ADAMIX_SHARED F log_one_plus(F e) {
  constexpr int kTerms = sizeof(A) == 8 ? 16 : 7;
  const F s = Math::fast_divide(e, e + 2);
  F series = F{} + A{2} / (2 * kTerms - 1);
  ADAMIX_UNROLL
  for (int i = kTerms - 2; i >= 0; --i) series = series * (s * s) + A{2} / (2 * i + 1);
  return s * series;
}

// softplus(z) is max(z, 0) + log(1 + exp(-|z|)). The two parts are added up apart: a label takes
// its large first part back out, which would have rounded the small second parts away.
template <class F>
struct LossParts {
  F hinge, smooth;

  ADAMIX_SHARED LossParts operator+(LossParts other) const {
    return {hinge + other.hinge, smooth + other.smooth};
  }
};

// For a class with the soft label `target`, in a row of that mass.
template <class A>
struct BinaryLoss {
  A mass, target;

  template <class Math, class F>
  ADAMIX_SHARED LossParts<F> value(F z, F pos_weight) const {
    const F positive = target * pos_weight, e = Math::fast_exp(smaller(z, -z));
    return {(mass - target) * larger(z, F{}) - weighted(positive, smaller(z, F{})),
            (mass - target + positive) * log_one_plus<Math, A>(e)};
  }
  template <class Math, class F>
  ADAMIX_SHARED F slope(F z, F pos_weight) const {
    const F e = Math::fast_exp(smaller(z, -z)), positive = target * pos_weight;
    return (mass - target + positive) * Math::fast_divide(z < 0 ? e : F{} + 1, e + 1) - positive;
  }
};

struct BinaryCrossEntropyInputs {
  DType dtype;
  const void* logits;  // (rows, classes)
  Targets targets;
  const void* pos_weight;  // (classes,) in the accumulation type, or null

  template <class T>
  ADAMIX_SHARED const T* row(int64_t number) const {
    return static_cast<const T*>(logits) + number * targets.classes;
  }
  template <class A>
  ADAMIX_SHARED A pos_weight_of(int64_t label) const {
    return pos_weight ? static_cast<const A*>(pos_weight)[label] : A{1};
  }
  // The loss of the classes that no label names.
  template <class A>
  ADAMIX_SHARED BinaryLoss<A> at_floor(const RowTerms<A>& terms) const {
    const A mass = terms.mass();
    return {mass, mass * static_cast<A>(targets.floor_share)};
  }
};

struct BinaryCrossEntropyArgs : BinaryCrossEntropyInputs {
  bool mean;
  void* loss;     // one value in the accumulation type
  void* divisor;  // likewise: what the sum was divided by

  // What the labels add to the loss of a row at its floor.
  template <class T, class A>
  ADAMIX_SHARED LossParts<A> labels_loss(const RowTerms<A>& terms) const {
    LossParts<A> sum{};
    for (int64_t j = 0; j < terms.count(); ++j) {
      const int64_t label = terms.label(j);
      const BinaryLoss<A> own{0, terms.label_mass(j)};
      if (label == kIgnored || own.target == 0) continue;
      sum = sum + own.template value<ScalarMath>(static_cast<A>(row<T>(terms.row)[label]),
                                                 pos_weight_of<A>(label));
    }
    return sum;
  }

  template <class A>
  ADAMIX_SHARED void finish(Totals totals) const {
    const double count = mean && totals.count != 0 ? totals.count * targets.classes : 1;
    *static_cast<A*>(loss) = static_cast<A>(totals.loss / count);
    *static_cast<A*>(divisor) = static_cast<A>(count);
  }
};

struct BinaryCrossEntropyBackwardArgs : BinaryCrossEntropyInputs {
  const void* grad;  // one value in the accumulation type
  const void* divisor;
  void* grad_logits;  // (rows, classes)

  template <class A>
  ADAMIX_SHARED A scale() const {
    return *static_cast<const A*>(grad) / *static_cast<const A*>(divisor);
  }
  template <class T>
  ADAMIX_SHARED T* out(int64_t number) const {
    return static_cast<T*>(grad_logits) + number * targets.classes;
  }
  // Overwrites a labelled class, which the pass over all classes wrote at the floor.
  template <class T, class A>
  ADAMIX_SHARED void write_label(int64_t number, int64_t label, BinaryLoss<A> floor,
                                 A above) const {
    const BinaryLoss<A> own{floor.mass, floor.target + above};
    const A slope = own.template slope<ScalarMath>(static_cast<A>(row<T>(number)[label]),
                                                   pos_weight_of<A>(label));
    out<T>(number)[label] = round_to<T>(weighted(floor.mass == 0 ? 0 : scale<A>(), slope));
  }
};

}  // namespace adamix
