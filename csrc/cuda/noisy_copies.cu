#include "cuda/add_up.cuh"
#include "cuda/slice.cuh"

namespace adamix::kernels {
namespace {

// A thread owns consecutive elements of a row: whole quads, and at least one pack.
template <class T>
constexpr int kSpan = kPackWidth<T> < kQuad ? kQuad : kPackWidth<T>;

template <class T>
using OwnSlice = Slice<kSpan<T>, 1>;

template <class T>
bool whole_spans(Rows rows, int64_t length) {
  return aligned<T>(rows, length) && length % kSpan<T> == 0;
}

// Where a tensor is too small to fill a GPU, its copies are shared out too, in runs. A block has
// one run, so that the loop over its copies is the same in all lanes and can use uniform registers.
struct CopyRuns {
  int64_t length, count;
  Shape shape;
  uint32_t blocks_per_run;

  CopyRuns(int64_t copies, Shape of_one_run, int64_t shortest)
      : shape(of_one_run), blocks_per_run(shape.grid.x) {
    const int64_t wanted = ceil_div(kBusyThreads, shape.resident_threads());
    length = smaller<int64_t>(larger(ceil_div(copies, wanted), shortest), INT32_MAX);
    count = larger<int64_t>(ceil_div(copies, length), 1);
    shape.grid.x *= count;
  }
};

// A group's row, and its run of copies.
struct Task {
  int64_t row = group_row(), run = 0, first_copy;
  int copies;

  __device__ __forceinline__ Task(const CopyRuns& runs, int64_t all_copies) {
    if (runs.count > 1) {
      run = blockIdx.x / runs.blocks_per_run;
      row -= run * runs.blocks_per_run * blockDim.y;
    }
    first_copy = run * runs.length;
    copies = static_cast<int>(smaller(runs.length, all_copies - first_copy));
  }
};

// The normals of a thread's elements, copy after copy.
template <int Count>
struct Normals {
  const uint32_t quad, row_word, domain;
  float values[Count];

  __device__ __forceinline__ Normals(int64_t id, int64_t column)
      : quad(static_cast<uint32_t>(column / kQuad)),
        row_word(static_cast<uint32_t>(id)),
        domain(domain_word(Domain::Noise, id)) {}

