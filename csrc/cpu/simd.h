// Vectors of the widest register that this build targets, with loads and stores for every dtype.
#pragma once

#include <bit>
#include <cstring>
#include <utility>

#include "common/numbers.h"

#ifdef __SSE2__
#include <immintrin.h>
#endif

namespace adamix {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

template <class T, int Count>
struct VectorOf {
  typedef T type __attribute__((vector_size(Count * sizeof(T))));
};

template <class T>
constexpr int kLanes = kVectorBytes / sizeof(Acc<T>);
template <class T>
using Vec = typename VectorOf<Acc<T>, kLanes<T>>::type;
using WordVec = VectorOf<uint32_t, kLanes<float>>::type;
using IntVec = VectorOf<int32_t, kLanes<float>>::type;

// The bits of kLanes values of T, as they lie in memory.
template <class T>
using Stored = typename VectorOf<std::conditional_t<sizeof(T) == 2, uint16_t, T>, kLanes<T>>::type;

// One instruction each, with the same NaN rule, where GCC would compare and blend.
#if defined(__AVX512F__)
ADAMIX_SHARED Vec<float> larger(Vec<float> a, Vec<float> b) { return _mm512_max_ps(b, a); }
ADAMIX_SHARED Vec<float> smaller(Vec<float> a, Vec<float> b) { return _mm512_min_ps(b, a); }
#elif defined(__AVX2__)
ADAMIX_SHARED Vec<float> larger(Vec<float> a, Vec<float> b) { return _mm256_max_ps(b, a); }
ADAMIX_SHARED Vec<float> smaller(Vec<float> a, Vec<float> b) { return _mm256_min_ps(b, a); }
#endif

// A lane count, like an int, but known to cover the whole vector.
struct Whole {};

template <class T>
constexpr int lanes_in(Whole) {
  return kLanes<T>;
}
template <class T>
constexpr int lanes_in(int count) {
  return count;
}

template <class V>
ADAMIX_SHARED V read_bytes(const void* from, Whole, int) {
  V value;
  std::memcpy(&value, from, sizeof(V));
  return value;
}

template <class V>
ADAMIX_SHARED void write_bytes(void* to, V value, Whole, int) {
  std::memcpy(to, &value, sizeof(V));
}

#ifdef __AVX2__
ADAMIX_SHARED __m256i first_words(int words) {
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(words), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}
#endif

// The lanes past `count` are zero, and their memory is not touched.
template <class V>
ADAMIX_SHARED V read_bytes(const void* from, int count, int size) {
#if defined(__AVX512F__)
  if constexpr (sizeof(V) == 64)
    return (V)_mm512_maskz_loadu_epi32(_bzhi_u32(~0u, count * size / 4), from);
  const uint64_t mask = _bzhi_u64(~0ull, count * size);
  if constexpr (sizeof(V) == 32) return (V)_mm256_maskz_loadu_epi8(mask, from);
  if constexpr (sizeof(V) == 16) return (V)_mm_maskz_loadu_epi8(mask, from);
#elif defined(__AVX2__)
  if constexpr (sizeof(V) == 32) {
    return (V)_mm256_maskload_epi32(static_cast<const int*>(from), first_words(count * size / 4));
  }
#endif
  V value{};
  std::memcpy(&value, from, count * size);
  return value;
}

template <class V>
ADAMIX_SHARED void write_bytes(void* to, V value, int count, int size) {
#if defined(__AVX512F__)
  if constexpr (sizeof(V) == 64) {
    return _mm512_mask_storeu_epi32(to, _bzhi_u32(~0u, count * size / 4), (__m512i)value);
  }
  const uint64_t mask = _bzhi_u64(~0ull, count * size);
  if constexpr (sizeof(V) == 32) return _mm256_mask_storeu_epi8(to, mask, (__m256i)value);
  if constexpr (sizeof(V) == 16) return _mm_mask_storeu_epi8(to, mask, (__m128i)value);
#endif
  std::memcpy(to, &value, count * size);
}

// GCC lowers these two conversions in halves unless it is told the instruction.
template <class V>
ADAMIX_SHARED WordVec to_words(V narrow) {
#if defined(__AVX512F__)
  if constexpr (sizeof(V) == 16) return (WordVec)_mm512_cvtepu8_epi32((__m128i)narrow);
  if constexpr (sizeof(V) == 32) return (WordVec)_mm512_cvtepu16_epi32((__m256i)narrow);
#elif defined(__AVX2__)
  if constexpr (sizeof(V) == 8) {
    return (WordVec)_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(std::bit_cast<int64_t>(narrow)));
  }
  if constexpr (sizeof(V) == 16) return (WordVec)_mm256_cvtepu16_epi32((__m128i)narrow);
#endif
  return __builtin_convertvector(narrow, WordVec);
}

