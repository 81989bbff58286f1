#include "cpu/mix.h"
#include "cpu/spans.h"

namespace adamix::kernels {
namespace {

// Spans are often shorter than a call of memcpy pays for.
template <class T>
ADAMIX_SHARED void copy_box(const Boxes& boxes, Box box, Strip strip, const T* from, T* to) {
  for_each_span(boxes, box, strip, [=](int64_t start, int64_t count) {
    if (kVectorBytes < 64 || count > 4 * kLanes<T>)
      return void(std::copy_n(from + start, count, to + start));
    for_each_vector<T>(count, [=](int64_t at, auto lanes) {
      write_bytes(to + start + at, read_bytes<Stored<T>>(from + start + at, lanes, sizeof(T)),
                  lanes, sizeof(T));
    });
  });
}

// In place, nothing but its box changes in a row that is its own background.
bool only_box_changes(const CutMixArgs& args, int64_t row, Box box) {
  return args.in_place() && !box.empty() && args.plan.index[2 * row] == row;
}

template <class T>
void paste_rows(const CutMixArgs args, const Block<T> block) {
  const Strip strip = block.strip;
  for (int64_t visit = block.begin; visit < block.end; ++visit) {
    const int64_t row = block.traversal[visit];
    const Box box = args.boxes[row];
    const auto source = [&](int j) {
      return args.x.row<T>(args.plan.index[2 * row + j]) + strip.begin;
    };
    if (box.empty()) {
      blend_rows<T>(args, Block<T>::of_one(strip, row, block.row(row), block.nontemporal));
      continue;
    }
    // Non-temporal stores gain nothing: the box would have to go in first, through a buffer.
    if (!only_box_changes(args, row, box)) std::copy_n(source(0), strip.length, block.row(row));
    copy_box(args.boxes, box, strip, source(1), block.row(row));
  }
}

// A source gets the outside of each box that it lay around, and the inside of each that it filled.
template <class T>
void backward_sources(const CutMixBackwardArgs args, const Uses uses, Strip strip, int64_t begin,
                      int64_t end) {
  using A = Acc<T>;
  const auto sums = std::make_unique_for_overwrite<A[]>(strip.length + kLanes<T>);
  for (int64_t source = begin; source < end; ++source) {
    std::fill_n(sums.get(), strip.length + kLanes<T>, 0);
    for (const auto [entry, row] : uses.of(source)) {
      const Box box = args.boxes[row];
      const T* grad = args.grad.row<T>(row) + strip.begin;
      const A weight = box.empty() ? args.plan.weight<A>(entry) : 1;
      const auto add = [grad, weight, to = sums.get()](int64_t start, int64_t count) {
        for_each_vector<T>(count, [=](int64_t at, auto lanes) {
          store(to + start + at,
                load(to + start + at, lanes) + weight * load(grad + start + at, lanes), lanes);
        });
      };
      if (box.empty()) {
        if (weight != 0) add(0, strip.length);
      } else if (entry % 2) {
        for_each_span(args.boxes, box, strip, add);
      } else {
        int64_t done = 0;
        for_each_span(args.boxes, box, strip, [&](int64_t start, int64_t count) {
          add(done, start - done);
          done = start + count;
        });
        add(done, strip.length - done);
      }
    }
    T* out = static_cast<T*>(args.grad_x) + source * args.length + strip.begin;
    for_each_vector<T>(strip.length,
                       [&](int64_t at, auto lanes) { store(out + at, load(&sums[at]), lanes); });
  }
}

}  // namespace

void cutmix(const CutMixArgs& args, Context& context) {
  dispatch_data(args.dtype, [&]<class T>(T) {
    write_rows<T>(
        args, context, [&](Block<T> block) { paste_rows(args, block); },
        [&](int64_t row, Strip strip, const T* staged, T* out) {
          const Box box = args.boxes[row];
          if (only_box_changes(args, row, box))
            return copy_box(args.boxes, box, strip, staged, out);
          std::copy_n(staged, strip.length, out);
        });
  });
}

void cutmix_backward(const CutMixBackwardArgs& args, Context& context) {
  const Uses uses(args.plan, context);
  dispatch_floating(args.dtype, [&]<class T>(T) {
    // Narrow strips keep the sums in L1.
    Strips(args.length, 4096)
        .for_each(context, args.plan.sources, 3, [&](Strip strip, int64_t begin, int64_t end) {
          backward_sources<T>(args, uses, strip, begin, end);
        });
  });
}

}  // namespace adamix::kernels
