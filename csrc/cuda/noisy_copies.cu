#include "cuda/pack.cuh"
#include "cuda/reduce.cuh"

namespace adamix::kernels {
namespace {

// A thread owns consecutive elements of a row: whole quads, and at least one pack.
template <class T>
constexpr int kSpan = kPackWidth<T> < kQuad ? kQuad : kPackWidth<T>;

template <class T>
using Span = Share<kSpan<T>, 1>;

template <int Count>
__device__ __forceinline__ void draw_normals(const Noise& noise, uint64_t key, int64_t id,
                                             int64_t at, int64_t copy, float (&normals)[Count]) {
  ADAMIX_UNROLL
  for (int q = 0; q < Count / kQuad; ++q) {
    quad_normals(
        noise.words<ScalarMath>(key, static_cast<uint32_t>(at / kQuad + q),
                                static_cast<uint32_t>(id), stream_word(Stream::Noise, id), copy),
        normals + q * kQuad);
  }
}

// x is read once, whatever the number of copies.
template <class T>
__global__ void __launch_bounds__(kBlock) forward_kernel(const NoisyCopiesArgs args) {
  using A = Acc<T>;
  using P = Pack<T, kSpan<T>>;
  const Noise& noise = args.noise;
  const int64_t row = group_row(), at = Span<T>().first;
  if (row >= noise.rows || at >= noise.length) return;
  const int count = static_cast<int>(smaller<int64_t>(kSpan<T>, noise.length - at));
  const P x = P::load_any(args.x.row<T>(row) + at, count);
  const uint64_t key = *noise.key;
  const int64_t id = noise.row_id(row);
  const auto perturb = Perturbation<A>::template of<A>(args);
  A std[kSpan<T>];
  ADAMIX_UNROLL
  for (int i = 0; i < kSpan<T>; ++i) {
    std[i] = args.std_row && i < count ? static_cast<const A*>(args.std_row)[at + i]
                                       : static_cast<A>(args.std);
  }
  T* out = static_cast<T*>(args.out) + at;
  if (noise.original) x.store_any(out + row * noise.length, count);
  for (int64_t copy = 0; copy < noise.copies; ++copy) {
    float normals[kSpan<T>];
    draw_normals(noise, key, id, at, copy, normals);
    A values[kSpan<T>];
    ADAMIX_UNROLL
    for (int i = 0; i < kSpan<T>; ++i) values[i] = perturb(x[i], std[i], normals[i]);
    P::round(values).store_any(out + noise.output_row(copy, row) * noise.length, count);
  }
}

// Part p takes rows p, p + parts, ...; `partials` is (parts, length), or null.
template <class T>
__global__ void __launch_bounds__(kBlock)
    backward_kernel(const NoisyCopiesBackwardArgs args, int64_t parts, Acc<T>* partials) {
  using A = Acc<T>;
  using P = Pack<T, kSpan<T>>;
  const Noise& noise = args.noise;
  const int64_t part = group_row(), at = Span<T>().first;
  if (part >= parts || at >= noise.length) return;
  const int count = static_cast<int>(smaller<int64_t>(kSpan<T>, noise.length - at));
  const uint64_t key = *noise.key;
  A to_std[kSpan<T>] = {};
  for (int64_t row = part; row < noise.rows; row += parts) {
    const int64_t id = noise.row_id(row);
    A to_x[kSpan<T>] = {};
    for (int64_t copy = noise.original ? -1 : 0; copy < noise.copies; ++copy) {
      const P grad = P::load_any(args.grad.row<T>(noise.output_row(copy, row)) + at, count);
      if (partials && copy >= 0) {
        float normals[kSpan<T>];
        draw_normals(noise, key, id, at, copy, normals);
        ADAMIX_UNROLL
        for (int i = 0; i < kSpan<T>; ++i) to_std[i] += grad[i] * normals[i];
      }
      ADAMIX_UNROLL
      for (int i = 0; i < kSpan<T>; ++i) to_x[i] += grad[i];
    }
    if (args.grad_x) {
      P::round(to_x).store_any(static_cast<T*>(args.grad_x) + row * noise.length + at, count);
    }
  }
  ADAMIX_UNROLL
  for (int i = 0; i < kSpan<T>; ++i) {
    if (partials && i < count) partials[part * noise.length + at + i] = to_std[i];
  }
}

}  // namespace

void noisy_copies(const NoisyCopiesArgs& args, Host& host) {
  dispatch_data(args.dtype, [&]<class T>(T) {
    launch(forward_kernel<T>, Span<T>::shape(args.noise.rows, args.noise.length), host, args);
  });
}

void noisy_copies_backward(const NoisyCopiesBackwardArgs& args, Host& host) {
  const int64_t rows = args.noise.rows, length = args.noise.length;
  // Enough partial sums to fill a GPU with threads, and few enough to stay in L2.
  const int64_t parts = args.grad_std ? smaller(rows, ceil_div(1 << 21, length)) : rows;
  dispatch_floating(args.dtype, [&]<class T>(T) {
    using A = Acc<T>;
    A* partials = args.grad_std ? host.scratch<A>(parts * length) : nullptr;
    launch(backward_kernel<T>, Span<T>::shape(parts, length), host, args, parts, partials);
    if (partials) sum_partials<A>(host, partials, parts, length, static_cast<A*>(args.grad_std));
  });
}

}  // namespace adamix::kernels