// Every word must fit in V's lanes.
template <class V>
ADAMIX_SHARED V from_words(WordVec words) {
#if defined(__AVX512F__)
  if constexpr (sizeof(V) == 16) return (V)_mm512_cvtepi32_epi8((__m512i)words);
  if constexpr (sizeof(V) == 32) return (V)_mm512_cvtepi32_epi16((__m512i)words);
#elif defined(__AVX2__)
  const __m128i halves = _mm_packus_epi32(_mm256_castsi256_si128((__m256i)words),
                                          _mm256_extracti128_si256((__m256i)words, 1));
  if constexpr (sizeof(V) == 16) return (V)halves;
  if constexpr (sizeof(V) == 8) {
    return std::bit_cast<V>(_mm_cvtsi128_si64(_mm_packus_epi16(halves, halves)));
  }
#endif
  return __builtin_convertvector(words, V);
}

template <class T>
ADAMIX_SHARED Vec<T> decode(Stored<T> bits) {
  if constexpr (std::is_same_v<T, uint8_t>) {
    return __builtin_convertvector((IntVec)to_words(bits), Vec<T>);
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return (Vec<T>)(to_words(bits) << 16);
  } else if constexpr (std::is_same_v<T, Half>) {
#if defined(__AVX512F__)
    return _mm512_cvtph_ps((__m256i)bits);
#elif defined(__AVX2__)
    return _mm256_cvtph_ps((__m128i)bits);
#else
    Vec<T> value;
    for (int lane = 0; lane < kLanes<T>; ++lane) value[lane] = Half(bits[lane], Half::from_bits());
    return value;
#endif
  } else {
    return bits;
  }
}

// In the low half of each word; to even at a tie.
ADAMIX_SHARED WordVec nearest_bfloat16(Vec<float> value) {
  const auto bits = (WordVec)value;
  return (bits + 0x7FFFu + (bits >> 16 & 1u)) >> 16;
}

// The vector form of round_to.
template <class T>
ADAMIX_SHARED Stored<T> encode(Vec<T> value) {
  if constexpr (std::is_same_v<T, uint8_t>) {
#ifdef __AVX512F__
    // Both conversions saturate.
    return (Stored<T>)_mm512_cvtusepi32_epi8(_mm512_cvtps_epu32(larger(Vec<T>{}, value)));
#else
    return from_words<Stored<T>>((WordVec)rounded_level(value) & 0xFFu);
#endif
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return from_words<Stored<T>>(value == value ? nearest_bfloat16(value) : WordVec{} + 0x7FC0u);
  } else if constexpr (std::is_same_v<T, Half>) {
#if defined(__AVX512F__)
    return (Stored<T>)_mm512_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT);
#elif defined(__AVX2__)
    return (Stored<T>)_mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT);
#else
    Stored<T> bits;
    for (int lane = 0; lane < kLanes<T>; ++lane) bits[lane] = Half(value[lane]).x;
    return bits;
#endif
  } else {
    return value;
  }
}

template <class T, class Count = Whole>
ADAMIX_SHARED Vec<T> load(const T* from, Count count = {}) {
  return decode<T>(read_bytes<Stored<T>>(from, count, sizeof(T)));
}

template <class T, class Count = Whole>
ADAMIX_SHARED void store(T* to, Vec<T> value, Count count = {}) {
  write_bytes(to, encode<T>(value), count, sizeof(T));
}

#if defined(__AVX2__) && !defined(__AVX512F__)
// Stores four vectors as uint8, in half the instructions that each would take alone.
ADAMIX_SHARED void store_levels(uint8_t* to, const Vec<float> (&values)[4]) {
  __m256i words[4];
  // NaN converts to the least integer, which the packs saturate to 0.
  ADAMIX_UNROLL
  for (int i = 0; i < 4; ++i)
    words[i] = _mm256_cvtps_epi32(_mm256_min_ps(_mm256_set1_ps(255), values[i]));
  const __m256i bytes = _mm256_packus_epi16(_mm256_packs_epi32(words[0], words[1]),
                                            _mm256_packs_epi32(words[2], words[3]));
  write_bytes(to, _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)),
              Whole{}, 0);
}
#endif

