// What mix and cutmix share: the weighted sum, and the kernels that write rows.
#pragma once

#include "cuda/slice.cuh"

namespace adamix {

// The source rows of `count` entries from `entry` on, then row 0. All are loaded before any check.
template <int Count>
struct Sources {
  int64_t at[Count];

  __device__ __forceinline__ Sources(const Plan& plan, int64_t entry, int count) {
    ADAMIX_UNROLL
    for (int j = 0; j < Count; ++j) at[j] = 0;
    const auto read = [&](const auto* index) {
      ADAMIX_UNROLL
      for (int j = 0; j < Count; ++j) {
        if (j < count) at[j] = index[entry + j];
      }
    };
    plan.index.wide ? read(static_cast<const int64_t*>(plan.index.data))
                    : read(static_cast<const int32_t*>(plan.index.data));
    ADAMIX_UNROLL
    for (int j = 0; j < Count; ++j) bounded(Bounded::Index, at[j], plan.sources);
  }
};

// A weighted sum of `Terms` sources at a time, whose loads are all issued before the first is used.
// A term of weight 0 is not read.
template <int Terms>
struct Blend {
  // Either way, a thread has four loads in flight.
  static constexpr int kPacks = 4 / Terms;

  template <class T, class S>
  static __device__ __forceinline__ Packs<T, S> of(const MixArgs& args, int64_t row, S slice) {
    const Plan& plan = args.plan;
    Sums<T, S> sums;
    int64_t entry = row * plan.fold;
    int left = static_cast<int>(plan.fold);
    ADAMIX_NO_UNROLL
    do {
      Acc<T> weights[Terms];
      ADAMIX_UNROLL
      for (int j = 0; j < Terms; ++j) weights[j] = j < left ? plan.weight<Acc<T>>(entry + j) : 0;
      const Sources<Terms> sources(plan, entry, left);
      Packs<T, S> terms[Terms];
      ADAMIX_UNROLL
      for (int j = 0; j < Terms; ++j) {
        terms[j].load(args.x.row<T>(sources.at[j]), slice, weights[j] != 0);
      }
      ADAMIX_UNROLL
      for (int j = 0; j < Terms; ++j) sums.add(weights[j], terms[j]);
      entry += Terms, left -= Terms;
    } while (Terms > 2 && left > 0);  // Blend<2> serves folds up to 2 alone
    return sums.round();
  }
};

template <class T, class S, class Rule, class Args>
__global__ void __launch_bounds__(kBlock, kResidentBlocks) write_rows_kernel(const Args args) {
  const int64_t row = group_row();
  const S slice(args.length);
  if (row >= args.plan.rows || !slice.has(0)) return;
  Rule::template of<T>(args, row, slice)
      .store(static_cast<T*>(args.out) + row * args.length, slice);
}

constexpr int kStagedPacks = 2048;  // 32 KB

// In place, a block owns a strip of all rows, and stages the results until it has read them all.
template <class T, class Rule, class Args>
__global__ void __launch_bounds__(kBlock, kResidentBlocks) overwrite_rows_kernel(const Args args) {
  using S = Slice<kPackWidth<T>, 1>;
  __shared__ Packs<T, S> staged[kStagedPacks];
  const S slice(args.length);
  const int rows = slice.has(0) ? static_cast<int>(args.plan.rows) : 0;
  ADAMIX_NO_UNROLL
  for (int row = threadIdx.y; row < rows; row += blockDim.y) {
    staged[row * blockDim.x + threadIdx.x] = Rule::template of<T>(args, row, slice);
  }
  __syncthreads();
  for (int row = threadIdx.y; row < rows; row += blockDim.y) {
    staged[row * blockDim.x + threadIdx.x].store(static_cast<T*>(args.out) + row * args.length,
                                                 slice);
  }
}

template <class T, class S, class Rule, class Args>
void launch_write_rows(const Args& args, const Context& context) {
  launch(write_rows_kernel<T, S, Rule, Args>, S::shape(args.plan.rows, args.length), context, args);
}

// Writes Rule::of<T>(args, row, slice) for all of the output.
template <class T, class Rule, class Args>
void write_rows(Args args, Context& context) {
  using Wide = Slice<kPackWidth<T>, 1>;
  const int64_t rows = args.plan.rows;
  const bool packed = aligned<T>(args.x, args.length) && aligned(args.out);
  if (args.in_place()) {
    // A strip of fewer than two packs would waste half of each 32-byte sector.
    if (packed && 2 * rows <= kStagedPacks) {
      const int lanes =
          Wide::lanes(args.length, smaller(kStagedPacks / power_of_two(rows, kStagedPacks), kWarp));
      const Shape shape(Shape(1, lanes, Wide::strips(args.length, lanes)).grid,
                        dim3(lanes, kBlock / lanes));
      return launch(overwrite_rows_kernel<T, Rule, Args>, shape, context, args);
    }
    T* copy = context.scratch<T>(rows * args.length);
    check_cuda(cudaMemcpyAsync(copy, args.x.data, rows * args.length * sizeof(T),
                               cudaMemcpyDeviceToDevice, current_stream(context)));
    args.x.data = copy;
  }
  if (packed) {
    // A pack of uint8 alone fills 16 registers with sums.
    constexpr int kPacks = sizeof(T) == 1 ? 1 : Rule::kPacks;
    return launch_write_rows<T, Slice<kPackWidth<T>, kPacks>, Rule>(args, context);
  }
  launch_write_rows<T, Slice<1, 4>, Rule>(args, context);
}

}  // namespace adamix
