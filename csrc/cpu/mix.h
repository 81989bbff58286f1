// What mix, its backward pass and cutmix share: the weighted sum, and the order of the work.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace adamix {

template <class T>
struct Term {
  const T* values;
  Acc<T> weight;
};

// out = the sum of `count` terms, of which term(j) gives the jth.
template <class T>
class Blender {
 public:
  template <class TermAt>
  ADAMIX_SHARED void operator()(T* out, int64_t length, int64_t count, TermAt term) {
    if (count == 2) return few(out, length, std::array{term(0), term(1)});
    if (count == 1) return few(out, length, std::array{term(0)});
    if (count == 3) return few(out, length, std::array{term(0), term(1), term(2)});
    if (count == 4) return few(out, length, std::array{term(0), term(1), term(2), term(3)});
    if (count == 0) return void(std::memset(static_cast<void*>(out), 0, length * sizeof(T)));
    terms_.resize(count);
    for (int64_t j = 0; j < count; ++j) terms_[j] = term(j);
    many(out, length);
  }

 private:
  // The terms stay in registers.
  template <size_t Count>
  static ADAMIX_SHARED void few(T* out, int64_t length, const std::array<Term<T>, Count> terms) {
    for_each_vector<T>(length, [=](int64_t at, auto lanes) {
      Vec<T> sum = terms[0].weight * load(terms[0].values + at, lanes);
      ADAMIX_UNROLL
      for (size_t j = 1; j < Count; ++j) sum += terms[j].weight * load(terms[j].values + at, lanes);
      store(out + at, sum, lanes);
    });
  }

  // Several sums at once hide the latency of each one's chain.
  void many(T* out, int64_t length) const {
    constexpr int kSums = 8;
    int64_t done = 0;
    for (; done + kSums * kLanes<T> <= length; done += kSums * kLanes<T>) {
      Vec<T> sums[kSums] = {};
      for (const Term<T> term : terms_) {
        ADAMIX_UNROLL
        for (int i = 0; i < kSums; ++i) {
          sums[i] += term.weight * load(term.values + done + i * kLanes<T>);
        }
      }
      ADAMIX_UNROLL
      for (int i = 0; i < kSums; ++i) store(out + done + i * kLanes<T>, sums[i]);
    }
    for_each_vector<T>(length - done, [&](int64_t at, auto lanes) {
      Vec<T> sum{};
      for (const Term<T> term : terms_) sum += term.weight * load(term.values + done + at, lanes);
      store(out + done + at, sum, lanes);
    });
  }

  std::vector<Term<T>> terms_;
};

// Columns [begin, begin + length) of every row.
struct Strip {
  int64_t number, begin, length;
};

// Rows are cut into strips, and the work walks down all rows of one strip before the next, so that
// a source which several mixes use is still in cache.
class Strips {
 public:
  Strips(int64_t row_length, int64_t widest)
      : row_length_(row_length),
        width_(ceil_div(ceil_div(row_length, ceil_div(row_length, widest)), 64) * 64) {}

  // Long enough for the hardware prefetcher, and short enough for `rows` of them to stay in cache.
  template <class T>
  static Strips cached(int64_t rows, int64_t row_length) {
    const int64_t bytes = larger<int64_t>(kCacheBytes / larger<int64_t>(rows, 1), kLeastBytes);
    return {row_length, smaller(bytes, kMostBytes) / static_cast<int64_t>(sizeof(T))};
  }

  int64_t count() const { return ceil_div(row_length_, width_); }
  int64_t width() const { return smaller(width_, row_length_); }
  Strip operator[](int64_t number) const {
    return {number, number * width_, smaller(width_, row_length_ - number * width_)};
  }

  // Calls body(strip, first_row, end_row) in parallel; an element costs `cost`.
  template <class Body>
  void for_each(Host& host, int64_t rows, int64_t cost, Body body) const {
    parallel(host, count() * rows, (width() + 32) * cost, [&](int64_t begin, int64_t end) {
      while (begin < end) {
        const int64_t row = begin % rows, taken = smaller(rows - row, end - begin);
        body((*this)[begin / rows], row, row + taken);
        begin += taken;
      }
    });
  }

 private:
  static constexpr int64_t kCacheBytes = 2 << 20, kLeastBytes = 16 << 10, kMostBytes = 64 << 10;
  int64_t row_length_, width_;
};

// One strip of one output row of a plan.
template <class T>
ADAMIX_SHARED void blend_row(Blender<T>& blend, const MixArgs& args, int64_t row, Strip strip,
                             T* out) {
  const Plan& plan = args.plan;
  blend(out, strip.length, plan.fold, [&](int64_t j) {
    const int64_t entry = row * plan.fold + j;
    return Term<T>{args.x.row<T>(plan.index[entry]) + strip.begin, plan.weight<Acc<T>>(entry)};
  });
}

// Calls write(blender, args, row, strip, destination) for all of the output.
template <class T, class Args, class Write>
void write_rows(const Args& args, Host& host, Write write) {
  const int64_t rows = args.plan.rows;
  T* out = static_cast<T*>(args.out);
  if (!args.in_place()) {
    const auto strips = Strips::cached<T>(rows, args.length);
    return strips.for_each(
        host, rows, args.plan.fold, [&](Strip strip, int64_t begin, int64_t end) {
          const Args local = args;  // a copy, which the stores can't alias
          Blender<T> blend;
          for (int64_t row = begin; row < end; ++row) {
            write(blend, local, row, strip, out + row * local.length + strip.begin);
          }
        });
  }
  // In place, one thread finishes a strip of all rows before it overwrites any of them.
  const Strips strips(args.length, larger<int64_t>((256 << 10) / rows, 1024) / sizeof(T));
  parallel(host, strips.count(), rows * strips.width(), [&](int64_t begin, int64_t end) {
    const auto staged = std::make_unique_for_overwrite<T[]>(rows * strips.width());
    Blender<T> blend;
    for (int64_t number = begin; number < end; ++number) {
      const Strip strip = strips[number];
      for (int64_t row = 0; row < rows; ++row) {
        write(blend, args, row, strip, &staged[row * strip.length]);
      }
      for (int64_t row = 0; row < rows; ++row) {
        std::memcpy(out + row * args.length + strip.begin, &staged[row * strip.length],
                    strip.length * sizeof(T));
      }
    }
  });
}

}  // namespace adamix
