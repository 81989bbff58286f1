// Weighted sums of rows.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "cpu/simd.h"

namespace adamix {

// Calls body(count), with a small count as a compile-time constant.
template <class Body>
ADAMIX_SHARED void with_count(int64_t count, Body body) {
  if (count == 2) return body(std::integral_constant<int, 2>{});
  if (count == 1) return body(std::integral_constant<int, 1>{});
  if (count == 3) return body(std::integral_constant<int, 3>{});
  if (count == 4) return body(std::integral_constant<int, 4>{});
  body(count);
}

template <class T>
struct Term {
  const T* values;
  Acc<T> weight;
};

// out = the sum of `count` terms, of which term(j) gives the jth. Those of weight 0 are not read.
template <class T>
class Blender {
 public:
  template <class Count, class TermAt>
  ADAMIX_SHARED void operator()(T* out, int64_t length, Count count, TermAt term) {
    if constexpr (!std::is_integral_v<Count>) {
      std::array<Term<T>, Count::value> terms;
      bool all_count = true;
      ADAMIX_UNROLL
      for (size_t j = 0; j < Count::value; ++j) {
        terms[j] = term(j);
        all_count &= terms[j].weight != 0;
      }
      if (all_count) [[likely]]
        return few(out, length, terms);
    }
    terms_.resize(count);
    size_t kept = 0;
    for (int64_t j = 0; j < count; ++j) {
      terms_[kept] = term(j);
      kept += terms_[kept].weight != 0;
    }
    if (kept == 1) return few(out, length, std::array{terms_[0]});
    many(out, length, {terms_.data(), kept});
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
  static void many(T* out, int64_t length, std::span<const Term<T>> terms) {
    constexpr int kSums = 8;
    int64_t done = 0;
    for (; done + kSums * kLanes<T> <= length; done += kSums * kLanes<T>) {
      Vec<T> sums[kSums] = {};
      for (const Term<T> term : terms) {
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
      for (const Term<T> term : terms) sum += term.weight * load(term.values + done + at, lanes);
      store(out + done + at, sum, lanes);
    });
  }

  std::vector<Term<T>> terms_;
};

}  // namespace adamix
