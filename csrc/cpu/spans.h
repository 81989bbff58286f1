#pragma once

#include "common/boxes.h"
#include "cpu/strips.h"

namespace adamix {

// Calls visit(offset in the strip, count) for each line's part in both the box and the strip.
template <class Visit>
ADAMIX_SHARED void for_each_span(const Boxes& boxes, Box box, Strip strip, Visit visit) {
  const int64_t length = boxes.line_length(), plane_length = length * boxes.height.size;
  const Voxel first = boxes.voxel(static_cast<uint32_t>(strip.begin));
  uint32_t plane = first.plane, skipped = first.line;
  for (int64_t start = -(first.line * length + first.element); start < strip.length;
       start += plane_length, skipped = 0, plane = plane + 1 == boxes.depth.size ? 0 : plane + 1) {
    if (!box.planes.holds(plane)) continue;
    for (int64_t y = larger(box.lines.begin, skipped); y < box.lines.end; ++y) {
      const int64_t line = start + y * length;
      if (line >= strip.length) return;
      const int64_t from = larger<int64_t>(line + box.elements.begin, 0),
                    to = smaller(line + box.elements.end, strip.length);
      if (from < to) visit(from, to - from);
    }
  }
}

}  // namespace adamix