// Loads float32 values into the lanes of A, which are fewer for double.
template <class A>
ADAMIX_SHARED Vec<A> load_floats(const float* from) {
  using Floats = typename VectorOf<float, kLanes<A>>::type;
  return __builtin_convertvector(read_bytes<Floats>(from, Whole{}, 0), Vec<A>);
}

template <class V>
ADAMIX_SHARED V lane_numbers() {
  V numbers{};
  ADAMIX_UNROLL
  for (unsigned lane = 0; lane < sizeof(V) / sizeof(numbers[0]); ++lane) numbers[lane] = lane;
  return numbers;
}

// The lane of `vector` that element `at` of a longer array falls in, as plain memory.
template <class V>
ADAMIX_SHARED auto& lane(V& vector, size_t at) {
  using Value = std::remove_cvref_t<decltype(vector[0])>;
  using Element = std::conditional_t<std::is_const_v<V>, const Value, Value>;
  return reinterpret_cast<Element*>(&vector)[at % (sizeof(V) / sizeof(Element))];
}

// Puts `fill` in the lanes past `count`.
template <class V, class A>
ADAMIX_SHARED V padded(V value, int count, A fill) {
  return lane_numbers<V>() < static_cast<A>(count) ? value : V{} + fill;
}

template <class V, class A>
ADAMIX_SHARED V padded(V value, Whole, A) {
  return value;
}

// Calls body(offset, count) on each vector of `length` elements; only the last can be partial.
template <class T, class Body>
ADAMIX_SHARED void for_each_vector(int64_t length, Body body) {
  int64_t at = 0;
  for (; at + kLanes<T> <= length; at += kLanes<T>) body(at, Whole{});
  if (at < length) body(at, static_cast<int>(length - at));
}

// Lane i of the result is lane Pick(i) of a and b, laid end to end.
template <auto Pick, class V>
ADAMIX_SHARED V shuffle(V a, V b) {
  return [=]<size_t... Lane>(std::index_sequence<Lane...>) {
#ifdef __clang__
    return __builtin_shufflevector(a, b, Pick(Lane)...);
#else
    return __builtin_shuffle(a, b, decltype(a < b){Pick(Lane)...});
#endif
  }(std::make_index_sequence<sizeof(V) / sizeof(a[0])>{});
}

// Lane i of the result is lane picks[i] of `values`.
template <class V, class Picks>
ADAMIX_SHARED V permute(V values, Picks picks) {
#ifdef __clang__
  V result;
  for (size_t i = 0; i < sizeof(V) / sizeof(values[0]); ++i) result[i] = values[picks[i]];
  return result;
#else
  return __builtin_shuffle(values, picks);
#endif
}

// The same, of `low` and `high` laid end to end.
template <class V, class Picks>
ADAMIX_SHARED V permute(V low, V high, Picks picks) {
#ifdef __clang__
  constexpr int kCount = sizeof(V) / sizeof(low[0]);
  return picks < kCount ? permute(low, picks & (kCount - 1)) : permute(high, picks & (kCount - 1));
#else
  return __builtin_shuffle(low, high, picks);
#endif
}

template <int Distance>
constexpr int opposite_lane(int lane) {
  return lane ^ Distance;
}

// Folds all lanes into one by halving.
template <int Distance = 1, class V, class Combine>
ADAMIX_SHARED auto reduce_lanes(V value, Combine combine) {
  if constexpr (Distance * sizeof(value[0]) == sizeof(V)) {
    return value[0];
  } else {
    const V other = shuffle<opposite_lane<Distance>>(value, value);
    return reduce_lanes<2 * Distance>(combine(value, other), combine);
  }
}

template <class V>
ADAMIX_SHARED auto sum_lanes(V value) {
  return reduce_lanes(value, [](auto a, auto b) { return a + b; });
}

// Adds up value(offset, count) over `length` elements, in several sums to hide their latency.
template <class T, class Value>
ADAMIX_SHARED Acc<T> sum_vectors(int64_t length, Value value) {
  constexpr int kSums = 4;
  Vec<T> sums[kSums] = {};
  int64_t done = 0;
  for (; done + kSums * kLanes<T> <= length; done += kSums * kLanes<T>) {
    ADAMIX_UNROLL
    for (int i = 0; i < kSums; ++i) sums[i] += value(done + i * kLanes<T>, Whole{});
  }
  Vec<T> sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  for_each_vector<T>(length - done,
                     [&](int64_t at, auto lanes) { sum += value(done + at, lanes); });
  return sum_lanes(sum);
}

template <class V>
ADAMIX_SHARED auto max_lanes(V value) {
  return reduce_lanes(value, [](auto a, auto b) { return larger(a, b); });
}

}  // namespace adamix
