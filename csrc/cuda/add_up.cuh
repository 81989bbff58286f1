// The second step of a split sum: adds up its parts, in an order that their number alone decides.
#pragma once

#include "cuda/reduce.cuh"

namespace adamix {

// Part p of sum i lies at values[i * sum_stride + p * part_stride].
template <class A>
struct Parts {
  using Value = A;
  const A* values;
  int64_t sum_stride, part_stride;

  __device__ __forceinline__ A operator()(int64_t sum, int64_t part) const {
    return values[sum * sum_stride + part * part_stride];
  }
};

// Writes sum i to out[i].
template <class T>
struct RoundInto {
  T* out;

  template <class A>
  __device__ __forceinline__ void operator()(int64_t sum, A value) const {
    out[sum] = static_cast<T>(value);
  }
};

// A group adds up `chunk` parts of one sum. Result (sum, chunk number) goes to finish, flattened.
template <class Read, class Finish>
__global__ void __launch_bounds__(kBlock) add_up_kernel(int64_t sums, int64_t parts, int64_t chunk,
                                                        const Read read, const Finish finish) {
  const int64_t sum = group_row(), begin = blockIdx.y * chunk, end = smaller(begin + chunk, parts);
  if (sum >= sums) return;
  typename Read::Value value{};
  for (int64_t part = begin + threadIdx.x; part < end; part += blockDim.x) {
    value = value + read(sum, part);
  }
  value = group_reduce(value, Plus{});
  if (threadIdx.x == 0) finish(sum * gridDim.y + blockIdx.y, value);
}

// Calls finish(i, the sum over p of read(i, p)) for each i below `sums`.
template <class Read, class Finish>
void add_up(Context& context, int64_t sums, int64_t parts, Read read, Finish finish) {
  using Value = typename Read::Value;
  constexpr int64_t kPartsPerLane = 8, kMostInOneBlock = 32 * kBlock;
  const auto shape = [&](int64_t chunk, int64_t chunks) {
    return Shape(sums, power_of_two(chunk / kPartsPerLane, kBlock), chunks);
  };
  if (parts <= kMostInOneBlock || sums * kBlock >= kBusyThreads) {
    return launch(add_up_kernel<Read, Finish>, shape(parts, 1), context, sums, parts, parts, read,
                  finish);
  }
  const int64_t chunk = larger(kPartsPerLane * kBlock, ceil_div(parts, kMostInOneBlock));
  const int64_t chunks = ceil_div(parts, chunk);
  Value* subtotals = context.scratch<Value>(sums * chunks);
  launch(add_up_kernel<Read, RoundInto<Value>>, shape(chunk, chunks), context, sums, parts, chunk,
         read, RoundInto<Value>{subtotals});
  add_up(context, sums, chunks, Parts<Value>{subtotals, chunks, 1}, finish);
}

}  // namespace adamix
