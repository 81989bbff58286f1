// Rows of class scores, each cut into as many segments as keep a GPU busy.
#pragma once

#include "cuda/pack.cuh"

namespace adamix {

// Columns [begin, begin + length) of a row: the work of one group.
struct Segment {
  int64_t begin;
  int length;

  __device__ __forceinline__ bool holds(int64_t column) const {
    return column >= begin && column < begin + length;
  }
};

// The packs that a lane loads before it uses the first.
constexpr int kPacksInFlight = 2;

struct Segments {
  int64_t rows, row_length, width, count;
  int lanes;

  // For groups that read a row in packs, about four a lane.
  template <class T>
  static Segments of_packs(int64_t rows, int64_t length) {
    const int lanes = power_of_two(ceil_div(length, 4 * kPackWidth<T>), kBlock);
    return {rows, length, lanes, kBlock * kPacksInFlight * kPackWidth<T>};
  }
  // A thread adds up few enough values for their roundings not to matter.
  static Segments of_single_threads(int64_t rows, int64_t length) {
    return {rows, length, 1, 32, 8};
  }

  // A group takes `pass` columns at a time. A row stays whole where that soon comes to an end,
  // which saves a launch.
  Segments(int64_t rows, int64_t row_length, int lanes, int64_t pass,
           int64_t most_passes = INT32_MAX)
      : rows(rows), row_length(row_length), lanes(lanes) {
    const int64_t passes = larger<int64_t>(ceil_div(row_length, pass), 1);
    const int64_t wanted =
        passes <= 8 ? 1
                    : larger(ceil_div(kBusyThreads / lanes, rows), ceil_div(passes, most_passes));
    width = smaller<int64_t>(ceil_div(passes, smaller<int64_t>(wanted, 4096)) * pass, 1 << 30);
    count = ceil_div(passes * pass, width);
  }

  Shape shape() const { return {rows, lanes, count}; }
  __device__ __forceinline__ Segment own() const {
    const int64_t begin = group_strip() * width;
    return {begin, static_cast<int>(smaller(width, row_length - begin))};
  }
};

// Count packs, which lie a group's width apart from `first` on.
template <int Width, int Count>
struct Places {
  static constexpr int kWidth = Width, kCount = Count;
  int first;

  __device__ __forceinline__ int operator[](int pack) const {
    return first + pack * static_cast<int>(blockDim.x) * Width;
  }
};

// Shares `length` values among a group's lanes, whatever their alignment: visit(places) gets packs
// from the first boundary of `values` on, and single values before and after them.
template <class T, class Visit>
__device__ __forceinline__ void for_each_pack(const T* values, int length, Visit visit) {
  constexpr int kWidth = kPackWidth<T>;
  const int to_boundary = (0 - reinterpret_cast<uintptr_t>(values)) % kPackBytes / sizeof(T);
  const int head = smaller(to_boundary, length), tail = head + (length - head) / kWidth * kWidth;
  Places<kWidth, kPacksInFlight> places{head + static_cast<int>(threadIdx.x) * kWidth};
  ADAMIX_NO_UNROLL
  for (; places[kPacksInFlight - 1] < tail; places.first = places[kPacksInFlight]) visit(places);
  static_assert(kPacksInFlight == 2, "at most one pack is left");
  if (places.first < tail) visit(Places<kWidth, 1>{places.first});
  ADAMIX_NO_UNROLL
  for (int i = threadIdx.x; i < head + length - tail; i += blockDim.x) {
    visit(Places<1, 1>{i < head ? i : tail + (i - head)});
  }
}

// The values at some Places. `Fits` promises that they are aligned as the places are.
template <class T, class P>
struct Loaded {
  static constexpr int kCount = P::kCount * P::kWidth;
  Pack<T, P::kWidth> packs[P::kCount];

  template <bool Fits>
  static __device__ __forceinline__ Loaded from(const T* values, P places) {
    Loaded loaded;
    ADAMIX_UNROLL
    for (int p = 0; p < P::kCount; ++p) {
      loaded.packs[p] = Pack<T, P::kWidth>::template load_any<Fits>(values + places[p], P::kWidth);
    }
    return loaded;
  }
  __device__ __forceinline__ Acc<T> operator[](int i) const {
    return packs[i / P::kWidth][i % P::kWidth];
  }
};

}  // namespace adamix
