// The arithmetic of load_batch: blends some terms, normalises and converts, in one flat loop.
#pragma once

#include <vector>

#include "common/load_batch.h"
#include "cpu/blend.h"

namespace adamix {

constexpr int64_t kStep = 2 * kLanes<float>;

// Of the values of one step.
struct alignas(64) StepStatistics {
  float minus_mean[kStep], scale[kStep];
};

// The statistics of a plane repeat after a few steps: as many as it has channels.
struct Statistics {
  const StepStatistics *in_order, *evens_first;
  int64_t period;
};

class StatisticsTable {
 public:
  explicit StatisticsTable(const LoadBatchArgs& args)
      : in_order_(args.channels),
        evens_first_(args.channels),
        period_(args.interleaved_out ? args.channels : 1) {
    for (int64_t step = 0; step < args.channels; ++step) {
      for (int64_t i = 0; i < kStep; ++i) {
        const int64_t channel = args.interleaved_out ? (step * kStep + i) % args.channels : step;
        const int64_t split = i % 2 * kLanes<float> + i / 2;
        in_order_[step].minus_mean[i] = evens_first_[step].minus_mean[split] = -args.mean[channel];
        in_order_[step].scale[i] = evens_first_[step].scale[split] = 1.0f / args.std[channel];
      }
    }
  }

  Statistics of(int64_t plane) const { return {&in_order_[plane], &evens_first_[plane], period_}; }

 private:
  std::vector<StepStatistics> in_order_, evens_first_;
  int64_t period_;
};

// One of the two vectors of a step. read(values) gives a term's.
template <class In, size_t Count, class Read>
ADAMIX_SHARED Vec<float> normalised(const std::array<Term<In>, Count>& terms,
                                    const StepStatistics& step, int64_t first_lane, Read read) {
  Vec<float> sum = load(step.minus_mean + first_lane);
  ADAMIX_UNROLL
  for (size_t j = 0; j < Count; ++j) sum += terms[j].weight * read(terms[j].values);
  return sum * load(step.scale + first_lane);
}

#ifdef __AVX2__
// From uint8 to bfloat16, rounding is most of the work. So both vectors of a step are rounded
// together. Neither can be a NaN with a payload, which rounding could carry away.
template <size_t Count>
ADAMIX_SHARED WordVec step_in_bfloat16(const std::array<Term<uint8_t>, Count>& terms,
                                       const Statistics& statistics, int64_t phase, int64_t at) {
#ifdef __AVX512F__
  const auto half = [&](int first) {
    return (__m512i)nearest_bfloat16(normalised(terms, statistics.in_order[phase], first,
                                                [=](auto* in) { return load(in + at + first); }));
  };
  return (WordVec)_mm512_permutexvar_epi64(_mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7),
                                           _mm512_packus_epi32(half(0), half(kLanes<float>)));
#else
  // The even and the odd values fall into place with no shuffle.
  const auto every_other = [&](int first) {
    const auto picks = (__m256i)(2 * lane_numbers<WordVec>() + (0x80808000u + first));
    return (WordVec)normalised(
        terms, statistics.evens_first[phase], first * kLanes<float>, [=](auto* in) {
          const auto bytes = _mm256_broadcastsi128_si256(read_bytes<__m128i>(in + at, Whole{}, 0));
          return _mm256_cvtepi32_ps(_mm256_shuffle_epi8(bytes, picks));
        });
  };
  const WordVec even = every_other(0), odd = every_other(1);
  const __m256i kept = _mm256_blend_epi16((__m256i)(even >> 16), (__m256i)odd, 0xAA),
                dropped = _mm256_blend_epi16((__m256i)even, (__m256i)(odd << 16), 0xAA);
  // Its top bit says whether to round up: from a tie, only where that gives an even result.
  const __m256i up = _mm256_subs_epu16(dropped, _mm256_andnot_si256(kept, _mm256_set1_epi16(1)));
  return (WordVec)_mm256_sub_epi16(kept, _mm256_srai_epi16(up, 15));
#endif
}
#endif

template <class In, class Out, size_t Count>
[[gnu::noinline]] void normalise(Out* out, int64_t length, const std::array<Term<In>, Count> terms,
                                 const Statistics statistics, bool nontemporal) {
  int64_t done = 0, phase = 0;
  const auto value = [&](int64_t at, auto lanes) __attribute__((always_inline)) {
    return normalised(terms, statistics.in_order[phase], at,
                      [&](auto* in) { return load(in + done + at, lanes); });
  };
  const auto step = [&](auto write) __attribute__((always_inline)) {
#ifdef __AVX2__
    if constexpr (std::is_same_v<In, uint8_t> && std::is_same_v<Out, BFloat16>)
      return write(out + done, step_in_bfloat16(terms, statistics, phase, done));
#endif
    write(out + done, encode<Out>(value(0, Whole{})));
    write(out + done + kLanes<float>, encode<Out>(value(kLanes<float>, Whole{})));
  };
  const auto steps = [&](auto write) __attribute__((always_inline)) {
    for (; done + kStep <= length; done += kStep) {
      step(write);
      phase = phase + 1 == statistics.period ? 0 : phase + 1;
    }
  };
  if (nontemporal && reinterpret_cast<uintptr_t>(out) % kVectorBytes == 0) {
    steps([](Out* to, auto bits) { write_nontemporal(to, bits); });
  } else {
    steps([](Out* to, auto bits) { write_bytes(to, bits, Whole{}, 0); });
  }
  for_each_vector<float>(length - done, [&](int64_t at, auto lanes) {
    store(out + done + at, value(at, lanes), lanes);
  });
}

}  // namespace adamix
