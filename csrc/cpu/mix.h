// What mix and cutmix share: the order of the work, forward and backward.
#pragma once

#include <algorithm>
#include <memory>
#include <numeric>
#include <span>

#include "cpu/blend.h"
#include "cpu/strips.h"

namespace adamix {

// Walking down a strip, all threads would fault on the same fresh huge pages, and each would
// zero them. So share the faults out first. `out` must be about to be overwritten.
inline void fault_in(Host& host, void* out, int64_t bytes) {
  constexpr int64_t kHugePage = 2 << 20;
  if (bytes < 8 * kHugePage) return;
  parallel(host, ceil_div(bytes, kHugePage), kHugePage, [=](int64_t begin, int64_t end) {
    for (int64_t page = begin; page < end; ++page) static_cast<char*>(out)[page * kHugePage] = 0;
  });
}

// The order in which to visit rows. Where a batch is mixed with itself, a row is followed by its
// partner, which is then still in L1: each source comes from memory about once.
class Tour {
 public:
  Tour() = default;
  Tour(const Plan& plan, int64_t row_bytes, Host& host) {
    // Short rows, and batches that fit in cache, are better streamed in their own order.
    const bool large = row_bytes >= 8 << 10 && row_bytes * plan.rows >= 4 << 20;
    if (!large || plan.rows != plan.sources || plan.fold < 2) return;
    std::vector<char> seen(plan.rows);
    rows_ = host.scratch<int64_t>(plan.rows);
    for (int64_t start = 0, stop = 0; start < plan.rows; ++start) {
      for (int64_t row = start; !seen[row]; row = plan.index[row * plan.fold + 1]) {
        seen[row] = true;
        rows_[stop++] = row;
      }
    }
  }

  int64_t operator[](int64_t stop) const { return rows_ ? rows_[stop] : stop; }

 private:
  int64_t* rows_ = nullptr;
};

// Narrow strips find their partners in L1. Pairs from a batch that outgrows the cache gain more
// from long streams, and their Tour needs only two rows at hand.
template <class T>
Strips strips_for(const Plan& plan, int64_t length) {
  const bool streams =
      plan.fold <= 2 && plan.rows == plan.sources && plan.rows * length * sizeof(T) >= 16 << 20;
  return Strips::cached<T>(streams ? plan.fold : plan.rows, length);
}

// One strip of some output rows, and where it goes: row r starts at out + r * stride.
template <class T>
struct Block {
  Strip strip;
  Tour tour;
  int64_t begin, end;  // stops of the tour
  T* out;
  int64_t stride;

  T* row(int64_t r) const { return out + r * stride; }
};

// The arguments come by value, so that the stores can't alias them.
template <class T>
void blend_rows(const MixArgs args, const Block<T> block) {
  const Plan plan = args.plan;
  const Rows x{args.x.row<T>(0) + block.strip.begin, args.x.stride};
  Blender<T> blend;
  with_count(plan.fold, [=, &blend](auto fold) __attribute__((noinline)) {
    for (int64_t stop = block.begin; stop < block.end; ++stop) {
      const int64_t row = block.tour[stop];
      blend(block.row(row), block.strip.length, fold, [=](int64_t j) {
        return Term<T>{x.row<T>(plan.index[row * fold + j]), plan.weight<Acc<T>>(row * fold + j)};
      });
    }
  });
}

// Calls write(block) for all of the output. In place, a thread stages a strip of all rows, and then
// commit(row, strip, staged, out) moves each row's.
template <class T, class Write, class Commit>
void write_rows(const MixArgs& args, Host& host, Write write, Commit commit) {
  const int64_t rows = args.plan.rows;
  T* out = static_cast<T*>(args.out);
  if (!args.in_place()) {
    const auto strips = strips_for<T>(args.plan, args.length);
    const Tour tour(args.plan, args.length * sizeof(T), host);
    fault_in(host, out, rows * args.length * sizeof(T));
    return strips.for_each(
        host, rows, args.plan.fold, [&](Strip strip, int64_t begin, int64_t end) {
          write(Block<T>{strip, tour, begin, end, out + strip.begin, args.length});
        });
  }
  const Strips strips(args.length, larger<int64_t>((256 << 10) / rows, 1024) / sizeof(T));
  parallel(host, strips.count(), rows * strips.width(), [&](int64_t begin, int64_t end) {
    const auto staged = std::make_unique_for_overwrite<T[]>(rows * strips.width());
    for (int64_t number = begin; number < end; ++number) {
      const Block<T> block{strips[number], {}, 0, rows, staged.get(), strips.width()};
      write(block);
      for (int64_t row = 0; row < rows; ++row) {
        commit(row, block.strip, block.row(row), out + row * args.length + block.strip.begin);
      }
    }
  });
}

// The entries of a plan, grouped by source row with a counting sort.
struct Uses {
  struct Use {
    int64_t entry, row;
  };
  int64_t* starts;  // source s has uses [starts[s], starts[s + 1])
  Use* uses;

  std::span<const Use> of(int64_t source) const {
    return {uses + starts[source], uses + starts[source + 1]};
  }

  Uses(const Plan& plan, Host& host)
      : starts(host.scratch<int64_t>(plan.sources + 2)), uses(host.scratch<Use>(plan.entries())) {
    std::fill_n(starts, plan.sources + 2, 0);
    for (int64_t entry = 0; entry < plan.entries(); ++entry) ++starts[plan.index[entry] + 2];
    std::partial_sum(starts, starts + plan.sources + 2, starts);
    for (int64_t row = 0, entry = 0; row < plan.rows; ++row) {
      for (int64_t j = 0; j < plan.fold; ++j, ++entry) {
        uses[starts[plan.index[entry] + 1]++] = {entry, row};
      }
    }
  }
};

}  // namespace adamix
