// The part of the loss that is done once for a row, on a tile of rows at a time.
#pragma once

#include "cpu/tile_terms.h"
#include "cpu/vector_math.h"

namespace adamix {

// The value of each row's jth label. An ignored one, whose weight is 0, reads class 0.
template <class T, class A>
void gather(const Scores scores, const TileTerms<A>& tile, int64_t j, A* to) {
  const Label<A>* labels = tile.labels(j);
  tile.for_each_run(scores, [=](int64_t done, int64_t count, Place place, int64_t step) {
    const T* row = scores.at<T>(place);
    for (int64_t i = done; i < done + count; ++i, row += step) {
      to[i] = static_cast<A>(row[larger<Label<A>>(labels[i], 0) * scores.class_stride]);
    }
  });
}

template <class T>
void finish_tile(const CrossEntropyArgs& args, const TileTerms<Acc<T>>& tile,
                 const RowSums<Vec<T>>* sums) {
  using A = Acc<T>;
  const int64_t vectors = ceil_div(tile.length, kLanes<T>);
  RowStats<Vec<T>> stats[kTileRows / kLanes<T>];
  for (int64_t v = 0; v < vectors; ++v) {
    stats[v] = args.start_row(sums[v], VectorMath::log_of_sum(sums[v].exp_sum));
  }
  alignas(64) A logits[kTileRows], weights[kTileRows];
  std::fill_n(logits, vectors * kLanes<T>, 0);
  std::fill_n(weights, vectors * kLanes<T>, 1);
  for (int64_t j = 0; j < args.targets.plan.fold; ++j) {
    gather<T>(args.logits, tile, j, logits);
    if (args.mass_factors.data) gather<A>(args.mass_factors, tile, j, weights);
    for (int64_t v = 0, at = 0; v < vectors; ++v, at += kLanes<T>) {
      args.add_term<A>(stats[v], load(tile.weights(j) + at), load(logits + at), load(weights + at));
    }
  }
  for_each_vector<T>(tile.length, [&](int64_t at, auto lanes) {
    args.finish_row<A>(tile.first.row + at, stats[at / kLanes<T>],
                       [=](A* to, Vec<T> values) { store(to, values, lanes); });
  });
}

// The RowGradient of each row of a tile. Making them also writes the weights' gradient.
template <class T>
struct TileGradients {
  using A = Acc<T>;
  RowGradient<Vec<T>> vectors[kTileRows / kLanes<T>];

  TileGradients(const CrossEntropyBackwardArgs& args, const TileTerms<A>& tile) {
    for_each_vector<T>(tile.length, [&](int64_t at, auto lanes) {
      vectors[at / kLanes<T>] =
          args.row_gradient<A>(tile.first.row + at, load(tile.floors() + at),
                               [=](const A* from) { return load(from, lanes); });
    });
    Place place = tile.first;
    for (int64_t i = 0; args.grad_weights && i < tile.length; ++i) {
      const RowTerms<A> terms(args.targets, std::exchange(place, args.targets.after(place)));
      for (int64_t j = 0; j < terms.count(); ++j) args.write_weight<T>(terms, j, (*this)[i].scale);
    }
  }

  RowGradient<A> operator[](size_t i) const {
    const auto& of = vectors[i / kLanes<T>];
    return {lane(of.max, i), lane(of.log_sum, i), lane(of.scale, i), lane(of.mass, i),
            lane(of.floor, i)};
  }
};

template <class T>
bool gradient_is_nontemporal(const Targets& targets) {
  return worth_nontemporal(2 * targets.rows() * targets.classes * sizeof(T));
}

}  // namespace adamix