  __device__ __forceinline__ void draw(const RoundKeys& keys, uint32_t copy_word) {
    ADAMIX_UNROLL
    for (int q = 0; q < Count / kQuad; ++q) {
      quad_normals(philox(noise_counter<ScalarMath>(quad + q, row_word, domain, copy_word), keys),
                   values + q * kQuad);
    }
  }
};

// x is read once for a whole run of copies. `Plain` rows are aligned, and aren't clipped.
// With any tighter launch bound, nvcc saves registers by expanding the key anew for each copy.
template <class T, bool Plain>
__global__ void __launch_bounds__(kBlock, 1)
    noise_kernel(const NoisyCopiesArgs args, const Perturbation<Acc<T>> perturb, CopyRuns runs) {
  using A = Acc<T>;
  using P = Pack<T, kSpan<T>>;
  const Noise& noise = args.noise;
  const Task task(runs, noise.copies);
  const RoundKeys keys(*noise.key);
  const OwnSlice<T> span(noise.length);
  if (task.row >= noise.rows || !span.has(0)) return;
  const int count = Plain ? kSpan<T> : smaller(kSpan<T>, span.left);
  const P x = P::template load_any<Plain>(args.x.row<T>(task.row) + span.first, count);
  Normals<kSpan<T>> normals(noise.row_id(task.row), span.first);
  A std[kSpan<T>];
  const A row_std = args.row_std<A>(task.row);
  ADAMIX_UNROLL
  for (int i = 0; i < kSpan<T>; ++i) std[i] = row_std;
  if (args.std_tensor.by_column) {
    ADAMIX_UNROLL
    for (int i = 0; i < kSpan<T>; ++i) {
      if (i < count) std[i] = args.std_tensor.row<A>(task.row)[span.first + i];
    }
  }
  T* out = static_cast<T*>(args.out) + task.row * noise.length + span.first;
  if (noise.original && task.run == 0) x.template store_any<Plain>(out, count);
  const int64_t block = noise.rows * noise.length;
  out += (task.first_copy + noise.original) * block;
  const uint32_t end = noise.copy_word(task.first_copy + task.copies);
  ADAMIX_NO_UNROLL
  for (uint32_t copy = noise.copy_word(task.first_copy); copy != end; ++copy, out += block) {
    normals.draw(keys, copy);
    A values[kSpan<T>];
    ADAMIX_UNROLL
    for (int i = 0; i < kSpan<T>; ++i) {
      values[i] = Plain ? perturb.unclipped(x[i], std[i], normals.values[i])
                        : perturb(x[i], std[i], normals.values[i]);
    }
    P::round(values).template store_any<Plain>(out, count);
  }
}

// The usual call: plain rows with one std, no mean and no row ids, and enough of them to fill a
// GPU.
template <class T>
struct SimpleNoise {
  const T* x;
  T* out;
  const int64_t* key;
  uint32_t rows, spans, first_copy, end_copy;
  int64_t block;  // the values of one copy
  Acc<T> std;
  bool original;
};

// Its indices have 32 bits. No thread leaves early, so that nvcc keeps the round keys and the loop
// in uniform registers.
template <class T>
__global__ void __launch_bounds__(kBlock) simple_noise_kernel(const SimpleNoise<T> args) {
  using A = Acc<T>;
  using P = Pack<T, kSpan<T>>;
  const uint32_t row = blockIdx.x * blockDim.y + threadIdx.y;
  const uint32_t span = blockIdx.y * blockDim.x + threadIdx.x;
  const bool active = row < args.rows && span < args.spans;
  const int64_t first = active ? int64_t{row * args.spans + span} * kSpan<T> : 0;
  const P x = P::load(args.x + first);
  const RoundKeys keys(*args.key);
  Normals<kSpan<T>> normals(row, int64_t{span} * kSpan<T>);
  T* out = args.out + first;
  if (args.original) {
    if (active) x.store(out);
    out += args.block;
  }
  ADAMIX_NO_UNROLL
  for (uint32_t copy = args.first_copy; copy != args.end_copy; ++copy, out += args.block) {
    normals.draw(keys, copy);
    A values[kSpan<T>];
    ADAMIX_UNROLL
    for (int i = 0; i < kSpan<T>; ++i) {
      values[i] = Perturbation<A>::centred(x[i], args.std, normals.values[i]);
    }
    const P rounded = P::round(values);
    if (active) rounded.store(out);
  }
}

// Where the backward pass leaves its sums, by run of copies.
template <class A>
struct Partials {
  CopyRuns runs;
  int64_t row_parts;  // part p takes rows p, p + row_parts, ...
  A* to_x;            // (runs, rows, length), or null where one run writes grad_x itself
  A* to_std;          // (runs, row_parts, length), or null
};

template <class A, int Count>
__device__ __forceinline__ void store_sums(const A (&sums)[Count], A* to, int count) {
  Pack<A, Count>::round(sums).store_any(to, count);
}

template <class T, bool Aligned, bool ToStd>
__global__ void __launch_bounds__(kBlock, ToStd ? 2 : kResidentBlocks)
    noise_backward_kernel(const NoisyCopiesBackwardArgs args, const Partials<Acc<T>> partials) {
  using A = Acc<T>;
  using P = Pack<T, kSpan<T>>;
  // Drawing the noise hides a load's latency; without it, only other loads do.
  constexpr int kInFlight = ToStd ? 1 : 4;
  const Noise& noise = args.noise;
  // The original counts as a copy, ahead of the others.
  const Task task(partials.runs, noise.copies + noise.original);
  const RoundKeys keys(*noise.key);
  const OwnSlice<T> span(noise.length);
  if (task.row >= partials.row_parts || !span.has(0)) return;
  const int count = Aligned ? kSpan<T> : smaller(kSpan<T>, span.left);
  const int64_t block = noise.rows * args.grad.stride;
  A to_std[kSpan<T>] = {};
  for (int64_t row = task.row; row < noise.rows; row += partials.row_parts) {
    Normals<kSpan<T>> normals(noise.row_id(row), span.first);
    A to_x[kSpan<T>] = {};
    const T* from = args.grad.row<T>(row) + task.first_copy * block + span.first;
    ADAMIX_NO_UNROLL
    for (int done = 0; done < task.copies; done += kInFlight) {
      P grad[kInFlight] = {};
      ADAMIX_UNROLL
      for (int j = 0; j < kInFlight; ++j, from += block) {
        if (done + j < task.copies) grad[j] = P::template load_any<Aligned>(from, count);
      }
      const int64_t copy = task.first_copy + done - noise.original;
      if (ToStd && copy >= 0) {
        normals.draw(keys, noise.copy_word(copy));
        ADAMIX_UNROLL
        for (int i = 0; i < kSpan<T>; ++i) to_std[i] += grad[0][i] * normals.values[i];
      }
      ADAMIX_UNROLL
      for (int j = 0; j < kInFlight; ++j) {
        ADAMIX_UNROLL
        for (int i = 0; i < kSpan<T>; ++i) to_x[i] += grad[j][i];
      }
    }
    const int64_t at = row * noise.length + span.first;
    if (partials.to_x) {
      store_sums(to_x, partials.to_x + task.run * noise.rows * noise.length + at, count);
    } else if (args.grad_x) {
      P::round(to_x).template store_any<Aligned>(static_cast<T*>(args.grad_x) + at, count);
    }
  }
  if constexpr (ToStd) {
    store_sums(
        to_std,
        partials.to_std + (task.run * partials.row_parts + task.row) * noise.length + span.first,
        count);
  }
}

template <class T>
void launch_backward(const NoisyCopiesBackwardArgs& args, Context& context) {
  using A = Acc<T>;
  const int64_t rows = args.noise.rows, length = args.noise.length;
  const int64_t spans = ceil_div(length, kSpan<T>), std_count = args.std_rows * length;
  const bool sums_rows = args.grad_std && args.std_rows < rows;
  const int64_t row_parts = sums_rows ? smaller(rows, ceil_div(2 * kBusyThreads, spans)) : rows;
  // A few copies aren't worth the launch that would add up their runs.
  const CopyRuns runs(args.noise.copies + args.noise.original,
                      OwnSlice<T>::shape(row_parts, length), 32);
  const int64_t std_parts = args.grad_std ? runs.count * row_parts / args.std_rows : 0;
  const Partials<A> partials{
      runs, row_parts,
      args.grad_x && runs.count > 1 ? context.scratch<A>(runs.count * rows * length) : nullptr,
      std_parts > 1 ? context.scratch<A>(std_parts * std_count) : static_cast<A*>(args.grad_std)};
  with_flag(whole_spans<T>(args.grad, length), [&](auto whole) {
    launch(args.grad_std ? noise_backward_kernel<T, whole, true>
                         : noise_backward_kernel<T, whole, false>,
           runs.shape, context, args, partials);
  });
  if (partials.to_x) {
    add_up(context, rows * length, runs.count, Parts<A>{partials.to_x, 1, rows * length},
           RoundInto<T>{static_cast<T*>(args.grad_x)});
  }
  if (std_parts > 1) {
    add_up(context, std_count, std_parts, Parts<A>{partials.to_std, 1, std_count},
           RoundInto<A>{static_cast<A*>(args.grad_std)});
  }
}

}  // namespace

void noisy_copies(const NoisyCopiesArgs& args, Context& context) {
  const int64_t rows = args.noise.rows, length = args.noise.length;
  dispatch_data(args.dtype, [&]<class T>(T) {
    using A = Acc<T>;
    const CopyRuns runs(args.noise.copies, OwnSlice<T>::shape(rows, length), 1);
    const bool plain =
        whole_spans<T>(args.x, length) && args.low == -INFINITY && args.high == INFINITY;
    const Noise& noise = args.noise;
    const bool one_scale = !args.std_tensor.data && args.mean == 0 && !noise.row_ids.data;
    const bool small_grid = runs.shape.grid.z == 1 && rows * length <= INT32_MAX;
    if (plain && one_scale && small_grid && args.x.stride == length && runs.count == 1) {
      const SimpleNoise<T> simple{args.x.row<T>(0),
                                  static_cast<T*>(args.out),
                                  noise.key,
                                  static_cast<uint32_t>(rows),
                                  static_cast<uint32_t>(length / kSpan<T>),
                                  noise.copy_word(0),
                                  noise.copy_word(noise.copies),
                                  rows * length,
                                  static_cast<A>(args.std),
                                  noise.original};
      return launch(simple_noise_kernel<T>, runs.shape, context, simple);
    }
    launch(plain ? noise_kernel<T, true> : noise_kernel<T, false>, runs.shape, context, args,
           Perturbation<A>::template of<A>(args), runs);
  });
}

void noisy_copies_backward(const NoisyCopiesBackwardArgs& args, Context& context) {
  dispatch_floating(args.dtype, [&]<class T>(T) { launch_backward<T>(args, context); });
}

}  // namespace adamix::kernels
