#pragma once

#include "common/philox.h"

namespace adamix {

// softmax(logits) = (alpha, delta, rest), and the uniform draw that places gamma in its region.
template <class Lanes>
struct PolicyRegion {
  using F = typename Lanes::Value;
  F alpha, delta, rest, epsilon;

  template <class T>
  ADAMIX_SHARED PolicyRegion(const Lanes& rows, const T* logits, const int64_t* key) {
    using Math = typename Lanes::Math;
    const F a = rows.load(logits, 3), b = rows.load(logits + 1, 3), c = rows.load(logits + 2, 3);
    const F max = larger(a, larger(b, c));
    alpha = Math::exp(a - max), delta = Math::exp(b - max), rest = Math::exp(c - max);
    const F total = alpha + delta + rest;
    alpha /= total, delta /= total, rest /= total;
    epsilon = Lanes::widen(uniform<Math>(draw<Math>(*key, Domain::Gamma, rows.ids()).a));
  }
};

struct SampleGammaArgs {
  DType dtype;
  int64_t rows;
  const void* logits;  // (rows, 3)
  const int64_t* key;
  void *gamma, *alpha, *delta;  // (rows,), in the accumulation type

  template <class T, class Lanes>
  ADAMIX_SHARED void run(const Lanes& lanes) const {
    using F = typename Lanes::Value;
    const PolicyRegion<Lanes> region(lanes, static_cast<const T*>(logits), key);
    // alpha + delta can round to just above 1.
    const F value = smaller<F>(region.alpha + region.delta * region.epsilon, F{} + 1);
    lanes.store(static_cast<Acc<T>*>(gamma), 1, value);
    lanes.store(static_cast<Acc<T>*>(alpha), 1, region.alpha);
    lanes.store(static_cast<Acc<T>*>(delta), 1, region.delta);
  }
};

struct SampleGammaBackwardArgs {
  DType dtype;
  int64_t rows;
  const void* logits;
  const int64_t* key;
  const void *grad_gamma, *grad_alpha, *grad_delta;  // accumulation type; null stands for zero
  void* grad_logits;

  template <class T, class Lanes>
  ADAMIX_SHARED void run(const Lanes& lanes) const {
    using F = typename Lanes::Value;
    using A = Acc<T>;
    const PolicyRegion<Lanes> region(lanes, static_cast<const T*>(logits), key);
    F to_alpha = grad_gamma ? lanes.load(static_cast<const A*>(grad_gamma), 1) : F{};
    F to_delta = to_alpha * region.epsilon;
    if (grad_alpha) to_alpha += lanes.load(static_cast<const A*>(grad_alpha), 1);
    if (grad_delta) to_delta += lanes.load(static_cast<const A*>(grad_delta), 1);
    const F mean = to_alpha * region.alpha + to_delta * region.delta;
    T* out = static_cast<T*>(grad_logits);
    lanes.store(out, 3, region.alpha * (to_alpha - mean));
    lanes.store(out + 1, 3, region.delta * (to_delta - mean));
    lanes.store(out + 2, 3, -region.rest * mean);
  }
};

}  // namespace adamix
