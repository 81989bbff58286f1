// Weighted sums of rows.
#pragma once

#include <array>

#include "cpu/nontemporal.h"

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

template <class Count, class TermAt>
ADAMIX_SHARED auto gathered(Count, TermAt term) {
  std::array<decltype(term(0)), Count::value> terms;
  ADAMIX_UNROLL
  for (size_t j = 0; j < Count::value; ++j) terms[j] = term(j);
  return terms;
}

template <class T, size_t Count>
ADAMIX_SHARED bool all_have_weight(const std::array<Term<T>, Count>& terms) {
  bool all = true;
  ADAMIX_UNROLL
  for (size_t j = 0; j < Count; ++j) all &= terms[j].weight != 0;
  return all;
}

// The terms stay in registers.
template <class T, size_t Count>
ADAMIX_SHARED void blend_few(T* out, int64_t length, bool nontemporal,
                             const std::array<Term<T>, Count> terms) {
  const auto sum_at = [=](int64_t at, auto lanes) __attribute__((always_inline)) {
    Vec<T> sum{};
    if constexpr (Count > 0) sum = terms[0].weight * load(terms[0].values + at, lanes);
    ADAMIX_UNROLL
    for (size_t j = 1; j < Count; ++j) sum += terms[j].weight * load(terms[j].values + at, lanes);
    return sum;
  };
  write_values(out, length, nontemporal, sum_at);
}

// Sums vectors from `at` on, of which the last has `lanes`. Together they hide each one's latency.
template <int Sums, class T, class Lanes, class TermAt>
ADAMIX_SHARED void blend_vectors(T* out, int64_t at, Lanes lanes, int64_t count, TermAt term_at) {
  constexpr int kLast = Sums - 1;
  Vec<T> sums[Sums] = {};
  for (int64_t j = 0; j < count; ++j) {
    const auto [values, weight] = term_at(j);
    if (weight == 0) continue;
    ADAMIX_UNROLL
    for (int i = 0; i < kLast; ++i) sums[i] += weight * load(values + at + i * kLanes<T>);
    sums[kLast] += weight * load(values + at + kLast * kLanes<T>, lanes);
  }
  ADAMIX_UNROLL
  for (int i = 0; i < kLast; ++i) store(out + at + i * kLanes<T>, sums[i]);
  store(out + at + kLast * kLanes<T>, sums[kLast], lanes);
}

template <class T>
constexpr int64_t kShortRow = 4 * kLanes<T>;

// Calls body(vectors, lanes of the last) for up to kShortRow elements, with `vectors` a constant.
template <class T, class Body>
ADAMIX_SHARED void with_vectors(int64_t length, Body body) {
  const int64_t vectors = ceil_div(length, kLanes<T>);
  with_count(vectors, [&](auto count) {
    if constexpr (!std::is_integral_v<decltype(count)>) {
      body(count, static_cast<int>(length - (vectors - 1) * kLanes<T>));
    }
  });
}

template <class T, class TermAt>
[[gnu::noinline]] void blend_any(T* out, int64_t length, bool nontemporal, int64_t count,
                                 const TermAt term) {
  // An unused source has no term, and an unmixed row has one.
  std::array<Term<T>, 1> only{};
  int kept = 0;
  for (int64_t j = 0; j < count && kept < 2; ++j) {
    if (term(j).weight != 0) only[0] = term(j), ++kept;
  }
  if (kept == 0) return blend_few(out, length, nontemporal, std::array<Term<T>, 0>{});
  if (kept == 1) return blend_few(out, length, nontemporal, only);
  int64_t done = 0;
  for (; done + 2 * kShortRow<T> <= length; done += 2 * kShortRow<T>) {
    blend_vectors<8>(out, done, Whole{}, count, term);
  }
  for (; done < length; done += kShortRow<T>) {
    with_vectors<T>(smaller(kShortRow<T>, length - done), [&](auto vectors, int lanes) {
      blend_vectors<decltype(vectors)::value>(out, done, lanes, count, term);
    });
  }
}

// out = the sum of `count` terms, of which term(j) gives the jth. Those of weight 0 are not read.
// `out` may be where a term lies.
template <class T, class Count, class TermAt>
ADAMIX_SHARED void blend(T* out, int64_t length, bool nontemporal, Count count, TermAt term) {
  if constexpr (!std::is_integral_v<Count>) {
    const auto terms = gathered(count, term);
    if (all_have_weight(terms)) [[likely]] {
      return blend_few(out, length, nontemporal, terms);
    }
    const auto copies = terms;  // so that the terms themselves never leave their registers
    return blend_any(out, length, nontemporal, count,
                     [at = copies.data()](int64_t j) { return at[j]; });
  }
  blend_any(out, length, nontemporal, count, term);
}

}  // namespace adamix
