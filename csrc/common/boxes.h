#pragma once

#include "common/numbers.h"

namespace adamix {

struct Span {
  uint32_t begin, end;

  ADAMIX_SHARED bool empty() const { return begin >= end; }
  ADAMIX_SHARED bool holds(uint32_t at) const { return at >= begin && at < end; }
};

// Some planes of a volume, some lines of each, and some elements of each of those.
struct Box {
  Span planes, lines, elements;

  ADAMIX_SHARED bool empty() const { return planes.empty() || lines.empty() || elements.empty(); }
};

// Where an element lies in its volume.
struct Voxel {
  uint32_t plane, line, element;

  ADAMIX_SHARED bool in_a_line_of(const Box& box) const {
    return box.planes.holds(plane) && box.lines.holds(line);
  }
  ADAMIX_SHARED bool in(const Box& box) const {
    return in_a_line_of(box) && box.elements.holds(element);
  }
};

// CutMix's boxes. In memory, a row is a stack of volumes, with three axes from the outermost in.
struct Boxes {
  struct Axis {
    uint32_t size = 1;
    int column = -1;  // of its start in `corners`; an axis that isn't cut has none
  };

  Ints corners;  // (rows, 2 * cut_axes): the starts, then the ends. Null where there are no boxes
  int cut_axes = 0;
  Axis depth, height, width;
  uint32_t pixel = 1;  // elements at each step along the width: the channels, if they come last

  ADAMIX_SHARED uint32_t line_length() const { return width.size * pixel; }

  // Clipped to the volume.
  ADAMIX_SHARED Box operator[](int64_t row) const {
    const Span along = span(row, width);
    return {span(row, depth), span(row, height), {along.begin * pixel, along.end * pixel}};
  }

  ADAMIX_SHARED Voxel voxel(uint32_t offset) const {
    const uint32_t line = offset / line_length();
    return {depth.size == 1 ? 0 : line / height.size % depth.size, line % height.size,
            offset % line_length()};
  }

 private:
  ADAMIX_SHARED Span span(int64_t row, Axis axis) const {
    if (axis.column < 0) return {0, 1};
    const int64_t start = 2 * cut_axes * row + axis.column;
    return {edge(start, axis.size), edge(start + cut_axes, axis.size)};
  }
  ADAMIX_SHARED uint32_t edge(int64_t at, int64_t size) const {
    return static_cast<uint32_t>(smaller(larger<int64_t>(corners[at], 0), size));
  }
};

}  // namespace adamix
