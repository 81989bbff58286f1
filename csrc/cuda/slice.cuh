// What one thread holds of a row, in kernels that treat every column alike.
#pragma once

#include "cuda/pack.cuh"

namespace adamix {

// A thread's part of its group's strip: Count packs, interleaved with the other lanes' so that
// every access coalesces. Rows that aren't aligned use more packs, of one value each.
template <int PackWidth, int Count>
struct Slice {
  static constexpr int kWidth = PackWidth, kCount = Count;
  int64_t first;
  int left;  // the row's values from `first` on, as far as an int holds them

  __device__ __forceinline__ explicit Slice(int64_t length)
      : first((group_strip() * Count * blockDim.x + threadIdx.x) * PackWidth),
        left(static_cast<int>(smaller<int64_t>(length - first, INT32_MAX))) {}

  __device__ __forceinline__ int offset(int pack) const { return pack * blockDim.x * PackWidth; }
  __device__ __forceinline__ bool has(int pack) const { return offset(pack) < left; }

  // In bytes, which lets nvcc add the offset to one address for the whole slice.
  template <class T>
  __device__ __forceinline__ T* at(T* row, int pack) const {
    using Byte = std::conditional_t<std::is_const_v<T>, const char, char>;
    return reinterpret_cast<T*>(reinterpret_cast<Byte*>(row + first) +
                                static_cast<uint32_t>(offset(pack) * sizeof(T)));
  }

  static int lanes(int64_t length, int most) {
    return power_of_two(ceil_div(length, PackWidth * Count), most);
  }
  static int64_t strips(int64_t length, int lanes) {
    return ceil_div(length, int64_t{lanes} * PackWidth * Count);
  }
  static Shape shape(int64_t rows, int64_t length) {
    return {rows, lanes(length, kBlock), strips(length, lanes(length, kBlock))};
  }
};

// The values of a Slice, as they lie in memory. Those that aren't loaded are zero.
template <class T, class S>
struct alignas(kPackBytes) Packs {
  Pack<T, S::kWidth> packs[S::kCount];

  __device__ __forceinline__ void load(const T* row, S slice, bool wanted = true) {
    ADAMIX_UNROLL
    for (int p = 0; p < S::kCount; ++p) {
      packs[p] = {};
      if (wanted && slice.has(p)) packs[p] = Pack<T, S::kWidth>::load(slice.at(row, p));
    }
  }
  __device__ __forceinline__ void store(T* row, S slice) const {
    ADAMIX_UNROLL
    for (int p = 0; p < S::kCount; ++p) {
      if (slice.has(p)) packs[p].store(slice.at(row, p));
    }
  }
  // Called in a loop, this keeps nvcc from unpacking the values once, into twice the registers.
  __device__ __forceinline__ void stay_packed() {
    if constexpr (Pack<T, S::kWidth>::kPerWord > 1) {
      ADAMIX_UNROLL
      for (auto& pack : packs) {
        ADAMIX_UNROLL
        for (uint32_t& word : pack.words) asm volatile("" : "+r"(word));
      }
    }
  }
  __device__ __forceinline__ Acc<T> dot(const Packs& other) const {
    Acc<T> sum = 0;
    ADAMIX_UNROLL
    for (int p = 0; p < S::kCount; ++p) {
      ADAMIX_UNROLL
      for (int i = 0; i < S::kWidth; ++i) sum += packs[p][i] * other.packs[p][i];
    }
    return sum;
  }
};

// A running weighted sum of Packs, which hold T or its accumulation type.
template <class T, class S>
struct Sums {
  Acc<T> values[S::kCount][S::kWidth] = {};

  template <class From>
  __device__ __forceinline__ void add(Acc<T> weight, const Packs<From, S>& term) {
    ADAMIX_UNROLL
    for (int p = 0; p < S::kCount; ++p) {
      ADAMIX_UNROLL
      for (int i = 0; i < S::kWidth; ++i) values[p][i] += weight * term.packs[p][i];
    }
  }
  template <class To = T>
  __device__ __forceinline__ Packs<To, S> round() const {
    Packs<To, S> result;
    ADAMIX_UNROLL
    for (int p = 0; p < S::kCount; ++p) result.packs[p] = Pack<To, S::kWidth>::round(values[p]);
    return result;
  }
};

}  // namespace adamix
