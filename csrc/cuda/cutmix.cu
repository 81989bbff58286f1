#include "cuda/by_source.cuh"
#include "cuda/mix.cuh"

namespace adamix::kernels {
namespace {

// A bit for each of `Width` elements from `at` on, set where it lies in the box.
template <int Width>
__device__ __forceinline__ unsigned inside(const Boxes& boxes, Box box, int64_t at) {
  const uint32_t line_length = boxes.line_length();
  Voxel voxel = boxes.voxel(static_cast<uint32_t>(at));
  if (const uint32_t x = voxel.element; x + Width <= line_length) {
    const auto before = [=](uint32_t edge) {
      return (1u << smaller<uint32_t>(larger(edge, x) - x, Width)) - 1;
    };
    return voxel.in_a_line_of(box) ? before(box.elements.end) & ~before(box.elements.begin) : 0;
  }
  unsigned bits = 0;
  ADAMIX_NO_UNROLL
  for (int i = 0; i < Width; ++i) {
    bits |= unsigned{voxel.in(box)} << i;
    if (++voxel.element == line_length) voxel = boxes.voxel(static_cast<uint32_t>(at) + i + 1);
  }
  return bits;
}

struct Paste {
  static constexpr int kPacks = 2;

  template <class T, class S>
  static __device__ __forceinline__ Packs<T, S> of(const CutMixArgs& args, int64_t row, S slice) {
    using P = Pack<T, S::kWidth>;
    const Box box = args.boxes[row];
    if (box.empty()) return Blend<2>::of<T>(args, row, slice);
    const Sources<2> sources(args.plan, 2 * row, 2);
    const T *own = args.x.row<T>(sources.at[0]), *partner = args.x.row<T>(sources.at[1]);
    Packs<T, S> result{};
    unsigned bits[S::kCount];
    ADAMIX_UNROLL
    for (int p = 0; p < S::kCount; ++p) {
      const int64_t at = slice.first + slice.offset(p);
      bits[p] = slice.has(p) ? inside<S::kWidth>(args.boxes, box, at) : 0;
      if (slice.has(p)) result.packs[p] = P::load((bits[p] ? partner : own) + at);
    }
    ADAMIX_UNROLL
    for (int p = 0; p < S::kCount; ++p) {
      // Only a pack on the box's edge reads both rows.
      if (bits[p] == 0 || bits[p] == (1u << S::kWidth) - 1) continue;
      const P outside = P::load(own + slice.first + slice.offset(p));
      ADAMIX_UNROLL
      for (int i = 0; i < S::kWidth; ++i) {
        if (!(bits[p] >> i & 1)) result.packs[p].set(i, outside.get(i));
      }
    }
    return result;
  }
};

// A source gets the outside of each box that it lay around, and the inside of each that it filled.
template <class T, class S>
struct CutWalker {
  static constexpr int kBlocks = kResidentBlocks;

  __device__ __forceinline__ CutWalker(const CutMixBackwardArgs&, int64_t, S) {}

  __device__ __forceinline__ Sums<T, S> sum(const CutMixBackwardArgs& args, const Use<Acc<T>>* uses,
                                            int count, S slice) const {
    constexpr unsigned kAll = (1u << S::kWidth) - 1;
    Sums<T, S> sums;
    for (int j = 0; j < count; ++j) {
      const Use<Acc<T>> use = uses[j];
      const Box box = args.boxes[use.row];
      Packs<T, S> grad{};
      unsigned kept[S::kCount];
      ADAMIX_UNROLL
      for (int p = 0; p < S::kCount; ++p) {
        const int64_t at = slice.first + slice.offset(p);
        kept[p] = use.weight != 0 ? kAll : 0;
        if (!box.empty()) {
          kept[p] = inside<S::kWidth>(args.boxes, box, at) ^ (use.entry % 2 ? 0 : kAll);
        }
        if (slice.has(p) && kept[p]) {
          grad.packs[p] = Pack<T, S::kWidth>::load(args.grad.row<T>(use.row) + at);
        }
      }
      ADAMIX_UNROLL
      for (int p = 0; p < S::kCount; ++p) {
        if (kept[p] == 0 || kept[p] == kAll) continue;
        ADAMIX_UNROLL
        for (int i = 0; i < S::kWidth; ++i) {
          if (!(kept[p] >> i & 1)) grad.packs[p].set(i, T{});
        }
      }
      sums.add(box.empty() ? use.weight : 1, grad);
    }
    return sums;
  }
};

template <class T, class S>
void launch_backward(const CutMixBackwardArgs& args, Context& context) {
  walk_sources<T, S, CutWalker<T, S>>(args, context, S::lanes(args.length, kBlock));
}

}  // namespace

void cutmix_backward(const CutMixBackwardArgs& args, Context& context) {
  dispatch_floating(args.dtype, [&]<class T>(T) {
    if (aligned<T>(args.grad, args.length)) {
      return launch_backward<T, Slice<kPackWidth<T>, 2>>(args, context);
    }
    launch_backward<T, Slice<1, 4>>(args, context);
  });
}

void cutmix(const CutMixArgs& args, Context& context) {
  dispatch_data(args.dtype, [&]<class T>(T) { write_rows<T, Paste>(args, context); });
}

}  // namespace adamix::kernels
