// Non-temporal stores, which skip the caches, and so don't first read what they overwrite.
#pragma once

#include "cpu/simd.h"

namespace adamix {

// For an op that reads and writes this many bytes. With fewer, its result may still be in the
// last-level cache when the next op reads it.
inline bool worth_nontemporal(int64_t bytes) { return bytes >= 32 << 20; }

template <class V>
ADAMIX_SHARED void write_nontemporal(void* to, V bits) {
#ifdef __AVX512F__
  if constexpr (sizeof(V) == 64)
    return _mm512_stream_si512(static_cast<__m512i*>(to), (__m512i)bits);
#endif
#ifdef __AVX2__
  if constexpr (sizeof(V) == 32)
    return _mm256_stream_si256(static_cast<__m256i*>(to), (__m256i)bits);
#endif
#ifdef __SSE2__
  if constexpr (sizeof(V) == 16) return _mm_stream_si128(static_cast<__m128i*>(to), (__m128i)bits);
#endif
  write_bytes(to, bits, Whole{}, 0);
}

// These stores have no order of their own, so a thread ends its share of the work with this.
inline void fence_nontemporal() {
#ifdef __SSE2__
  _mm_sfence();
#endif
}

// Writes bits(offset, count) for each vector of `length` elements. Only whole lines skip the cache.
template <class T, class Bits>
ADAMIX_SHARED void write_vectors(T* out, int64_t length, bool nontemporal, Bits bits) {
  constexpr int64_t kLine = 64 / sizeof(T);
  int64_t done = 0;
  if (nontemporal && length >= 8 * kLine) {
    const int64_t head = (0 - reinterpret_cast<uintptr_t>(out)) % 64 / sizeof(T);
    for (; done < head; done += kLanes<T>) {
      const int count = static_cast<int>(smaller<int64_t>(kLanes<T>, head - done));
      write_bytes(out + done, bits(done, count), count, sizeof(T));
    }
    const int64_t end = head + (length - head) / kLine * kLine;
    for (done = head; done < end; done += kLanes<T>)
      write_nontemporal(out + done, bits(done, Whole{}));
  }
  for_each_vector<T>(length - done, [&](int64_t at, auto lanes) {
    write_bytes(out + done + at, bits(done + at, lanes), lanes, sizeof(T));
  });
}

// The same for value(offset, count), which it rounds to T.
template <class T, class Value>
ADAMIX_SHARED void write_values(T* out, int64_t length, bool nontemporal, Value value) {
  int64_t done = 0;
#if defined(__AVX2__) && !defined(__AVX512F__)
  if constexpr (std::is_same_v<T, uint8_t>) {
    for (; done + kVectorBytes <= length; done += kVectorBytes) {
      Vec<T> values[4];
      ADAMIX_UNROLL
      for (int i = 0; i < 4; ++i) values[i] = value(done + i * kLanes<T>, Whole{});
      store_levels(out + done, values);
    }
  }
#endif
  write_vectors(out + done, length - done, nontemporal,
                [=](int64_t at, auto lanes) { return encode<T>(value(done + at, lanes)); });
}

}  // namespace adamix
