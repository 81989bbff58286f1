// A line is taken in pieces. A piece's weights are spread out in L1, and serve the next lines too
// while those lie in the same cells.
#include "cpu/mix.h"

namespace adamix::kernels {
namespace {

constexpr uint32_t kPiece = 1024;

// Columns [column, column + length) of a line, which start at `element` in their row.
struct Piece {
  uint32_t element, first_cell, column, length;
};

// Calls body(piece) for the lines [begin, end). Short cells are never cut.
template <class Body>
ADAMIX_SHARED void for_each_piece(const Grid& grid, uint32_t begin, uint32_t end, Body body) {
  const uint32_t size = grid.axes[0].size.value, cell = grid.axes[0].cell.value;
  const uint32_t most = cell > kPiece ? kPiece : grid.axes[0].cell.quotient(kPiece) * cell;
  for (uint32_t line = begin; line < end; ++line) {
    const uint32_t first_cell = grid.first_cell_of(line);
    for (uint32_t column = 0; column < size; column += most)
      body(Piece{line * size + column, first_cell, column, smaller(most, size - column)});
  }
}

template <class A>
class SpreadWeights {
 public:
  explicit SpreadWeights(const Masks& masks) : masks_(masks), cell_(masks.grid.axes[0].cell) {
    for (uint32_t i = 0; cell_.value < kWidth && i < cell_.value * kWidth; ++i)
      lane(picks_[i / kWidth], i) = cell_.quotient(i);
  }

  // One for each value of the piece.
  ADAMIX_SHARED const A* of(int64_t entry, Piece piece) {
    const int64_t first =
        entry * masks_.grid.cells + piece.first_cell + cell_.quotient(piece.column);
    if (cell_.value == 1 && !masks_.boolean) return static_cast<const A*>(masks_.data) + first;
    if (first != first_ || piece.column != column_) {
      masks_.boolean ? spread(static_cast<const uint8_t*>(masks_.data) + first, piece)
                     : spread(static_cast<const A*>(masks_.data) + first, piece);
      first_ = first, column_ = piece.column;
    }
    return values_;
  }

 private:
  static constexpr uint32_t kWidth = kLanes<A>;
  using Picks = decltype(Vec<A>{} < Vec<A>{});

  template <class M, class Count>
  static ADAMIX_SHARED Vec<A> read(const M* from, Count lanes) {
    if constexpr (std::is_same_v<Acc<M>, A>) {
      return load(from, lanes);
    } else {
      using Bytes = typename VectorOf<uint8_t, kWidth>::type;
      Bytes bytes{};
      std::memcpy(&bytes, from, lanes_in<A>(lanes));
      return __builtin_convertvector(bytes, Vec<A>);
    }
  }

  template <class M>
  void spread(const M* weights, Piece piece) {
    const uint32_t cell = cell_.value;
    A* to = values_;
    if (cell == 1) {
      for_each_vector<A>(
          piece.length, [=](int64_t at, auto lanes) { store(to + at, read(weights + at, lanes)); });
    } else if (cell < kWidth) {
      for_each_vector<A>(cell_.quotient(piece.length), [=, this](int64_t at, auto lanes) {
        const Vec<A> each = read(weights + at, lanes);
        for (uint32_t v = 0; v < cell; ++v)
          store(to + at * cell + v * kWidth, permute(each, picks_[v]));
      });
    } else {
      uint32_t column = piece.column;
      for (uint32_t at = 0, end = cell - cell_.split(column); at < piece.length;
           at = end, end += cell) {
        const Vec<A> weight = static_cast<A>(*weights++) - Vec<A>{};
        for (const uint32_t last = smaller(end, piece.length); at < last; at += kWidth)
          store(to + at, weight);
      }
    }
  }

