// What mix and cutmix share: the order of the work, forward and backward.
#pragma once

#include <algorithm>
#include <memory>
#include <numeric>
#include <span>

#include "cpu/blend.h"
#include "cpu/strips.h"
#include "cpu/traversal.h"

namespace adamix {

// Narrow strips find their partners in the cache. Long ones prefetch better, and serve where a row
// has no partner, or its Traversal keeps the partner at hand.
template <class T>
Strips strips_for(const Plan& plan, int64_t length) {
  const bool long_strips = plan.fold == 1 || (plan.fold == 2 && plan.rows == plan.sources);
  return Strips::cached<T>(long_strips ? plan.fold : plan.rows, length);
}

// PyTorch's ops give each thread whole rows, which then lie in that core's cache. Doing the same
// beats strips where a source is read once, or a few times from the last-level cache.
inline bool splits_by_rows(const Plan& plan, bool beyond_the_cache) {
  constexpr int64_t kRowsForAllThreads = 32;
  return plan.rows >= kRowsForAllThreads && plan.fold <= (beyond_the_cache ? 1 : 3);
}

// One strip of some output rows, and where it goes: row r starts at out + r * stride.
template <class T>
struct Block {
  Strip strip;
  Traversal traversal;
  int64_t begin, end;  // places in the traversal
  T* out;
  int64_t stride;
  bool nontemporal;

  static Block of_one(Strip strip, int64_t row, T* out, bool nontemporal = false) {
    return {strip, {}, row, row + 1, out, 0, nontemporal};
  }
  T* row(int64_t r) const { return out + r * stride; }
};

// Rows of a few vectors, where each instruction spent on a row counts. Reading the low word of an
// index serves both of its types.
template <class T, int Vectors>
[[gnu::noinline]] void blend_short_rows(const MixArgs& args, const Block<T>& block, int lanes) {
  constexpr int64_t kEntriesAhead = 16;
  const int64_t fold = args.plan.fold, step = args.plan.index.wide ? 2 : 1;
  const int64_t x_stride = args.x.stride, out_stride = block.stride;
  const T* x = args.x.row<T>(0) + block.strip.begin;
  const auto* index =
      static_cast<const uint32_t*>(args.plan.index.data) + block.begin * fold * step;
  const auto* weights = static_cast<const Acc<T>*>(args.plan.weights) + block.begin * fold;
  T* out = block.row(block.begin);
  for (int64_t left = (block.end - block.begin) * fold; left > 0; left -= fold) {
    // No hardware prefetcher follows a plan.
    const int64_t ahead = left > kEntriesAhead + fold ? kEntriesAhead : 0;
    blend_vectors<Vectors>(out, 0, lanes, fold, [=](int64_t j) {
      const auto* next = reinterpret_cast<const char*>(x + index[(j + ahead) * step] * x_stride);
      ADAMIX_UNROLL
      for (size_t at = 0; at <= Vectors * sizeof(Stored<T>); at += 64)
        __builtin_prefetch(next + at);
      return Term<T>{x + index[j * step] * x_stride, weights[j]};
    });
    out += out_stride, index += fold * step, weights += fold;
  }
}

// The arguments come by value, so that the stores can't alias them.
template <class T>
void blend_rows(const MixArgs args, const Block<T> block) {
  const Plan plan = args.plan;
  const int64_t length = block.strip.length;
  if (args.length <= kShortRow<T> && plan.sources <= UINT32_MAX) {  // which never have a traversal
    return with_vectors<T>(length, [&](auto vectors, int lanes) {
      blend_short_rows<T, decltype(vectors)::value>(args, block, lanes);
    });
  }
  const Rows x{args.x.row<T>(0) + block.strip.begin, args.x.stride};
  with_count(plan.fold, [=](auto fold) __attribute__((noinline)) {
    for (int64_t visit = block.begin; visit < block.end; ++visit) {
      const int64_t row = block.traversal[visit];
      blend(block.row(row), length, block.nontemporal, fold, [=](int64_t j) {
        return Term<T>{x.row<T>(plan.index[row * fold + j]), plan.weight<Acc<T>>(row * fold + j)};
      });
    }
  });
}

// Each thread takes a range of columns, and goes through all steps for each strip of it.
template <class T, class Write, class Commit>
void overwrite_rows(const MixArgs& args, Context& context, Traversal traversal, Write write,
                    Commit commit) {
  constexpr int64_t kUnit = 1024 / sizeof(T), kSlotBytes = 256 << 10, kWidest = 16;
  const Overwriting order(args.plan, traversal);
  const int64_t units = smaller(larger<int64_t>(kSlotBytes / 1024 / (order.slots + 1), 1), kWidest);
  const int64_t width = smaller(units * kUnit, args.length);
  const int64_t cost = args.plan.entries() * kUnit;
  parallel(context, ceil_div(args.length, kUnit), cost, [&](int64_t first, int64_t last) {
    const auto slots = std::make_unique_for_overwrite<T[]>(order.slots * width);
    const int64_t end = smaller(last * kUnit, args.length);
    for (int64_t begin = first * kUnit; begin < end; begin += width) {
      const Strip strip{0, begin, smaller(width, end - begin)};
      for (const auto [row, slot, commits] : order.steps) {
        T* own = static_cast<T*>(args.out) + row * args.length + begin;
        T* to = slot < 0 ? own : slots.get() + slot * width;
        commits ? commit(row, strip, to, own) : write(Block<T>::of_one(strip, row, to));
      }
    }
  });
}

// Calls write(block) for all of the output. In place, commit(row, strip, staged, out) moves a
// result that had to wait.
template <class T, class Write, class Commit>
void write_rows(const MixArgs& args, Context& context, Write write, Commit commit) {
  const int64_t rows = args.plan.rows, bytes = rows * args.length * sizeof(T);
  const bool nontemporal = worth_nontemporal(2 * bytes);
  const bool by_rows = !args.in_place() && splits_by_rows(args.plan, nontemporal);
  const auto visits = by_rows ? std::vector<int32_t>()
                              : Traversal::along_cycles(args.plan, args.length * sizeof(T));
  if (args.in_place()) return overwrite_rows<T>(args, context, Traversal(visits), write, commit);
  T* out = static_cast<T*>(args.out);
  const auto strips =
      by_rows ? Strips(args.length, args.length) : strips_for<T>(args.plan, args.length);
  strips.for_each(context, rows, args.plan.fold, [&](Strip strip, int64_t begin, int64_t end) {
    write(Block<T>{strip, Traversal(visits), begin, end, out + strip.begin, args.length,
                   nontemporal});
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

  Uses(const Plan& plan, Context& context)
      : starts(context.scratch<int64_t>(plan.sources + 2)),
        uses(context.scratch<Use>(plan.entries())) {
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
