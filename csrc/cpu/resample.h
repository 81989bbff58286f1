// The first half of bilinear scaling: along a line, into the accumulation type.
#pragma once

#include <algorithm>
#include <vector>

#include "common/paste.h"
#include "cpu/simd.h"

namespace adamix {

// One for each value of the output's columns [left, right), counted in values of a source line.
template <class A>
void find_column_taps(std::vector<Tap<A>>& all, Stretch stretch, int32_t left, int32_t right,
                      int32_t channels, bool nearest) {
  all.resize((right - left) * channels);
  Taps<A> taps(stretch, left, nearest);
  for (size_t i = 0; i < all.size(); ++taps) {
    const Tap<A> tap = *taps;
    for (int32_t c = 0; c < channels; ++c) {
      all[i++] = {tap.first * channels + c, tap.second * channels + c, tap.share};
    }
  }
}

// Where a read of `reach` values that holds all of these taps starts, in a line of `length`; or -1.
template <class A>
int32_t start_of_read(const Tap<A>* taps, int count, int32_t reach, int32_t length) {
  int32_t start = length - reach, last = 0;
  for (int i = 0; i < count; ++i) {
    start = smaller(start, taps[i].first), last = larger(last, taps[i].second);
  }
  return start >= 0 && last < start + reach ? start : -1;
}

// Makes kCount values out of two vectors of the line, or four where it shrinks much.
template <class T>
struct ColumnGroup {
  static constexpr int kCount = kLanes<T>;
  using Picks = decltype(Vec<T>{} < Vec<T>{});
  Picks first, second;
  Vec<T> share;
  int32_t start;
  bool is_wide;

  ColumnGroup(const Tap<Acc<T>>* taps, int32_t length)
      : start(start_of_read(taps, kCount, 2 * kCount, length)), is_wide(start < 0) {
    if (is_wide) start = start_of_read(taps, kCount, 4 * kCount, length);
    for (int i = 0; i < kCount; ++i) {
      first[i] = taps[i].first - start, second[i] = taps[i].second - start;
      share[i] = taps[i].share;
    }
  }

  ADAMIX_SHARED void resample(const T* line, Acc<T>* to) const {
    const auto pick = [from = line + start, this](Picks at) {
      const Vec<T> near = permute(load(from), load(from + kCount), at & (2 * kCount - 1));
      if (!is_wide) return near;
      const Vec<T> far =
          permute(load(from + 2 * kCount), load(from + 3 * kCount), at & (2 * kCount - 1));
      return at < 2 * kCount ? near : far;
    };
    store(to, pick(first) * (1 - share) + pick(second) * share);
  }
};

#ifdef __AVX2__
// Four values come from 16 bytes, by one shuffle and one multiplication of pairs. Shares of 14 bits
// keep them within 0.01 of a grey level.
template <>
struct ColumnGroup<uint8_t> {
  static constexpr int kCount = 8, kOne = 1 << 14;
  VectorOf<uint32_t, kCount>::type pairs, shares;
  int32_t start, second_start;

  ColumnGroup(const Tap<float>* taps, int32_t length)
      : start(start_of_read(taps, 4, 16, length)),
        second_start(start_of_read(taps + 4, 4, 16, length)) {
    for (int i = 0; i < kCount; ++i) {
      const uint32_t base = i < 4 ? start : second_start, share = taps[i].share * kOne + 0.5f;
      pairs[i] = 0x80008000u | (taps[i].first - base) | (taps[i].second - base) << 16;
      shares[i] = (kOne - share) | share << 16;
    }
    if (second_start < 0) start = -1;
  }

  ADAMIX_SHARED void resample(const uint8_t* line, float* to) const {
    const __m256i bytes = _mm256_set_m128i(read_bytes<__m128i>(line + second_start, Whole{}, 0),
                                           read_bytes<__m128i>(line + start, Whole{}, 0));
    const __m256i sums =
        _mm256_madd_epi16(_mm256_shuffle_epi8(bytes, (__m256i)pairs), (__m256i)shares);
    _mm256_storeu_ps(to, _mm256_cvtepi32_ps(sums) * (1.0f / kOne));
  }
};
#endif

// Scales the lines of one source, and keeps the last two, which the next output line often shares.
template <class T>
class LineScaler {
 public:
  using A = Acc<T>;
  using Group = ColumnGroup<T>;

  // `taps` gets copies of its last, up to a whole group.
  void start(std::vector<Tap<A>>& taps, int32_t line_length) {
    taps.resize(ceil_div(taps.size(), Group::kCount) * Group::kCount, taps.back());
    taps_ = taps.data(), ahead_ = 2 * line_length, groups_.clear();
    for (size_t i = 0; i < taps.size(); i += Group::kCount) {
      groups_.emplace_back(taps_ + i, line_length);
    }
    for (int slot = 0; slot < 2; ++slot) {
      held_[slot] = nullptr, scaled_[slot].resize(taps.size() + kLanes<T>);
    }
  }

  // `line` scaled, in memory that doesn't hold `other`.
  const A* scaled(const T* line, const T* other) {
    const int slot = held_[1] == line || (held_[0] != line && held_[0] == other);
    if (held_[slot] != line) scale(held_[slot] = line, scaled_[slot].data());
    return scaled_[slot].data();
  }

 private:
  void scale(const T* line, A* __restrict to) const {
    const Tap<A>* taps = taps_;
    const T* next = line + ahead_;
    for (const Group& group : groups_) {
      if (group.start >= 0) [[likely]] {
        // A rectangle's lines are too short for the processor's own prefetcher.
        __builtin_prefetch(next + group.start);
        group.resample(line, to);
      } else {
        for (int i = 0; i < Group::kCount; ++i) {
          to[i] = static_cast<A>(line[taps[i].first]) * (1 - taps[i].share) +
                  static_cast<A>(line[taps[i].second]) * taps[i].share;
        }
      }
      to += Group::kCount, taps += Group::kCount;
    }
  }

  const Tap<A>* taps_;
  int64_t ahead_;
  std::vector<Group> groups_;
  const T* held_[2];
  std::vector<A> scaled_[2];
};

}  // namespace adamix
