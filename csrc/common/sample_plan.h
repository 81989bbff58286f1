#pragma once

#include "common/permutation.h"

namespace adamix {

// min(alpha, 1) * log of a Gamma(alpha) variate, less a constant of alpha (Marsaglia and Tsang,
// 2000). In that form neither the variate nor its log leaves float32, however small alpha is.
template <class Math, class F = typename Math::F>
ADAMIX_SHARED F scaled_log_gamma(F alpha, uint64_t key, typename Math::U rows, uint32_t column) {
  const F d = (alpha < 1.0f ? alpha + 1.0f : alpha) - 1.0f / 3.0f;
  const F c = 1.0f / (3.0f * Math::sqrt(d));
  F result{}, pending = F{} + 1.0f;
  for (uint32_t attempt = 0; Math::any(pending > 0.0f); ++attempt) {
    const auto words = draw<Math>(key, Domain::Dirichlet, rows, column, attempt);
    F normal, unused;
    normal_pair<Math>(words.a, words.b, normal, unused);
    const F t = larger<F>(c * normal, F{} - 0.999999f), square = t * t;
    const F log_root = Math::log(1.0f + t);
    // What log(1 + t) has beyond its cubic; by series where the difference would cancel.
    const F remainder = square < 1e-3f ? square * square * (0.2f * t - 0.25f)
                                       : log_root - t + square * (0.5f - t * (1.0f / 3.0f));
    const F boosted = 3.0f * alpha * log_root + Math::log(uniform<Math>(words.d));
    const F candidate = alpha < 1.0f ? boosted : 3.0f * log_root;
    result = pending > 0.0f ? candidate : result;
    pending = Math::log(uniform<Math>(words.c)) < 3.0f * remainder * d ? F{} : pending;
  }
  return result;
}

struct SamplePlanArgs {
  int64_t rows;
  int64_t fold;
  const int64_t* key;
  bool per_sample;  // otherwise all rows share row 0's weights and box
  float alpha;
  float prob;               // that a row is mixed at all
  const float* prob_scale;  // multiplies prob; or null
  float cutmix_alpha;
  float cutmix_prob;  // that a mixed row gets a box
  int cut_axes;
  int64_t sizes[3];  // of the axes that are cut
  int64_t* index;    // (rows, fold)
  float* weights;    // (rows, fold)
  int32_t* boxes;    // (rows, 2 * cut_axes), or null

  template <class T, class Lanes>
  ADAMIX_SHARED void run(const Lanes& lanes) const {
    using Math = typename Lanes::Math;
    using F = typename Math::F;
    write_index(lanes);
    const auto ids = per_sample ? lanes.ids() : typename Math::U{};
    const auto choice = draw<Math>(*key, Domain::Choice, ids);
    const auto mixed = uniform<Math>(choice.a) < (prob_scale ? prob * *prob_scale : prob);
    const auto cut = uniform<Math>(choice.b) < cutmix_prob;
    const F concentration = cut ? F{} + cutmix_alpha : F{} + alpha;

    // Dirichlet weights: a softmax of log-Gamma variates, with `weights` as the working space.
    F max = F{} - INFINITY, total{};
    for (int64_t j = 0; j < fold; ++j) {
      const F value = scaled_log_gamma<Math>(concentration, *key, ids, static_cast<uint32_t>(j));
      lanes.store(weights + j, fold, value);
      max = larger(max, value);
    }
    for (int64_t j = 0; j < fold; ++j) {
      const F value =
          Math::exp((lanes.load(weights + j, fold) - max) / smaller<F>(concentration, F{} + 1.0f));
      lanes.store(weights + j, fold, value);
      total += value;
    }
    for (int64_t j = 0; j < fold; ++j) {
      const F unmixed = F{} + (j == 0 ? 1.0f : 0.0f);
      lanes.store(weights + j, fold, mixed ? lanes.load(weights + j, fold) / total : unmixed);
    }
    if (!boxes) return;
    const auto third = cut_axes == 3 ? draw<Math>(*key, Domain::Choice, ids, 1).a : choice.c;
    const F centres[] = {uniform<Math>(third), uniform<Math>(choice.c), uniform<Math>(choice.d)};
    write_box(lanes, cut, centres);
  }

 private:
  // The rows stand in a random circle, and each is mixed with those that follow it.
  template <class Lanes>
  ADAMIX_SHARED void write_index(const Lanes& lanes) const {
    using Math = typename Lanes::Math;
    using U = typename Math::U;
    const auto n = static_cast<uint32_t>(rows);
    const Permutation circle(n, *key);
    U place = smaller<U>(lanes.ids(), U{} + (n - 1));
    const U own = circle.at<Math>(place);
    lanes.scatter(index, fold, own, own);
    for (int64_t j = 1; j < fold; ++j) {
      place = place + 1 == n ? U{} : place + 1;
      lanes.scatter(index + j, fold, own, circle.at<Math>(place));
    }
  }

  // A box with the partner's share of the volume, clipped; the weights then follow its true share.
  template <class Lanes, class Mask, class F>
  ADAMIX_SHARED void write_box(const Lanes& lanes, Mask cut, const F (&centres)[3]) const {
    using Math = typename Lanes::Math;
    const F own = lanes.load(weights, 2), partner = lanes.load(weights + 1, 2);
    int long_axes = 0;
    for (int axis = 0; axis < 3; ++axis) long_axes += axis < cut_axes && sizes[axis] > 1;
    F side = long_axes == 2 ? Math::sqrt(partner) : partner;
    if (long_axes == 3) side = Math::exp(Math::log(larger<F>(partner, F{} + 1e-30f)) * (1.0f / 3));
    side = cut ? side : F{};
    F share = F{} + 1.0f;
    ADAMIX_UNROLL
    for (int from_end = 3; from_end > 0; --from_end) {
      const int axis = cut_axes - from_end;
      if (axis < 0) continue;
      // An axis of length 1 is spanned whole, or no box would ever hold anything.
      const F extent = sizes[axis] == 1 && long_axes > 0 ? F{} + 1.0f : side;
      share *= write_edges(lanes, axis, extent, centres[3 - from_end]);
    }
    lanes.store(weights, 2, cut ? 1.0f - share : own);
    lanes.store(weights + 1, 2, cut ? share : partner);
  }

  // Returns the share of the axis that the box covers.
  template <class Lanes, class F>
  ADAMIX_SHARED F write_edges(const Lanes& lanes, int axis, F side, F centre) const {
    using Math = typename Lanes::Math;
    using U = typename Math::U;
    const auto extent = static_cast<float>(sizes[axis]);
    const U span = Math::truncate(side * extent), middle = Math::truncate(centre * extent);
    const U begin = middle - smaller<U>(middle, span >> 1);
    const U end = smaller<U>(middle + ((span + 1) >> 1), U{} + static_cast<uint32_t>(sizes[axis]));
    lanes.store(boxes + axis, 2 * cut_axes, begin);
    lanes.store(boxes + axis + cut_axes, 2 * cut_axes, end);
    return Math::to_float(end - begin) / extent;
  }
};

}  // namespace adamix
