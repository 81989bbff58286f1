#include "cuda/mix.cuh"
#include "cuda/uses.cuh"

namespace adamix::kernels {
namespace {

// A bit for each of `Width` elements from `at` on, set where it lies in the box.
template <int Width>
__device__ __forceinline__ unsigned inside(const Boxes& boxes, Box box, int64_t at) {
  const uint32_t line_length = boxes.line_length(), height = static_cast<uint32_t>(boxes.height);
  uint32_t x = static_cast<uint32_t>(at) % line_length,
           y = static_cast<uint32_t>(at) / line_length % height;
  unsigned bits = 0;
  ADAMIX_UNROLL
  for (int i = 0; i < Width; ++i) {
    bits |= unsigned{y >= box.top && y < box.bottom && x >= box.left && x < box.right} << i;
    if (++x == line_length) x = 0, y = y + 1 == height ? 0 : y + 1;
  }
  return bits;
}

struct Paste {
  template <class T, class S>
  static __device__ __forceinline__ Packs<T, S> of(const CutMixArgs& args, int64_t row, S share) {
    using P = Pack<T, S::kWidth>;
    const Box box = args.boxes[row];
    if (box.empty()) return Blend::of<T>(args, row, share);
    const T* own = args.x.row<T>(source_of(args.plan, 2 * row));
    const T* partner = args.x.row<T>(source_of(args.plan, 2 * row + 1));
    Packs<T, S> result{};
    ADAMIX_UNROLL
    for (int p = 0; p < S::kCount; ++p) {
      const int64_t at = share.at(p);
      if (at >= args.length) continue;
      // Only a pack on the box's edge reads both rows.
      const unsigned bits = inside<S::kWidth>(args.boxes, box, at);
      result.packs[p] = P::load((bits ? partner : own) + at);
      if (bits == 0 || bits == (1u << S::kWidth) - 1) continue;
      const P outside = P::load(own + at);
      ADAMIX_UNROLL
      for (int i = 0; i < S::kWidth; ++i) {
        if (!(bits >> i & 1)) result.packs[p].set(i, outside.get(i));
      }
    }
    return result;
  }
};

// A source gets the outside of each box that it lay around, and the inside of each that it filled.
template <class T, class S>
__global__ void __launch_bounds__(kBlock)
    backward_kernel(const CutMixBackwardArgs args, Uses uses) {
  const int64_t source = group_row();
  const S share;
  if (source >= args.plan.sources || share.first >= args.length) return;
  Sums<T, S> sums;
  for (int64_t use = uses.starts[source]; use < uses.starts[source + 1]; ++use) {
    const int64_t entry = uses.entries[use];
    const Box box = args.boxes[entry / 2];
    Packs<T, S> grad;
    grad.load(args.grad.row<T>(entry / 2), share, args.length);
    ADAMIX_UNROLL
    for (int p = 0; p < S::kCount; ++p) {
      const unsigned bits = box.empty() ? 0 : inside<S::kWidth>(args.boxes, box, share.at(p));
      const unsigned dropped = entry % 2 && !box.empty() ? ~bits : bits;
      ADAMIX_UNROLL
      for (int i = 0; i < S::kWidth; ++i) {
        if (dropped >> i & 1) grad.packs[p].set(i, T{});
      }
    }
    sums.add(box.empty() ? args.plan.weight<Acc<T>>(entry) : 1, grad);
  }
  sums.round().store(static_cast<T*>(args.grad_x) + source * args.length, share, args.length);
}

}  // namespace

void cutmix_backward(const CutMixBackwardArgs& args, Host& host) {
  const Uses uses = group_uses(args.plan, host);
  dispatch_floating(args.dtype, [&]<class T>(T) {
    using Wide = Share<kPackWidth<T>, 1>;
    using Narrow = Share<1, 4>;
    if (aligned<T>(args.grad, args.length)) {
      launch(backward_kernel<T, Wide>, Wide::shape(args.plan.sources, args.length), host, args,
             uses);
    } else {
      launch(backward_kernel<T, Narrow>, Narrow::shape(args.plan.sources, args.length), host, args,
             uses);
    }
  });
}

void cutmix(const CutMixArgs& args, Host& host) {
  dispatch_data(args.dtype, [&]<class T>(T) { write_rows<T, Paste>(args, host); });
}

}  // namespace adamix::kernels
