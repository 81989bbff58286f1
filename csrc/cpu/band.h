// Some lines of one term of load_batch: shifted, flipped, cut, and laid out as the output is. All
// of that happens in L1, and in the images' own dtype, which is mostly the narrower one.
#pragma once

#include <memory>

#include "common/load_batch.h"
#include "cpu/pixels.h"

namespace adamix {

// Planes that lie `stride` values apart. Interleaved channels are one plane.
template <class Word>
struct BandView {
  const Word* data;
  int64_t stride;
};

template <class Word>
class Band {
 public:
  Band(const LoadBatchArgs& args, int64_t most_lines)
      : args_(args),
        planes_(args.interleaved_in ? 1 : args.channels),
        pixel_(args.channels / planes_),
        capacity_(most_lines * args.width * args.channels),
        buffer_(std::make_unique_for_overwrite<Word[]>(2 * capacity_)) {}

  // Lines [top, bottom) of `source`, with `box` taken from `partner`. It lasts until the next call.
  BandView<Word> read(int32_t top, int32_t bottom, const Source& source, const Source& partner = {},
                      Rectangle box = {}) {
    const int64_t line = args_.width * pixel_, pixels = int64_t{bottom - top} * args_.width;
    box.top = larger(box.top, top), box.bottom = smaller(box.bottom, bottom);
    BandView<Word> view{image(source) + top * line, args_.height * line};
    if (source.is_moved() || !box.empty()) {
      view = {buffer_.get(), pixels * pixel_};
      copy(source, {top, 0, bottom, args_.width}, top, view.stride);
      if (!box.empty()) copy(partner, box, top, view.stride);
    }
    if (args_.interleaved_in == args_.interleaved_out) return view;
    Word* turned = buffer_.get() + capacity_;
    if (args_.interleaved_out) {
      interleave(turned, view.data, view.stride, pixels, args_.channels);
    } else {
      deinterleave(turned, view.data, pixels, args_.channels);
    }
    return {turned, pixels};
  }

 private:
  const Word* image(const Source& source) const {
    return static_cast<const Word*>(args_.images.data) + source.start;
  }

  // Writes `area` of the moved source into the buffer, which starts at line `first_line`.
  void copy(const Source source, Rectangle area, int32_t first_line, int64_t stride) {
    const int32_t height = args_.height, width = args_.width,
                  offset = source.flipped ? source.right : -source.right;
    const int64_t pixel = pixel_, line = width * pixel;
    const Rectangle shown{larger(area.top, -source.down), larger(area.left, offset),
                          smaller(area.bottom, height - source.down),
                          smaller(area.right, width + offset)};
    const bool shows_padding = std::memcmp(&shown, &area, sizeof(area)) != 0;
    const int64_t pixels = shown.right - shown.left;
    const int64_t first = (source.flipped ? width - shown.right : shown.left) + source.right;
    for (int64_t plane = 0; plane < planes_; ++plane) {
      const auto place = [&](Rectangle part) {
        return buffer_.get() + plane * stride + (part.top - first_line) * line + part.left * pixel;
      };
      if (shows_padding)
        blacken(place(area), area.bottom - area.top, (area.right - area.left) * pixel, line);
      if (shown.empty()) continue;
      const Word* from =
          image(source) + (plane * height + shown.top + source.down) * line + first * pixel;
      const auto each_line = [&](auto move) {
        Word* to = place(shown);
        for (int64_t at = 0, end = (shown.bottom - shown.top) * line; at < end; at += line)
          move(to + at, from + at);
      };
      if (!source.flipped && pixels == width) {
        std::memcpy(place(shown), from, (shown.bottom - shown.top) * line * sizeof(Word));
      } else if (!source.flipped) {
        each_line(
            [=](Word* to, const Word* in) { copy_bytes(to, in, pixels * pixel * sizeof(Word)); });
      } else if (pixel == 1) {
        each_line([=](Word* to, const Word* in) { mirror<1>(to, in, pixels, 1); });
      } else if (pixel == 3) {
        each_line([=](Word* to, const Word* in) { mirror<3>(to, in, pixels, 3); });
      } else {
        each_line([=](Word* to, const Word* in) { mirror<0>(to, in, pixels, pixel); });
      }
    }
  }

  static void blacken(Word* to, int64_t lines, int64_t count, int64_t line) {
    if (count == line) count *= lines, lines = 1;
    for (int64_t y = 0; y < lines; ++y) std::memset(to + y * line, 0, count * sizeof(Word));
  }

  const LoadBatchArgs& args_;
  const int64_t planes_, pixel_, capacity_;  // pixel_ is the values of a pixel in one plane
  std::unique_ptr<Word[]> buffer_;
};

}  // namespace adamix
