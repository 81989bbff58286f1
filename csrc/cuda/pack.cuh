// Wide loads and stores.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "cuda/launch.cuh"

namespace adamix {

constexpr int kPackBytes = 16;

template <class T>
constexpr int kPackWidth = kPackBytes / sizeof(T);

// Width values that move in one instruction. Narrow values stay packed in 32-bit words until they
// are used, or each would hold a register.
template <class T, int Width>
struct Pack {
  static constexpr int kBytes = Width * sizeof(T);
  static constexpr int kPerWord = Width > 1 && sizeof(T) < 4 ? 4 / sizeof(T) : 1;
  static constexpr int kBits = 8 * sizeof(T);
  static_assert(Width == 1 || kBytes % kPackBytes == 0);
  using Bits = std::conditional_t<sizeof(T) == 1, uint8_t, uint16_t>;

  std::conditional_t<kPerWord == 1, T, uint32_t> words[Width / kPerWord];

  __device__ __forceinline__ T get(int i) const {
    if constexpr (kPerWord == 1) {
      return words[i];
    } else {
      return same_bits<T>(static_cast<Bits>(words[i / kPerWord] >> i % kPerWord * kBits));
    }
  }
  __device__ __forceinline__ void set(int i, T value) {
    if constexpr (kPerWord == 1) {
      words[i] = value;
    } else {
      const int shift = i % kPerWord * kBits;
      const uint32_t others = words[i / kPerWord] & ~(((1u << kBits) - 1) << shift);
      words[i / kPerWord] = others | uint32_t{same_bits<Bits>(value)} << shift;
    }
  }
  // Bit operations, where a conversion would queue for the multiprocessor's slowest unit.
  __device__ __forceinline__ Acc<T> operator[](int i) const {
    if constexpr (kPerWord > 1 && std::is_same_v<T, BFloat16>) {
      return same_bits<float>(i % 2 ? words[i / 2] & 0xFFFF0000u : words[i / 2] << 16);
    } else if constexpr (kPerWord > 1 && std::is_same_v<T, uint8_t>) {
      return same_bits<float>(__byte_perm(words[i / 4], 0x4B000000u, 0x7440 + i % 4)) - 0x1p23f;
    } else {
      return static_cast<Acc<T>>(get(i));
    }
  }

  static __device__ __forceinline__ Pack round(const Acc<T> (&exact)[Width]) {
    Pack pack{};
    ADAMIX_UNROLL
    for (int i = 0; i < Width; i += kPerWord == 2 ? 2 : 1) {
      if constexpr (kPerWord != 2) {
        pack.set(i, round_to<T>(exact[i]));
      } else if constexpr (std::is_same_v<T, Half>) {
        pack.words[i / 2] = same_bits<uint32_t>(__floats2half2_rn(exact[i], exact[i + 1]));
      } else {
        pack.words[i / 2] = same_bits<uint32_t>(__floats2bfloat162_rn(exact[i], exact[i + 1]));
      }
    }
    return pack;
  }

  static __device__ __forceinline__ Pack load(const T* from) {
    if constexpr (Width == 1) {
      return {{*from}};
    } else {
      Wide wide;
      ADAMIX_UNROLL
      for (int i = 0; i < kBytes / kPackBytes; ++i)
        wide.parts[i] = reinterpret_cast<const uint4*>(from)[i];
      return same_bits<Pack>(wide);
    }
  }
  __device__ __forceinline__ void store(T* to) const {
    if constexpr (Width == 1) {
      *to = words[0];
    } else {
      // The default cache policy, spelled out: nvcc splits a plain assignment into narrow stores.
      const auto wide = same_bits<Wide>(*this);
      ADAMIX_UNROLL
      for (int i = 0; i < kBytes / kPackBytes; ++i)
        __stwb(reinterpret_cast<uint4*>(to) + i, wide.parts[i]);
    }
  }

  // The first `count` values at any address: one by one where a whole pack won't do. `Fits` is the
  // caller's promise that it will.
  template <bool Fits = false>
  static __device__ __forceinline__ Pack load_any(const T* from, int count) {
    if (Fits || fits(from, count)) return load(from);
    Pack pack{};
    ADAMIX_UNROLL
    for (int i = 0; i < Width; ++i) {
      if (i < count) pack.set(i, from[i]);
    }
    return pack;
  }
  template <bool Fits = false>
  __device__ __forceinline__ void store_any(T* to, int count) const {
    if (Fits || fits(to, count)) {
      store(to);
    } else {
      ADAMIX_UNROLL
      for (int i = 0; i < Width; ++i) {
        if (i < count) to[i] = get(i);
      }
    }
  }

 private:
  struct Wide {
    uint4 parts[Width == 1 ? 1 : kBytes / kPackBytes];
  };

  static __device__ __forceinline__ bool fits(const T* address, int count) {
    return count == Width && (Width == 1 || reinterpret_cast<uintptr_t>(address) % kPackBytes == 0);
  }
};

inline bool aligned(const void* address) {
  return reinterpret_cast<uintptr_t>(address) % kPackBytes == 0;
}

// Whether every row starts and ends on a pack boundary.
template <class T>
bool aligned(Rows rows, int64_t length) {
  return aligned(rows.data) && rows.stride % kPackWidth<T> == 0 && length % kPackWidth<T> == 0;
}

}  // namespace adamix
