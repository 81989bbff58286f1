#pragma once

#include "common/numbers.h"

namespace adamix {

struct FoldWeightsArgs {
  DType dtype;
  int64_t rows;
  int64_t steps;
  const void* gammas;  // (rows, steps)
  void* weights;       // (rows, steps + 1), in the accumulation type

  // From the last step back, each weight is 1 - gamma times all later gammas.
  template <class T, class Lanes>
  ADAMIX_SHARED void run(const Lanes& lanes) const {
    using F = typename Lanes::Value;
    Acc<T>* out = static_cast<Acc<T>*>(weights);
    F later = F{} + 1;
    for (int64_t step = steps - 1; step >= 0; --step) {
      const F gamma = lanes.load(static_cast<const T*>(gammas) + step, steps);
      lanes.store(out + step + 1, steps + 1, (1 - gamma) * later);
      later *= gamma;
    }
    lanes.store(out, steps + 1, later);
  }
};

struct FoldWeightsBackwardArgs {
  DType dtype;
  int64_t rows;
  int64_t steps;
  const void* gammas;
  const void* grad;   // (rows, steps + 1), in the accumulation type
  void* grad_gammas;  // (rows, steps), in the accumulation type

  // Two sweeps and no division, so that a gamma of 0 is safe.
  template <class T, class Lanes>
  ADAMIX_SHARED void run(const Lanes& lanes) const {
    using F = typename Lanes::Value;
    const T* in = static_cast<const T*>(gammas);
    const Acc<T>* grads = static_cast<const Acc<T>*>(grad);
    Acc<T>* out = static_cast<Acc<T>*>(grad_gammas);
    F mixed = lanes.load(grads, steps + 1);  // the gradients, mixed by the weights so far
    for (int64_t step = 0; step < steps; ++step) {
      const F fresh = lanes.load(grads + step + 1, steps + 1), gamma = lanes.load(in + step, steps);
      lanes.store(out + step, steps, mixed - fresh);
      mixed = gamma * mixed + (1 - gamma) * fresh;
    }
    F later = F{} + 1;
    for (int64_t step = steps - 2; step >= 0; --step) {
      later *= lanes.load(in + step + 1, steps);
      lanes.store(out + step, steps, lanes.load(out + step, steps) * later);
    }
  }
};

}  // namespace adamix
