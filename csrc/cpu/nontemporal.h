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

// Stores two vectors. `Plain` values are no NaN with a payload, which rounding could carry away.
template <bool Plain, bool Nontemporal, class T>
ADAMIX_SHARED void store_pair(T* to, Vec<float> first, Vec<float> second) {
  const auto write = [](T* place, auto bits) {
    Nontemporal ? write_nontemporal(place, bits) : write_bytes(place, bits, Whole{}, 0);
  };
#ifdef __AVX2__
  // Narrowing both at once takes half of the shuffles.
  if constexpr (Plain && std::is_same_v<T, BFloat16>) {
    const WordVec low = nearest_bfloat16(first), high = nearest_bfloat16(second);
#ifdef __AVX512F__
    const __m512i order = _mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7);
    return write(to,
                 _mm512_permutexvar_epi64(order, _mm512_packus_epi32((__m512i)low, (__m512i)high)));
#else
    return write(to,
                 _mm256_permute4x64_epi64(_mm256_packus_epi32((__m256i)low, (__m256i)high), 0xD8));
#endif
  }
#endif
  write(to, encode<T>(first));
  write(to + kLanes<float>, encode<T>(second));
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

}  // namespace adamix
