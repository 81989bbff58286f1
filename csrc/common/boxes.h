#pragma once

#include "common/numbers.h"

namespace adamix {

// Lines [top, bottom) and elements [left, right) of each line.
struct Box {
  uint32_t top, left, bottom, right;

  ADAMIX_SHARED bool empty() const { return top >= bottom || left >= right; }
};

// CutMix's boxes. A row is a stack of images of `height` lines, each of width * pixel elements.
struct Boxes {
  Ints corners;  // (rows, 4): top, left, bottom, right, in pixels
  int64_t height = 0;
  int64_t width = 0;
  int64_t pixel = 0;  // the channel count in channels-last order, else 1

  ADAMIX_SHARED uint32_t line_length() const { return static_cast<uint32_t>(width * pixel); }

  // Clipped to the image.
  ADAMIX_SHARED Box operator[](int64_t row) const {
    return {edge(4 * row, height, 1), edge(4 * row + 1, width, pixel), edge(4 * row + 2, height, 1),
            edge(4 * row + 3, width, pixel)};
  }

 private:
  ADAMIX_SHARED uint32_t edge(int64_t at, int64_t size, int64_t unit) const {
    return static_cast<uint32_t>(smaller(larger<int64_t>(corners[at], 0), size) * unit);
  }
};

}  // namespace adamix
