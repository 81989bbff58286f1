// mix with weights at each position: a grid of equal cells, which is never expanded in memory.
#pragma once

#include "common/numbers.h"

namespace adamix {

// Divides numbers below 2^31 by a multiplication.
struct Divisor {
  uint32_t value = 1, magic = 1, shift = 0;

  Divisor() = default;
  explicit Divisor(int64_t divisor) : value(static_cast<uint32_t>(divisor)) {
    while ((int64_t{1} << shift) < divisor) ++shift;
    magic = static_cast<uint32_t>((((uint64_t{1} << shift) - value) << 32) / value + 1);
  }

  ADAMIX_SHARED uint32_t quotient(uint32_t n) const {
    return (static_cast<uint32_t>(uint64_t{n} * magic >> 32) + n) >> shift;
  }
  // Divides `n`, and returns the remainder.
  ADAMIX_SHARED uint32_t split(uint32_t& n) const {
    const uint32_t whole = n;
    n = quotient(n);
    return whole - n * value;
  }
};

// The axes of a row, innermost first. Neighbours are merged where they can be, so that the first,
// a *line*, is long.
struct Grid {
  static constexpr int kMostAxes = 5;
  struct Axis {
    Divisor size, cells, cell;  // size = cells * cell
  } axes[kMostAxes];
  int count = 0;
  uint32_t length = 1, cells = 1;  // of a row

  // Puts an axis around those that it has. Returns whether there was room.
  bool add(int64_t size, int64_t its_cells) {
    length *= size, cells *= its_cells;
    if (count > 0) {
      const Axis inner = axes[count - 1];
      if (inner.cells.value == 1 || its_cells == size) {
        --count, size *= inner.size.value, its_cells *= inner.cells.value;
      } else if (size == 1) {
        return true;
      }
    }
    if (count == kMostAxes) return false;
    axes[count++] = {Divisor(size), Divisor(its_cells), Divisor(size / its_cells)};
    return true;
  }

  ADAMIX_SHARED uint32_t first_cell_of(uint32_t line) const {
    uint32_t cell = 0, stride = axes[0].cells.value;
    ADAMIX_UNROLL
    for (int a = 1; a < kMostAxes; ++a) {
      if (a >= count) break;
      cell += axes[a].cell.quotient(axes[a].size.split(line)) * stride;
      stride *= axes[a].cells.value;
    }
    return cell;
  }

  // The place in the row of a cell's nth element.
  ADAMIX_SHARED uint32_t element_of(uint32_t cell, uint32_t n) const {
    uint32_t element = 0, stride = 1;
    ADAMIX_UNROLL
    for (int a = 0; a < kMostAxes; ++a) {
      if (a >= count) break;
      element += (axes[a].cells.split(cell) * axes[a].cell.value + axes[a].cell.split(n)) * stride;
      stride *= axes[a].size.value;
    }
    return element;
  }
};

struct Masks {
  Grid grid;
  const void* data;  // (rows, fold, grid.cells): booleans, or in the accumulation type
  bool boolean;
};

struct MaskMixArgs {
  DType dtype;
  Rows x;     // (plan.sources, length)
  Plan plan;  // with no weights
  Masks masks;
  void* out;  // (plan.rows, length)
};

struct MaskMixBackwardArgs {
  DType dtype;
  Rows grad;  // (plan.rows, length)
  Rows x;     // read for grad_masks alone
  Plan plan;
  Masks masks;
  void* grad_x;      // (plan.sources, length), or null
  void* grad_masks;  // as the masks, in the accumulation type; or null
};

}  // namespace adamix
