#include "cuda/slice.cuh"

namespace adamix::kernels {
namespace {

// A thread writes one pack. Its single-byte reads lie side by side, so L1 serves them.
template <class T>
__global__ void __launch_bounds__(kBlock) load_batch_kernel(const LoadBatchArgs args) {
  constexpr int kWidth = kPackWidth<T>;
  const int64_t row = group_row(), first = Slice<kWidth, 1>(args.length()).first;
  if (row >= args.batch || first >= args.length()) return;
  const int at = static_cast<int>(first), count = smaller(kWidth, args.length() - at);
  const Crop crop = args.crop(row);
  const uint8_t* image = args.images.row<uint8_t>(crop.image);
  int channel = at % args.channels, x = at / args.channels % args.width;
  int y = at / args.channels / args.width;
  float values[kWidth];
  ADAMIX_UNROLL
  for (int i = 0; i < kWidth; ++i) {
    const int from_y = y + crop.down, from_x = (crop.flipped ? args.width - 1 - x : x) + crop.right;
    const bool inside = from_y >= 0 && from_y < args.height && from_x >= 0 && from_x < args.width;
    const float level =
        inside ? image[(from_y * args.width + from_x) * args.channels + channel] : 0;
    values[i] = (level - args.mean[channel]) * (1.0f / args.std[channel]);
    if (++channel < args.channels) continue;
    channel = 0;
    if (++x == args.width) x = 0, ++y;
  }
  Pack<T, kWidth>::round(values).store_any(static_cast<T*>(args.out) + row * args.length() + at,
                                           count);
}

}  // namespace

void load_batch(const LoadBatchArgs& args, Context& context) {
  dispatch_floating(args.dtype, [&]<class T>(T) {
    if constexpr (!std::is_same_v<T, double>) {
      launch(load_batch_kernel<T>, Slice<kPackWidth<T>, 1>::shape(args.batch, args.length()),
             context, args);
    }
  });
}

}  // namespace adamix::kernels
