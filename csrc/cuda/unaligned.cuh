// Consecutive values at any address, read as whole words and shifted into place.
#pragma once

#include "cuda/pack.cuh"

namespace adamix {

template <class T, int Count>
class Unaligned {
 public:
  // Whether all the words around the values lie in [begin, end).
  static __device__ __forceinline__ bool fits(const T* from, const T* begin, const T* end) {
    const uintptr_t first = address(from) & ~uintptr_t{3},
                    last = (address(from + Count) + 3) & ~uintptr_t{3};
    return first >= address(begin) && last <= address(end);
  }

  __device__ __forceinline__ explicit Unaligned(const T* from) {
    if constexpr (kBytes % kPackBytes == 0) {
      if (address(from) % kPackBytes == 0) {
        pack_ = Wide::load(from);
        return;
      }
    }
    const unsigned skipped = sizeof(T) == 4 ? 0 : address(from) % 4;
    const auto* aligned =
        reinterpret_cast<const uint32_t*>(reinterpret_cast<const char*>(from) - skipped);
    uint32_t words[kWords + 1];
    ADAMIX_UNROLL
    for (int i = 0; i < kWords; ++i) words[i] = aligned[i];
    words[kWords] = skipped ? aligned[kWords] : 0;
    ADAMIX_UNROLL
    for (int i = 0; i < kWords; ++i) {
      const uint32_t word = sizeof(T) == 4
                                ? words[i]
                                : __byte_perm(words[i], words[i + 1], 0x3210 + 0x1111 * skipped);
      pack_.words[i] = same_bits<std::remove_reference_t<decltype(pack_.words[0])>>(word);
    }
  }

  __device__ __forceinline__ float operator[](int i) const { return pack_[i]; }

 private:
  static constexpr int kBytes = Count * sizeof(T), kWords = kBytes / 4;
  using Wide = Pack<T, ceil_div(kBytes, kPackBytes) * kPackWidth<T>>;

  static __device__ __forceinline__ uintptr_t address(const T* at) {
    return reinterpret_cast<uintptr_t>(at);
  }

  Wide pack_;
};

}  // namespace adamix
