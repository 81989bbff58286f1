// A thread makes one pack of a line. As in mix, consecutive blocks walk down the rows.
#include "cuda/pack.cuh"
#include "cuda/reduce.cuh"
#include "cuda/uses.cuh"

namespace adamix::kernels {
namespace {

struct Term {
  int64_t entry, row;
};

struct SourcesOfRow {
  Plan plan;

  __device__ __forceinline__ int64_t begin(int64_t row) const { return row * plan.fold; }
  __device__ __forceinline__ Term operator[](int64_t i) const { return {i, source_of(plan, i)}; }
};

template <class A>
struct UsesOfSource {
  Uses<A> uses;

  __device__ __forceinline__ int64_t begin(int64_t source) const { return uses.starts[source]; }
  __device__ __forceinline__ Term operator[](int64_t i) const {
    return {uses.uses[i].entry, uses.uses[i].row};
  }
};

template <class T, int Width, class Terms>
__global__ void __launch_bounds__(kBlock, 2)
    mask_sums_kernel(const Masks masks, const Rows from, const Terms terms, int64_t rows, T* out) {
  using A = Acc<T>;
  const Grid& grid = masks.grid;
  const int64_t row = group_row(), element = (group_strip() * blockDim.x + threadIdx.x) * Width;
  if (row >= rows || element >= grid.length) return;
  auto line = static_cast<uint32_t>(element);
  const uint32_t column = grid.axes[0].size.split(line);
  const Divisor cell = grid.axes[0].cell;
  const uint32_t first_cell = grid.first_cell_of(line);
  const bool one_cell = cell.quotient(column) == cell.quotient(column + Width - 1);

  A sums[Width] = {};
  const auto add_terms = [&](const auto* all, auto has_one_cell) {
    constexpr int kCount = decltype(has_one_cell)::value ? 1 : Width;
    // Two terms at a time, so that both loads are in flight. An odd last one is paired with itself.
    ADAMIX_NO_UNROLL
    for (int64_t i = terms.begin(row), end = terms.begin(row + 1); i < end; i += 2) {
      const Term pair[2] = {terms[i], terms[smaller(i + 1, end - 1)]};
      const Pack<T, Width> values[2] = {Pack<T, Width>::load(from.row<T>(pair[0].row) + element),
                                        Pack<T, Width>::load(from.row<T>(pair[1].row) + element)};
      ADAMIX_UNROLL
      for (int j = 0; j < 2; ++j) {
        const auto* own = all + pair[j].entry * grid.cells + first_cell;
        A weights[kCount];
        ADAMIX_UNROLL
        for (int w = 0; w < kCount; ++w)
          weights[w] = i + j < end ? own[cell.quotient(column + w)] : 0;
        ADAMIX_UNROLL
        for (int w = 0; w < Width; ++w) {
          const A weight = weights[w % kCount];
          sums[w] += weight * (weight != 0 ? values[j][w] : 0);
        }
      }
    }
  };
  const auto add_by = [&](const auto* all) {
    one_cell ? add_terms(all, std::true_type{}) : add_terms(all, std::false_type{});
  };
  masks.boolean ? add_by(static_cast<const uint8_t*>(masks.data))
                : add_by(static_cast<const A*>(masks.data));
  Pack<T, Width>::round(sums).store(out + row * grid.length + element);
}

template <class T, class Terms>
void write_sums(Context& context, const Masks& masks, Rows from, Terms terms, int64_t rows,
                void* out) {
  const bool wide = aligned<T>(from, masks.grid.axes[0].size.value);
  const int64_t packs = masks.grid.length / (wide ? kPackWidth<T> : 1);
  const int lanes = power_of_two(packs, kBlock);
  launch(wide ? mask_sums_kernel<T, kPackWidth<T>, Terms> : mask_sums_kernel<T, 1, Terms>,
         Shape(rows, lanes, ceil_div(packs, lanes)), context, masks, from, terms, rows,
         static_cast<T*>(out));
}

// A group of lanes adds up grad * x over one cell of one entry.
template <class T>
__global__ void __launch_bounds__(kBlock)
    cell_sums_kernel(const MaskMixBackwardArgs args, uint32_t volume) {
  using A = Acc<T>;
  const Grid& grid = args.masks.grid;
  const int64_t cell = group_row(), entry = group_strip();
  if (cell >= grid.cells || entry >= args.plan.entries()) return;
  const T *grad = args.grad.row<T>(entry / args.plan.fold),
          *x = args.x.row<T>(source_of(args.plan, entry));
  A sum = 0;
  for (uint32_t n = threadIdx.x; n < volume; n += blockDim.x) {
    const uint32_t element = grid.element_of(static_cast<uint32_t>(cell), n);
    sum += static_cast<A>(grad[element]) * static_cast<A>(x[element]);
  }
  sum = group_reduce(sum, Plus{});
  if (threadIdx.x == 0) static_cast<A*>(args.grad_masks)[entry * grid.cells + cell] = sum;
}

}  // namespace

void mask_mix(const MaskMixArgs& args, Context& context) {
  dispatch_data(args.dtype, [&]<class T>(T) {
    write_sums<T>(context, args.masks, args.x, SourcesOfRow{args.plan}, args.plan.rows, args.out);
  });
}

void mask_mix_backward(const MaskMixBackwardArgs& args, Context& context) {
  const Grid& grid = args.masks.grid;
  dispatch_floating(args.dtype, [&]<class T>(T) {
    if (args.grad_x) {
      const UsesOfSource<Acc<T>> uses{group_uses<Acc<T>>(args.plan, context)};
      write_sums<T>(context, args.masks, args.grad, uses, args.plan.sources, args.grad_x);
    }
    if (!args.grad_masks) return;
    // Small cells have a lane each, so that neighbouring lanes read neighbouring memory.
    const uint32_t volume = grid.length / grid.cells;
    const int lanes = power_of_two(volume / 4, kBlock);
    launch(cell_sums_kernel<T>, Shape(grid.cells, lanes, args.plan.entries()), context, args,
           volume);
  });
}

}  // namespace adamix::kernels
