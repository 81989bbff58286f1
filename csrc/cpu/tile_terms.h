// The terms of neighbouring rows, laid out so that a vector's lanes are rows. With few classes,
// finding a row's labels one by one would cost more than its softmax.
#pragma once

#include <algorithm>
#include <array>
#include <memory>

#include "common/targets.h"
#include "cpu/spans.h"

namespace adamix {

constexpr int64_t kTileRows = 1024;

// As wide as A, so that their vectors have the same lanes.
template <class A>
using Label = std::conditional_t<sizeof(A) == 8, int64_t, int32_t>;
template <class A>
using LabelVec = typename VectorOf<Label<A>, kLanes<A>>::type;

// The terms of one row of a tile.
template <class A>
struct TileRow {
  const Label<A>* labels;
  const A* weights;
  int64_t stride, fold;
  A label_share;

  int64_t count() const { return fold; }
  int64_t label(int64_t j) const { return labels[j * stride]; }
  A label_mass(int64_t j) const { return label_share * weights[j * stride]; }
};

// The vector form of RowTerms. An ignored term has weight 0, as have those that fill the last
// vector.
template <class A>
class TileTerms {
 public:
  Place first;
  int64_t length = 0;

  TileTerms(const Targets& targets, int64_t most_rows)
      : targets_(targets),
        stride_(ceil_div(smaller(most_rows, kTileRows), kLanes<A>) * kLanes<A>),
        labels_(std::make_unique_for_overwrite<Label<A>[]>(targets.plan.fold * stride_)),
        weights_(std::make_unique_for_overwrite<A[]>((targets.plan.fold + 1) * stride_)) {}

  // Takes as many of `rows` rows from `place` on as fit.
  void load(Place place, int64_t rows) {
    first = place, length = smaller(rows, stride_);
    const int64_t padded = ceil_div(length, kLanes<A>) * kLanes<A>;
    if (targets_.positions == 1 && !targets_.boxes.corners.data) {
      load_samples();
    } else {
      load_positions();
    }
    std::fill_n(floors(), padded, 0);
    for (int64_t j = 0; j < targets_.plan.fold; ++j) {
      std::fill(labels(j) + length, labels(j) + padded, kIgnored);
      std::fill(weights(j) + length, weights(j) + padded, 0);
      for (int64_t at = 0; at < padded; at += kLanes<A>) {
        const auto label = read_bytes<LabelVec<A>>(labels(j) + at, Whole{}, 0);
        const Vec<A> weight =
            label == Label<A>{kIgnored} ? Vec<A>{} : adamix::load(weights(j) + at);
        store(weights(j) + at, weight);
        if (targets_.floor_share != 0) store(floors() + at, adamix::load(floors() + at) + weight);
      }
    }
    for (int64_t i = 0; i < padded; ++i) floors()[i] *= static_cast<A>(targets_.floor_share);
  }

  Label<A>* labels(int64_t j) const { return labels_.get() + j * stride_; }
  A* weights(int64_t j) const { return weights_.get() + j * stride_; }
  A* floors() const { return weights(targets_.plan.fold); }

  // The mass above the floor of Count classes from `label` on, for the vector of rows from `at` on.
  template <int Count>
  ADAMIX_SHARED std::array<Vec<A>, Count> label_masses(int64_t label, int64_t at) const {
    std::array<Vec<A>, Count> sums{};
    for (int64_t j = 0; j < targets_.plan.fold; ++j) {
      const auto own =
          read_bytes<LabelVec<A>>(labels(j) + at, Whole{}, 0) - static_cast<Label<A>>(label);
      const Vec<A> mass = static_cast<A>(targets_.label_share) * adamix::load(weights(j) + at);
      ADAMIX_UNROLL
      for (int i = 0; i < Count; ++i) sums[i] = own == i ? sums[i] + mass : sums[i];
    }
    return sums;
  }

  // Calls visit(rows before, rows, the first's place, their distance) for rows that are evenly
  // spaced.
  template <class Visit>
  ADAMIX_SHARED void for_each_run(const Scores& scores, Visit visit) const {
    if (targets_.positions == 1) return visit(0, length, first, scores.sample_stride);
    Place place = first;
    for (int64_t done = 0, run; done < length; done += run) {
      run = smaller(length - done, targets_.positions - place.position);
      visit(done, run, place, scores.position_stride);
      place = {place.row + run, place.sample + 1, 0};
    }
  }

  TileRow<A> operator[](int64_t i) const {
    return {labels(0) + i, weights(0) + i, stride_, targets_.plan.fold,
            static_cast<A>(targets_.label_share)};
  }

 private:
  static ADAMIX_SHARED Label<A> label_of(int64_t value, int64_t ignore_index) {
    return static_cast<Label<A>>(value == ignore_index ? kIgnored : value);
  }

  void load_samples() {
    const Targets targets = targets_;
    for (int64_t j = 0, fold = targets.plan.fold; j < fold; ++j) {
      Label<A>* to_labels = labels(j);
      A* to_weights = weights(j);
      for (int64_t i = 0, entry = first.row * fold + j, end = length; i < end; ++i, entry += fold) {
        to_labels[i] = label_of(targets.labels[targets.plan.index[entry]], targets.ignore_index);
        to_weights[i] = targets.plan.weight<A>(entry);
      }
    }
  }

  // A sample's positions lie side by side in each of its sources.
  void load_positions() {
    const Targets targets = targets_;
    int64_t sample = first.sample, position = first.position;
    for (int64_t done = 0, run; done < length; done += run, ++sample, position = 0) {
      run = smaller(length - done, targets.positions - position);
      const Box box = targets.boxes.corners.data ? targets.boxes[sample] : Box{};
      for (int64_t j = 0; j < targets.plan.fold; ++j) {
        const int64_t entry = sample * targets.plan.fold + j;
        const int64_t from = targets.plan.index[entry] * targets.positions + position;
        Label<A>* to = labels(j) + done;
        for (int64_t i = 0; i < run; ++i) {
          to[i] = label_of(targets.labels[from + i], targets.ignore_index);
        }
        std::fill_n(weights(j) + done, run, box.empty() ? targets.plan.weight<A>(entry) : j == 0);
      }
      if (box.empty()) continue;
      for_each_span(targets.boxes, box, {0, position, run}, [&](int64_t start, int64_t count) {
        std::fill_n(weights(0) + done + start, count, 0);
        std::fill_n(weights(1) + done + start, count, 1);
      });
    }
  }

  const Targets& targets_;
  int64_t stride_;
  std::unique_ptr<Label<A>[]> labels_;
  std::unique_ptr<A[]> weights_;  // of each term, and then each row's floor_mass
};

}  // namespace adamix
