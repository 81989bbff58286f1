// Wide loads and stores.
#pragma once

#include "cuda/launch.cuh"

namespace adamix {

constexpr int kPackBytes = 16;

template <class T>
constexpr int kPackWidth = kPackBytes / sizeof(T);

// Width values that move in one instruction.
template <class T, int Width>
struct alignas(Width * sizeof(T) < kPackBytes ? Width * sizeof(T) : kPackBytes) Pack {
  T values[Width];

  static __device__ __forceinline__ Pack load(const T* from) {
    return *reinterpret_cast<const Pack*>(from);
  }
  __device__ __forceinline__ void store(T* to) const { *reinterpret_cast<Pack*>(to) = *this; }

  // For any address and the first `count` values: one by one where a whole pack won't do.
  static __device__ __forceinline__ Pack load_any(const T* from, int count) {
    if (fits(from, count)) return load(from);
    Pack pack{};
    ADAMIX_UNROLL
    for (int i = 0; i < Width; ++i) {
      if (i < count) pack.values[i] = from[i];
    }
    return pack;
  }
  __device__ __forceinline__ void store_any(T* to, int count) const {
    if (fits(to, count)) return store(to);
    ADAMIX_UNROLL
    for (int i = 0; i < Width; ++i) {
      if (i < count) to[i] = values[i];
    }
  }
  static __device__ __forceinline__ bool fits(const T* address, int count) {
    return count == Width && reinterpret_cast<uintptr_t>(address) % alignof(Pack) == 0;
  }

  __device__ __forceinline__ Acc<T> operator[](int i) const {
    return static_cast<Acc<T>>(values[i]);
  }

  static __device__ __forceinline__ Pack round(const Acc<T> (&exact)[Width]) {
    Pack pack;
    ADAMIX_UNROLL
    for (int i = 0; i < Width; ++i) pack.values[i] = round_to<T>(exact[i]);
    return pack;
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

// A thread's part of its group's strip: Count packs, interleaved with the other lanes' so that
// every access coalesces. Rows that aren't aligned use more packs, of one value each.
template <int PackWidth, int Count>
struct Share {
  static constexpr int kWidth = PackWidth, kCount = Count;
  int64_t first;

  __device__ __forceinline__ Share()
      : first((group_strip() * Count * blockDim.x + threadIdx.x) * PackWidth) {}
  __device__ __forceinline__ int64_t at(int pack) const {
    return first + pack * static_cast<int>(blockDim.x) * PackWidth;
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

// The values of a Share, as they lie in memory. Past the row's end they are zero.
template <class T, class S>
struct Packs {
  Pack<T, S::kWidth> packs[S::kCount];

  __device__ __forceinline__ void load(const T* row, S share, int64_t length) {
    ADAMIX_UNROLL
    for (int p = 0; p < S::kCount; ++p) {
      packs[p] = {};
      if (share.at(p) < length) packs[p] = Pack<T, S::kWidth>::load(row + share.at(p));
    }
  }
  __device__ __forceinline__ void store(T* row, S share, int64_t length) const {
    ADAMIX_UNROLL
    for (int p = 0; p < S::kCount; ++p) {
      if (share.at(p) < length) packs[p].store(row + share.at(p));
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

// A running weighted sum of Packs.
template <class T, class S>
struct Sums {
  Acc<T> values[S::kCount][S::kWidth] = {};

  __device__ __forceinline__ void add(Acc<T> weight, const Packs<T, S>& term) {
    ADAMIX_UNROLL
    for (int p = 0; p < S::kCount; ++p) {
      ADAMIX_UNROLL
      for (int i = 0; i < S::kWidth; ++i) values[p][i] += weight * term.packs[p][i];
    }
  }
  __device__ __forceinline__ Packs<T, S> round() const {
    Packs<T, S> result;
    ADAMIX_UNROLL
    for (int p = 0; p < S::kCount; ++p) result.packs[p] = Pack<T, S::kWidth>::round(values[p]);
    return result;
  }
};

// Shares a whole row among a group's lanes, whatever its alignment: visit(offset, Width) gets packs
// from the first boundary of `row` on, and single values before and after them.
template <class T, class Visit>
__device__ __forceinline__ void for_each_pack(const T* row, int64_t length, Visit visit) {
  constexpr int kWidth = kPackWidth<T>;
  const auto to_boundary = (0 - reinterpret_cast<uintptr_t>(row)) % kPackBytes / sizeof(T);
  const int64_t head = smaller<int64_t>(to_boundary, length);
  const int64_t tail = head + (length - head) / kWidth * kWidth;
  for (int64_t at = head + threadIdx.x * kWidth; at < tail; at += blockDim.x * kWidth) {
    visit(at, std::integral_constant<int, kWidth>{});
  }
  for (int64_t i = threadIdx.x; i < head + length - tail; i += blockDim.x) {
    visit(i < head ? i : tail + (i - head), std::integral_constant<int, 1>{});
  }
}

// A group for each row, with about four packs a lane.
template <class T>
Shape whole_rows(int64_t rows, int64_t length) {
  return {rows, power_of_two(ceil_div(length, 4 * kPackWidth<T>), kBlock)};
}

}  // namespace adamix