  const Masks& masks_;
  const Divisor cell_;
  int64_t first_ = -1;
  uint32_t column_ = 0;
  Picks picks_[kWidth];
  alignas(64) A values_[kPiece + kWidth * kWidth];
};

// Writes `rows` rows, each the sum of the terms that terms_of(row) gives: their count, and a
// function from j to a row of `from` and its entry of the plan.
template <class T, class TermsOf>
void write_sums(Context& context, const Masks& masks, const Plan& plan, Rows from, int64_t rows,
                void* result, TermsOf terms_of) {
  using A = Acc<T>;
  const Grid& grid = masks.grid;
  const int64_t line = grid.axes[0].size.value, lines = grid.length / line;
  const auto visits = Traversal::along_cycles(plan, grid.length * sizeof(T));
  const bool nontemporal =
      worth_nontemporal(2 * rows * grid.length * sizeof(T)) && line * sizeof(T) % 64 == 0;
  // A weight of 0 leaves its term out, NaN or not.
  const auto product = [](const A* weights, const T* values, int64_t at, auto lanes) {
    const Vec<T> weight = load(weights + at, lanes), value = load(values + at, lanes);
    return std::is_same_v<T, uint8_t> ? weight * value : weight * (weight != 0 ? value : Vec<T>{});
  };
  parallel(context, rows * lines, 2 * line + 32, [&](int64_t begin, int64_t end) {
    SpreadWeights<A> spread[2]{SpreadWeights<A>(masks), SpreadWeights<A>(masks)};
    alignas(64) A sums[kPiece];
    for (int64_t visit = begin / lines; visit * lines < end; ++visit) {
      const int64_t row = Traversal(visits)[visit];
      T* out = static_cast<T*>(result) + row * grid.length;
      const auto terms = terms_of(row);
      const auto each_piece = [&](auto body) {
        for_each_piece(grid, larger<int64_t>(begin - visit * lines, 0),
                       smaller(end - visit * lines, lines), body);
      };
      if (terms.first == 2) {
        const Uses::Use a = terms.second(0), b = terms.second(1);
        each_piece([&](Piece piece) {
          write_values(out + piece.element, piece.length, nontemporal,
                       [=, u = spread[0].of(a.entry, piece), v = spread[1].of(b.entry, piece),
                        x = from.row<T>(a.row) + piece.element,
                        y = from.row<T>(b.row) + piece.element](int64_t at, auto lanes) {
                         return product(u, x, at, lanes) + product(v, y, at, lanes);
                       });
        });
        continue;
      }
      each_piece([&](Piece piece) {
        std::fill_n(sums, ceil_div(piece.length, kLanes<T>) * kLanes<T>, 0);
        for (int64_t j = 0; j < terms.first; ++j) {
          const Uses::Use use = terms.second(j);
          const A* weights = spread[j % 2].of(use.entry, piece);
          const T* values = from.row<T>(use.row) + piece.element;
          for_each_vector<T>(piece.length, [&](int64_t at, auto lanes) {
            store(sums + at, load(sums + at) + product(weights, values, at, lanes));
          });
        }
        write_values(out + piece.element, piece.length, nontemporal,
                     [&](int64_t at, auto lanes) { return load(sums + at, lanes); });
      });
    }
  });
}

// Each cell's sum of grad * x. The lines of a cell are added up as vectors first.
template <class T>
void write_cell_sums(const MaskMixBackwardArgs& args, int64_t entry) {
  using A = Acc<T>;
  const Grid& grid = args.masks.grid;
  const Divisor cell = grid.axes[0].cell;
  const T *grad = args.grad.row<T>(entry / args.plan.fold),
          *x = args.x.row<T>(args.plan.index[entry]);
  A* out = static_cast<A*>(args.grad_masks) + entry * grid.cells;
  std::fill_n(out, grid.cells, 0);
  alignas(64) A sums[kPiece];
  Piece held{};
  const auto add_held = [&] {
    uint32_t number = held.column;
    for (uint32_t at = 0, end = cell.value - cell.split(number); at < held.length;
         at = end, end += cell.value) {
      const uint32_t count = smaller(end, held.length) - at;
      out[held.first_cell + number++] +=
          count < kLanes<T>
              ? std::accumulate(sums + at, sums + at + count, A{0})
              : sum_vectors<A>(
                    count, [&](int64_t i, auto lanes) { return load(sums + at + i, lanes); });
    }
  };
  for_each_piece(grid, 0, grid.length / grid.axes[0].size.value, [&](Piece piece) {
    A* to = cell.value == 1 ? out + piece.first_cell + piece.column : sums;
    if (cell.value > 1 &&
        (held.length == 0 || piece.first_cell != held.first_cell || piece.column != held.column)) {
      add_held();
      held = piece;
      std::fill_n(sums, piece.length, 0);
    }
    for_each_vector<T>(piece.length, [=](int64_t at, auto lanes) {
      const Vec<T> product =
          load(grad + piece.element + at, lanes) * load(x + piece.element + at, lanes);
      store(to + at, load(to + at, lanes) + product, lanes);
    });
  });
  add_held();
}

}  // namespace

void mask_mix(const MaskMixArgs& args, Context& context) {
  const Plan& plan = args.plan;
  dispatch_data(args.dtype, [&]<class T>(T) {
    write_sums<T>(context, args.masks, plan, args.x, plan.rows, args.out, [&](int64_t row) {
      return std::pair(plan.fold, [&plan, first = row * plan.fold](int64_t j) {
        return Uses::Use{first + j, plan.index[first + j]};
      });
    });
  });
}

void mask_mix_backward(const MaskMixBackwardArgs& args, Context& context) {
  const Plan& plan = args.plan;
  dispatch_floating(args.dtype, [&]<class T>(T) {
    if (args.grad_x) {
      const Uses uses(plan, context);
      write_sums<T>(context, args.masks, plan, args.grad, plan.sources, args.grad_x,
                    [&](int64_t source) {
                      const auto own = uses.of(source);
                      return std::pair(std::ssize(own), [own](int64_t j) { return own[j]; });
                    });
    }
    if (!args.grad_masks) return;
    parallel(context, plan.entries(), args.masks.grid.length, [&](int64_t begin, int64_t end) {
      for (int64_t entry = begin; entry < end; ++entry) write_cell_sums<T>(args, entry);
    });
  });
}

}  // namespace adamix::kernels
