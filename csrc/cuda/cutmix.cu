#include "cuda/mix.cuh"

namespace adamix::kernels {
namespace {

struct Paste {
  // A bit for each of `Width` elements from `at` on, set where it lies in the box.
  template <int Width>
  static __device__ __forceinline__ unsigned inside(const CutMixArgs& args, Box box, uint32_t at) {
    const uint32_t line_length = args.line_length(), height = static_cast<uint32_t>(args.height);
    uint32_t x = at % line_length, y = at / line_length % height;
    unsigned bits = 0;
    ADAMIX_UNROLL
    for (int i = 0; i < Width; ++i) {
      bits |= unsigned{y >= box.top && y < box.bottom && x >= box.left && x < box.right} << i;
      if (++x == line_length) x = 0, y = y + 1 == height ? 0 : y + 1;
    }
    return bits;
  }

  template <class T, class S>
  static __device__ __forceinline__ Packs<T, S> of(const CutMixArgs& args, int64_t row, S share) {
    using P = Pack<T, S::kWidth>;
    const Box box = args.box(row);
    if (box.empty()) return Blend::of<T>(args, row, share);
    const T* own = args.x.row<T>(source_of(args.plan, 2 * row));
    const T* partner = args.x.row<T>(source_of(args.plan, 2 * row + 1));
    Packs<T, S> result{};
    ADAMIX_UNROLL
    for (int p = 0; p < S::kCount; ++p) {
      const int64_t at = share.at(p);
      if (at >= args.length) continue;
      // Only a pack on the box's edge reads both rows.
      const unsigned bits = inside<S::kWidth>(args, box, static_cast<uint32_t>(at));
      result.packs[p] = P::load((bits ? partner : own) + at);
      if (bits == 0 || bits == (1u << S::kWidth) - 1) continue;
      const P outside = P::load(own + at);
      ADAMIX_UNROLL
      for (int i = 0; i < S::kWidth; ++i) {
        if (!(bits >> i & 1)) result.packs[p].values[i] = outside.values[i];
      }
    }
    return result;
  }
};

}  // namespace

void cutmix(const CutMixArgs& args, Host& host) {
  dispatch_data(args.dtype, [&]<class T>(T) { write_rows<T, Paste>(args, host); });
}

}  // namespace adamix::kernels
