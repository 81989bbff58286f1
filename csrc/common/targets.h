// The soft labels of a plan, without their matrix. A row of class scores is one position of one
// sample: a pixel, a frame or a token, or the only one.
#pragma once

#include "common/bounds.h"
#include "common/boxes.h"

namespace adamix {

constexpr int64_t kIgnored = -1;

struct Place {
  int64_t row, sample, position;
};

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

struct Targets {
  Ints labels;  // (plan.sources, positions)
  Plan plan;
  Boxes boxes;  // over the positions
  int64_t positions;
  int64_t classes;
  int64_t ignore_index;
  double label_share;  // 1 - smoothing
  double floor_share;  // smoothing / classes

  ADAMIX_SHARED int64_t rows() const { return plan.rows * positions; }
  ADAMIX_SHARED Place place(int64_t row) const {
    return positions == 1 ? Place{row, row, 0} : Place{row, row / positions, row % positions};
  }
  ADAMIX_SHARED Place after(Place place) const {
    const bool last = place.position + 1 == positions;
    return {place.row + 1, place.sample + last, last ? 0 : place.position + 1};
  }
};

// The terms of one row. Class c holds floor_mass(), plus label_mass(j) for each term j whose label
// is c. Where the sample has a box, one term has all the weight.
template <class A>
struct RowTerms : Place {
  const Targets& targets;
  int only = -1;

  ADAMIX_SHARED RowTerms(const Targets& targets, Place place) : Place(place), targets(targets) {
    if (!targets.boxes.corners.data) return;
    const Box box = targets.boxes[sample];
    if (!box.empty()) only = targets.boxes.voxel(static_cast<uint32_t>(position)).in(box);
  }
  ADAMIX_SHARED RowTerms(const Targets& targets, int64_t row)
      : RowTerms(targets, targets.place(row)) {}

  ADAMIX_SHARED int64_t count() const { return targets.plan.fold; }
  ADAMIX_SHARED bool follows_weights() const { return only < 0; }

  ADAMIX_SHARED int64_t label(int64_t j) const {
    const int64_t source = source_of(targets.plan, sample * count() + j);
    const int64_t value = targets.labels[source * targets.positions + position];
    return value == targets.ignore_index ? kIgnored
                                         : bounded(Bounded::Label, value, targets.classes);
  }
  ADAMIX_SHARED A weight(int64_t j) const {
    return follows_weights() ? targets.plan.weight<A>(sample * count() + j) : A(j == only);
  }
  ADAMIX_SHARED A label_mass(int64_t j) const {
    return static_cast<A>(targets.label_share) * weight(j);
  }
  // Of the terms that aren't ignored.
  ADAMIX_SHARED A mass() const {
    A total = 0;
    for (int64_t j = 0; j < count(); ++j) {
      if (label(j) != kIgnored) total += weight(j);
    }
    return total;
  }
  ADAMIX_SHARED A floor_mass() const {
    return targets.floor_share == 0 ? 0 : mass() * static_cast<A>(targets.floor_share);
  }
};

}  // namespace adamix
