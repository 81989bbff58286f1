// What mix and cutmix share: the weighted sum, and the kernels that write rows.
#pragma once

#include "cuda/pack.cuh"

namespace adamix {

struct Blend {
  template <class T, class S>
  static __device__ __forceinline__ Packs<T, S> of(const MixArgs& args, int64_t row, S share) {
    constexpr int kInFlight = 2;
    const Plan& plan = args.plan;
    Sums<T, S> sums;
    const int64_t end = (row + 1) * plan.fold;
    ADAMIX_NO_UNROLL
    for (int64_t entry = row * plan.fold; entry < end; entry += kInFlight) {
      // Every load is issued before the first is used.
      Packs<T, S> terms[kInFlight];
      int64_t sources[kInFlight];
      ADAMIX_UNROLL
      for (int j = 0; j < kInFlight; ++j) sources[j] = entry + j < end ? plan.index[entry + j] : 0;
      ADAMIX_UNROLL
      for (int j = 0; j < kInFlight; ++j) bounded(Bounded::Index, sources[j], plan.sources);
      ADAMIX_UNROLL
      for (int j = 0; j < kInFlight; ++j) {
        if (entry + j < end) terms[j].load(args.x.row<T>(sources[j]), share, args.length);
      }
      ADAMIX_UNROLL
      for (int j = 0; j < kInFlight; ++j) {
        if (entry + j < end) sums.add(plan.weight<Acc<T>>(entry + j), terms[j]);
      }
    }
    return sums.round();
  }
};

template <class T, class S, class Rule, class Args>
__global__ void __launch_bounds__(kBlock) write_rows_kernel(const Args args) {
  const int64_t row = group_row();
  const S share;
  if (row >= args.plan.rows || share.first >= args.length) return;
  Rule::template of<T>(args, row, share)
      .store(static_cast<T*>(args.out) + row * args.length, share, args.length);
}

constexpr int kStagedPacks = 2048;  // 32 KB

// In place, a block owns a strip of all rows, and stages the results until it has read them all.
template <class T, class Rule, class Args>
__global__ void __launch_bounds__(kBlock) overwrite_rows_kernel(const Args args) {
  using S = Share<kPackWidth<T>, 1>;
  __shared__ Packs<T, S> staged[kStagedPacks];
  const S share;
  const int rows = share.first < args.length ? static_cast<int>(args.plan.rows) : 0;
  ADAMIX_NO_UNROLL
  for (int row = threadIdx.y; row < rows; row += blockDim.y) {
    staged[row * blockDim.x + threadIdx.x] = Rule::template of<T>(args, row, share);
  }
  __syncthreads();
  for (int row = threadIdx.y; row < rows; row += blockDim.y) {
    staged[row * blockDim.x + threadIdx.x].store(static_cast<T*>(args.out) + row * args.length,
                                                 share, args.length);
  }
}

template <class T, class S, class Rule, class Args>
void launch_write_rows(const Args& args, const Host& host) {
  launch(write_rows_kernel<T, S, Rule, Args>, S::shape(args.plan.rows, args.length), host, args);
}

// Writes Rule::of<T>(args, row, share) for all of the output.
template <class T, class Rule, class Args>
void write_rows(Args args, Host& host) {
  using Wide = Share<kPackWidth<T>, 1>;
  const int64_t rows = args.plan.rows;
  const bool packed = aligned<T>(args.x, args.length) && aligned(args.out);
  if (args.in_place()) {
    // A strip of fewer than two packs would waste half of each 32-byte sector.
    if (packed && 2 * rows <= kStagedPacks) {
      const int lanes =
          Wide::lanes(args.length, smaller(kStagedPacks / power_of_two(rows, kStagedPacks), kWarp));
      const Shape shape(Shape(1, lanes, Wide::strips(args.length, lanes)).grid,
                        dim3(lanes, kBlock / lanes));
      return launch(overwrite_rows_kernel<T, Rule, Args>, shape, host, args);
    }
    T* copy = host.scratch<T>(rows * args.length);
    check_cuda(cudaMemcpyAsync(copy, args.x.data, rows * args.length * sizeof(T),
                               cudaMemcpyDeviceToDevice, current_stream(host)));
    args.x.data = copy;
  }
  // The kernel needs over 32 registers, so not all threads of a multiprocessor are resident. With
  // two packs each, those that are keep as many bytes in flight.
  if (packed)
    return launch_write_rows<T, Share<kPackWidth<T>, sizeof(T) == 1 ? 1 : 2>, Rule>(args, host);
  launch_write_rows<T, Share<1, 4>, Rule>(args, host);
}

}  // namespace adamix
