#include <algorithm>
#include <vector>

#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace adamix::kernels {
namespace {

// `Channels` is 0 where it is known only at run time.
template <int Channels>
void reverse_pixels(const uint8_t* from, uint8_t* to, int64_t pixels, int64_t channels) {
  if constexpr (Channels > 0) channels = Channels;
  for (int64_t x = 0; x < pixels; ++x) {
    std::memcpy(to + x * channels, from + (pixels - 1 - x) * channels, channels);
  }
}

// The shifted and flipped image, black where it shows the padding.
void crop_image(const LoadBatchArgs& args, Crop crop, uint8_t* out) {
  const int64_t channels = args.channels, line = args.width * channels;
  const int64_t pixels = args.width - std::abs(crop.right), skipped = larger(crop.right, 0);
  const int64_t margin = larger(crop.flipped ? crop.right : -crop.right, 0);
  const auto reverse = channels == 3   ? reverse_pixels<3>
                       : channels == 1 ? reverse_pixels<1>
                                       : reverse_pixels<0>;
  std::memset(out, 0, args.length());
  const int64_t last = smaller(args.height, args.height - crop.down);
  for (int64_t y = larger(-crop.down, 0); y < last && pixels > 0; ++y) {
    const uint8_t* from =
        args.images.row<uint8_t>(crop.image) + (y + crop.down) * line + skipped * channels;
    uint8_t* to = out + y * line + margin * channels;
    if (crop.flipped) {
      reverse(from, to, pixels, channels);
    } else {
      std::memcpy(to, from, pixels * channels);
    }
  }
}

template <class T>
void load_rows(const LoadBatchArgs& args, int64_t begin, int64_t end) {
  // The channels' statistics, repeated until they line up with whole vectors.
  const int64_t period = int64_t{args.channels} * kLanes<T>, length = args.length();
  std::vector<float> mean(period), scale(period);
  for (int64_t i = 0; i < period; ++i) {
    mean[i] = args.mean[i % args.channels];
    scale[i] = 1.0f / args.std[i % args.channels];
  }
  std::vector<uint8_t> cropped(args.key ? length : 0);
  for (int64_t row = begin; row < end; ++row) {
    const Crop crop = args.crop(row);
    if (args.key) crop_image(args, crop, cropped.data());
    const uint8_t* pixels = args.key ? cropped.data() : args.images.row<uint8_t>(crop.image);
    T* out = static_cast<T*>(args.out) + row * length;
    int64_t phase = 0;
    for_each_vector<T>(length, [&, mean = mean.data(), scale = scale.data()](int64_t at,
                                                                             auto lanes) {
      store(out + at, (load(pixels + at, lanes) - load(mean + phase)) * load(scale + phase), lanes);
      phase = phase + kLanes<T> == period ? 0 : phase + kLanes<T>;
    });
  }
}

}  // namespace

void load_batch(const LoadBatchArgs& args, Context& context) {
  dispatch_floating(args.dtype, [&]<class T>(T) {
    if constexpr (!std::is_same_v<T, double>) {
      parallel(context, args.batch, args.length(),
               [&](int64_t begin, int64_t end) { load_rows<T>(args, begin, end); });
    }
  });
}

}  // namespace adamix::kernels
