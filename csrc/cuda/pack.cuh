// Wide loads and stores.
#pragma once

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
  __device__ __forceinline__ Acc<T> operator[](int i) const { return static_cast<Acc<T>>(get(i)); }

  static __device__ __forceinline__ Pack round(const Acc<T> (&exact)[Width]) {
    Pack pack{};
    ADAMIX_UNROLL
    for (int i = 0; i < Width; ++i) pack.set(i, round_to<T>(exact[i]));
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

  // For any address and the first `count` values: one by one where a whole pack won't do.
  static __device__ __forceinline__ Pack load_any(const T* from, int count) {
    if (fits(from, count)) return load(from);
    Pack pack{};
    ADAMIX_UNROLL
    for (int i = 0; i < Width; ++i) {
      if (i < count) pack.set(i, from[i]);
    }
    return pack;
  }
  __device__ __forceinline__ void store_any(T* to, int count) const {
    if (fits(to, count)) return store(to);
    ADAMIX_UNROLL
    for (int i = 0; i < Width; ++i) {
      if (i < count) to[i] = get(i);
    }
  }

 private:
  struct Wide {
    uint4 parts[Width == 1 ? 1 : kBytes / kPackBytes];
  };

  template <class To, class From>
  static __device__ __forceinline__ To same_bits(const From& from) {
    To to;
    memcpy(static_cast<void*>(&to), &from, sizeof(To));
    return to;
  }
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
struct alignas(kPackBytes) Packs {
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
