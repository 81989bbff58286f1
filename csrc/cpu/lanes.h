// Runs a kernel that treats rows alike and apart, with one row in each lane of a vector.
#pragma once

#include "cpu/parallel.h"
#include "cpu/vector_math.h"

namespace adamix {

// The vector form of OneRow.
template <class A, class Count>
struct RowLanes {
  using Math = VectorMath;
  using Value = Vec<A>;
  int64_t first;
  Count count;

  ADAMIX_SHARED WordVec ids() const {
    return lane_numbers<WordVec>() + static_cast<uint32_t>(first);
  }
  static ADAMIX_SHARED Value widen(Vec<float> value) {
    return load_floats<A>(std::bit_cast<std::array<float, kLanes<float>>>(value).data());
  }

  template <class T>
  ADAMIX_SHARED Value load(const T* column, int64_t stride) const {
    if (stride == 1) return adamix::load(column + first, count);
    Value value{};
    for (int lane = 0; lane < lanes_in<A>(count); ++lane)
      value[lane] = column[(first + lane) * stride];
    return value;
  }
  template <class T, class V>
  ADAMIX_SHARED void store(T* column, int64_t stride, V value) const {
    if constexpr (std::is_same_v<T, A>) {
      if (stride == 1) return adamix::store(column + first, value, count);
    }
    for (int lane = 0; lane < lanes_in<A>(count); ++lane) {
      column[(first + lane) * stride] = static_cast<T>(value[lane]);
    }
  }
  template <class T>
  ADAMIX_SHARED void scatter(T* column, int64_t stride, WordVec at, WordVec value) const {
    for (int lane = 0; lane < lanes_in<A>(count); ++lane) column[at[lane] * stride] = value[lane];
  }
};

// Calls args.run<T>(lanes) over args.rows rows, each of which costs about `cost` elements.
template <class T, class Args>
void run_rows(const Args& args, Context& context, int64_t cost) {
  constexpr int64_t kWidth = kLanes<T>;
  parallel(context, ceil_div(args.rows, kWidth), cost * kWidth, [&](int64_t begin, int64_t end) {
    const int64_t first = begin * kWidth;
    for_each_vector<T>(smaller(end * kWidth, args.rows) - first, [&](int64_t at, auto count) {
      args.template run<T>(RowLanes<Acc<T>, decltype(count)>{first + at, count});
    });
  });
}

}  // namespace adamix
