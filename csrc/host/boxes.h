// The checks of CutMix's boxes, for the ops that cut data and those that follow with labels.
#pragma once

#include <algorithm>
#include <array>

#include "host/call.h"

namespace adamix {

// `data` is what the boxes cut, and lies in memory in `order`.
inline Boxes make_boxes(Call& call, const Argument& boxes, const Argument& data, Order order,
                        const Plan& plan) {
  const int64_t corners = boxes.dim() == 2 ? boxes.sizes[1] : 0, dims = data.dim();
  ADAMIX_CHECK((corners == 2 || corners == 4 || corners == 6) && boxes.sizes[0] == plan.rows,
               "boxes must have shape (", plan.rows, ", 4), or 2 or 6 columns to cut one or three ",
               "axes, got ", describe(boxes.sizes));
  const int axes = static_cast<int>(corners / 2);
  constexpr const char* kAxes[] = {"T", "H, W", "D, H, W"};
  ADAMIX_CHECK(dims > axes, data.name, " must have shape (N, ..., ", kAxes[axes - 1], "), got ",
               describe(data.sizes));
  ADAMIX_CHECK(data.row_length() <= INT32_MAX, "a row of ", data.name,
               " must have under 2^31 elements, got ", data.row_length());
  ADAMIX_CHECK(plan.fold == 2, "index must have 2 columns for CutMix, got ", plan.fold);
  std::array<Boxes::Axis, 3> cut;
  for (int axis = 0; axis < axes; ++axis) {
    cut[3 - axes + axis] = {static_cast<uint32_t>(data.sizes[dims - axes + axis]), axis};
  }
  const bool channels_last = order == Order::ChannelsLast, cuts_channels = dims == axes + 1;
  if (channels_last && cuts_channels) std::rotate(cut.begin(), cut.begin() + 1, cut.end());
  const auto pixel = static_cast<uint32_t>(channels_last && !cuts_channels ? data.sizes[1] : 1);
  return {call.ints(boxes), axes, cut[0], cut[1], cut[2], pixel};
}

}  // namespace adamix
