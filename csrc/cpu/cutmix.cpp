#include "cpu/mix.h"

namespace adamix::kernels {
namespace {

// Copies the row, then the part of each line that lies in both the box and the strip.
template <class T>
void paste(const CutMixArgs& args, int64_t row, Box box, Strip strip, T* out) {
  const T* partner = args.x.row<T>(args.plan.index[2 * row + 1]);
  std::memcpy(out, args.x.row<T>(args.plan.index[2 * row]) + strip.begin, strip.length * sizeof(T));
  const int64_t line_length = args.line_length(), end = strip.begin + strip.length;
  int64_t line = strip.begin / line_length;
  for (int64_t y = line % args.height; line * line_length < end; ++line) {
    const int64_t from = larger(line * line_length + box.left, strip.begin);
    const int64_t to = smaller(line * line_length + box.right, end);
    if (y >= box.top && y < box.bottom && from < to) {
      std::memcpy(out + (from - strip.begin), partner + from, (to - from) * sizeof(T));
    }
    if (++y == args.height) y = 0;
  }
}

}  // namespace

void cutmix(const CutMixArgs& args, Host& host) {
  dispatch_data(args.dtype, [&]<class T>(T) {
    write_rows<T>(args, host,
                  [](Blender<T>& blend, const CutMixArgs& local, int64_t row, Strip strip, T* out) {
                    const Box box = local.box(row);
                    if (box.empty()) return blend_row(blend, local, row, strip, out);
                    paste(local, row, box, strip, out);
                  });
  });
}

}  // namespace adamix::kernels
