#include <numeric>

#include "cpu/label_masses.h"
#include "cpu/planar_loss.h"

namespace adamix::kernels {
namespace {

int64_t row_cost(const Targets& targets) {
  return 2 * targets.classes + 32 + 8 * targets.plan.fold;
}

// Zero in the lanes past the row's end.
template <class A, class Count>
ADAMIX_SHARED Vec<A> load_factors(const A* factors, int64_t at, Count lanes) {
  return factors ? load(factors + at, lanes) : padded(Vec<A>{} + 1, lanes, A{0});
}

template <class T>
ADAMIX_SHARED Acc<T> row_max(const T* logits, int64_t classes) {
  using A = Acc<T>;
  constexpr A kLowest = -std::numeric_limits<A>::infinity();
  Vec<T> even = Vec<T>{} + kLowest, odd = even;
  for_each_vector<T>(classes, [&](int64_t at, auto lanes) {
    even = std::exchange(odd, larger(even, padded(load(logits + at, lanes), lanes, kLowest)));
  });
  return max_lanes(larger(even, odd));
}

template <class T, bool Smoothed, class A = Acc<T>>
ADAMIX_SHARED RowSums<A> row_sums(const CrossEntropyArgs& args, Place place, A max) {
  const T* logits = args.logits.at<T>(place);
  const A* factors = args.mass_factors.at<A>(place);
  const int64_t classes = args.targets.classes;
  Vec<T> exp_sum{}, gap{}, total_weight{};
  // In blocks, or a vocabulary's worth of roundings would add up.
  constexpr int64_t kBlock = 128 * kLanes<T>;
  for (int64_t first = 0; first < classes; first += kBlock) {
    Vec<T> exps{}, gaps{}, weights{};
    for_each_vector<T>(smaller(kBlock, classes - first), [&](int64_t at, auto lanes) {
      const Vec<T> shifted = padded(load(logits + first + at, lanes) - max, lanes, A{0});
      exps += padded(VectorMath::exp(shifted), lanes, A{0});
      if constexpr (Smoothed) {
        const Vec<T> weight = load_factors(factors, first + at, lanes);
        gaps -= weighted(weight, shifted);
        weights += weight;
      }
    });
    exp_sum += exps, gap += gaps, total_weight += weights;
  }
  if (!Smoothed) return {max, sum_lanes(exp_sum), 0, 0};
  const A weight = factors ? sum_lanes(total_weight) : static_cast<A>(args.targets.classes);
  return {max, sum_lanes(exp_sum), sum_lanes(gap), weight};
}

// Two passes, since the second finds the row in cache and an online softmax needs more exps.
// A short row is one long chain of latencies, so several rows go through each pass together.
template <class T, bool Smoothed>
void forward_rows(const CrossEntropyArgs args, int64_t begin, int64_t end) {
  using A = Acc<T>;
  constexpr int64_t kMostRows = 32;
  const int64_t classes = args.targets.classes,
                together = smaller(ceil_div(2048, classes), kMostRows);
  TileTerms<A> tile(args.targets, end - begin);
  RowSums<Vec<T>> sums[kTileRows / kLanes<T>];
  for (int64_t first = begin; first < end; first += tile.length) {
    tile.load(args.targets.place(first), end - first);
    sums[(tile.length - 1) / kLanes<T>] = RowSums<Vec<T>>{};
    Place next = tile.first;
    for (int64_t done = 0; done < tile.length; done += together) {
      const int64_t count = smaller(together, tile.length - done);
      Place places[kMostRows];
      A maxima[kMostRows];
      for (int64_t i = 0; i < count; ++i, next = args.targets.after(next)) {
        places[i] = next;
        maxima[i] = row_max(args.logits.at<T>(next), classes);
      }
      for (int64_t i = 0; i < count; ++i) {
        const auto [max, exp_sum, gap, weight] = row_sums<T, Smoothed>(args, places[i], maxima[i]);
        auto& to = sums[(done + i) / kLanes<T>];
        const size_t at = done + i;
        lane(to.max, at) = max, lane(to.exp_sum, at) = exp_sum;
        lane(to.gap, at) = gap, lane(to.total_weight, at) = weight;
      }
    }
    finish_tile<T>(args, tile, sums);
  }
}

template <class T>
void backward_rows(const CrossEntropyBackwardArgs args, int64_t begin, int64_t end) {
  using A = Acc<T>;
  const Targets& targets = args.targets;
  TileTerms<A> tile(targets, end - begin);
  LabelMasses<A> label_masses(targets);
  const bool nontemporal =
      gradient_is_nontemporal<T>(targets) && long_enough_for_nontemporal<T>(targets);
  for (int64_t first = begin; first < end; first += tile.length) {
    tile.load(targets.place(first), end - first);
    const TileGradients<T> gradients(args, tile);
    Place place = tile.first;
    for (int64_t i = 0; args.grad_logits.data && i < tile.length;
         ++i, place = targets.after(place)) {
      const RowGradient<A> gradient = gradients[i];
      const TileRow<A> terms = tile[i];
      const T* logits = args.logits.at<T>(place);
      const A* factors = args.mass_factors.at<A>(place);
      write_vectors(args.out<T>(place), targets.classes, nontemporal, [=](int64_t at, auto lanes) {
        const Vec<T> weight = factors ? load(factors + at, lanes) : Vec<T>{} + 1;
        return encode<T>(gradient.template at<VectorMath>(load(logits + at, lanes), weight));
      });
      label_masses.for_each(
          terms, [&](int64_t label, A mass) { args.write_label<T>(place, label, mass, gradient); });
    }
  }
}

// Calls body(tile, logits, class weights, any transposed copy) with the scores in planes.
template <class T, class Body>
void for_each_tile_in_planes(const CrossEntropyInputs& args, Context& context, Body body) {
  using A = Acc<T>;
  const Targets& targets = args.targets;
  if (args.planar()) {
    return for_each_plane_tile<A>(targets, context, [&](const TileTerms<A>& tile) {
      body(tile, Planes<T>::of(args.logits, tile.first),
           Planes<A>::of(args.mass_factors, tile.first), nullptr);
    });
  }
  parallel(context, targets.rows(), row_cost(targets), [&](int64_t begin, int64_t end) {
    TileTerms<A> tile(targets, smaller(end - begin, Transposed<T>::kRows));
    Transposed<T> logits;
    Transposed<A> weights;
    for (int64_t first = begin; first < end; first += tile.length) {
      tile.load(targets.place(first), end - first);
      body(tile, logits.read(args.logits, targets, tile),
           weights.read(args.mass_factors, targets, tile), &logits);
    }
  });
}

bool takes_planes(const CrossEntropyInputs& args) {
  return args.planar() || args.targets.classes <= Transposed<float>::kMostClasses;
}

template <class A>
double sum_of(const A* values, int64_t count) {
  constexpr int kSums = 16;
  double sums[kSums] = {};
  int64_t at = 0;
  for (; at + kSums <= count; at += kSums) {
    for (int i = 0; i < kSums; ++i) sums[i] += values[at + i];
  }
  return std::accumulate(values + at, values + count, std::accumulate(sums, sums + kSums, 0.0));
}

}  // namespace

void mix_cross_entropy(const CrossEntropyArgs& args, Context& context) {
  const int64_t rows = args.targets.rows();
  dispatch_floating(args.dtype, [&]<class T>(T) {
    using A = Acc<T>;
    if (takes_planes(args)) {
      const auto forward =
          args.weighs_every_class() ? planar_forward<T, true> : planar_forward<T, false>;
      for_each_tile_in_planes<T>(args, context, [&](auto& tile, auto logits, auto weights, void*) {
        forward(args, tile, logits, weights);
      });
    } else {
      const auto forward =
          args.targets.floor_share == 0 ? forward_rows<T, false> : forward_rows<T, true>;
      parallel(context, rows, row_cost(args.targets),
               [&](int64_t begin, int64_t end) { forward(args, begin, end); });
    }
    if (args.reduction == Reduction::None) return;
    args.finish_batch<A>(sum_of(args.stats_field<A>(kLossField), rows),
                         sum_of(args.stats_field<A>(kCountField), rows));
  });
}

void mix_cross_entropy_backward(const CrossEntropyBackwardArgs& args, Context& context) {
  dispatch_floating(args.dtype, [&]<class T>(T) {
    if (takes_planes(args)) {
      const auto backward =
          args.mass_factors.data ? planar_backward<T, true> : planar_backward<T, false>;
      return for_each_tile_in_planes<T>(
          args, context, [&](auto& tile, auto logits, auto weights, Transposed<T>* copy) {
            backward(args, tile, logits, weights, copy ? copy->planes : args.out<T>(tile.first));
            if (copy && args.grad_logits.data) copy->write(args.grad_logits, args.targets, tile);
          });
    }
    parallel(context, args.targets.rows(), row_cost(args.targets),
             [&](int64_t begin, int64_t end) { backward_rows<T>(args, begin, end); });
  });
}

}  // namespace adamix::kernels
