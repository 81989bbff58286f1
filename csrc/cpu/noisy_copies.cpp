#include <algorithm>

#include "cpu/blend.h"
#include "cpu/normals.h"
#include "cpu/strips.h"

namespace adamix::kernels {
namespace {

constexpr int64_t kTileQuads = kMostQuads, kTileLength = kTileQuads * kQuad;
constexpr int kWidth = kLanes<float>;

// A tile is a piece of one long row, or several short rows, so that Philox always fills its lanes.
struct Tiling {
  int64_t strips, rows_per_tile, bands;

  explicit Tiling(const Noise& noise)
      : strips(ceil_div(noise.length, kTileLength)),
        rows_per_tile(larger<int64_t>(kTileQuads / ceil_div(noise.length, kQuad), 1)),
        bands(ceil_div(noise.rows, rows_per_tile)) {}
};

// The counters of a tile, and its normals for one copy at a time.
class Tile {
 public:
  const int64_t first_row, rows, column, length;

  Tile(const Noise& noise, const Tiling& tiling, int64_t band, int64_t strip)
      : first_row(band * tiling.rows_per_tile),
        rows(smaller(tiling.rows_per_tile, noise.rows - first_row)),
        column(strip * kTileLength),
        length(smaller(kTileLength, noise.length - column)),
        noise_(noise),
        row_quads_(ceil_div(length, kQuad)) {
    // Whole vectors are written: the next row overwrites the excess, or it is never used.
    for (int64_t r = 0; r < rows; ++r) {
      const int64_t id = noise.row_id(first_row + r);
      for (int64_t q = 0; q < row_quads_ || (r == rows - 1 && q < row_quads_ + kWidth);
           q += kWidth) {
        const int64_t at = r * row_quads_ + q;
        put(quads_ + at, lane_numbers<WordVec>() + static_cast<uint32_t>(column / kQuad + q));
        put(row_words_ + at, WordVec{} + static_cast<uint32_t>(id));
        put(domains_ + at, WordVec{} + domain_word(Domain::Noise, id));
      }
    }
  }

  void draw(int64_t copy) {
    const RoundKeys keys(*noise_.key);
    const uint32_t copy_word = noise_.copy_word(copy);
    draw_normals(normals_, rows * row_quads_, keys, [&](int64_t q) {
      return noise_counter<VectorMath>(get(quads_ + q), get(row_words_ + q), get(domains_ + q),
                                       copy_word);
    });
  }

  // A whole vector may be read past the end of a row.
  const float* normals(int64_t r) const { return normals_ + r * row_quads_ * kQuad; }

  // The normals of all rows, with no gaps between the rows.
  const float* packed_normals(float* to) const {
    if (length % kQuad == 0) return normals_;
    for (int64_t r = 0; r < rows; ++r) {
      for (int64_t at = 0; at < length; at += kWidth) {
        store(to + r * length + at, load(normals(r) + at));
      }
    }
    return to;
  }

 private:
  static ADAMIX_SHARED void put(uint32_t* to, WordVec words) { write_bytes(to, words, Whole{}, 0); }
  static ADAMIX_SHARED WordVec get(const uint32_t* from) {
    return read_bytes<WordVec>(from, Whole{}, 0);
  }

  static constexpr int64_t kCapacity = kTileQuads + 2 * kWidth;
  const Noise& noise_;
  const int64_t row_quads_;
  alignas(64) uint32_t quads_[kCapacity], row_words_[kCapacity], domains_[kCapacity];
  alignas(64) float normals_[kCapacity * kQuad];
};

template <class Body>
void for_each_tile(const Noise& noise, Context& context, Body body) {
  const Tiling tiling(noise);
  const int64_t cost = (4 * noise.copies + 1) * kTileLength;
  parallel(context, tiling.bands * tiling.strips, cost, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      Tile tile(noise, tiling, task / tiling.strips, task % tiling.strips);
      body(tile);
    }
  });
}

template <class T>
void forward_tile(const NoisyCopiesArgs args, Tile& tile) {
  using A = Acc<T>;
  const Noise& noise = args.noise;
  const auto perturb = Perturbation<Vec<T>>::template of<A>(args);
  const bool nontemporal =
      worth_nontemporal(noise.output_row(noise.copies, 0) * noise.length * sizeof(T));
  // Short rows that are alike and follow each other are written as one, which has only one tail.
  const bool as_one = tile.rows > 1 && args.x.stride == noise.length && !args.std_tensor.data;
  const int64_t rows = as_one ? 1 : tile.rows, length = tile.length * tile.rows / rows;
  alignas(64) float packed[kTileLength + kWidth];
  for (int64_t copy = noise.original ? -1 : 0; copy < noise.copies; ++copy) {
    if (copy >= 0) tile.draw(copy);
    for (int64_t r = 0; r < rows; ++r) {
      const int64_t row = tile.first_row + r;
      const T* x = args.x.row<T>(row) + tile.column;
      T* out = static_cast<T*>(args.out) + noise.output_row(copy, row) * noise.length + tile.column;
      const float* normals = as_one && copy >= 0 ? tile.packed_normals(packed) : tile.normals(r);
      const A* std_row =
          args.std_tensor.by_column ? args.std_tensor.row<A>(row) + tile.column : nullptr;
      const Vec<T> std = Vec<T>{} + args.row_std<A>(row);
      write_vectors(out, length, nontemporal, [=](int64_t at, auto lanes) {
        const auto bits = read_bytes<Stored<T>>(x + at, lanes, sizeof(T));
        if (copy < 0) return bits;
        const Vec<T> scale = std_row ? load(std_row + at, lanes) : std;
        return encode<T>(perturb(decode<T>(bits), scale, load_floats<A>(normals + at)));
      });
    }
  }
}

// grad_x is the sum of the gradient's blocks.
template <class T>
void sum_copies(const NoisyCopiesBackwardArgs& args, Context& context) {
  const Noise& noise = args.noise;
  const int64_t blocks = noise.copies + noise.original;
  // Rows that follow each other without gaps are summed as one.
  const bool dense = args.grad.stride == noise.length;
  const int64_t rows = dense ? 1 : noise.rows, length = noise.length * noise.rows / rows;
  Strips::cached<T>(1, length).for_each(
      context, rows, blocks, [&](Strip strip, int64_t begin, int64_t end) {
        for (int64_t row = begin; row < end; ++row) {
          T* out = static_cast<T*>(args.grad_x) + row * length + strip.begin;
          blend(out, strip.length, false, blocks, [&](int64_t block) {
            return Term<T>{args.grad.row<T>(block * noise.rows + row) + strip.begin, 1};
          });
        }
      });
}

// Adds gradient times noise to `sums`, which has a value for each column of the tile. The rows'
// sums lie `stride` apart, so with 0 they are added up.
template <class T>
void add_std_gradient(const NoisyCopiesBackwardArgs& args, Tile& tile, Acc<T>* sums,
                      int64_t stride) {
  for (int64_t copy = 0; copy < args.noise.copies; ++copy) {
    tile.draw(copy);
    for_each_vector<T>(tile.length, [&](int64_t at, auto lanes) {
      Vec<T> sum{};
      for (int64_t r = 0; r < tile.rows; ++r) {
        const T* grad = args.grad.row<T>(args.noise.output_row(copy, tile.first_row + r));
        sum += load(grad + tile.column + at, lanes) * load_floats<Acc<T>>(tile.normals(r) + at);
        if (stride == 0 && r < tile.rows - 1) continue;
        Acc<T>* to = sums + r * stride + at;
        store(to, load(to, lanes) + std::exchange(sum, Vec<T>{}), lanes);
      }
    });
  }
}

template <class T>
void std_gradient_by_row(const NoisyCopiesBackwardArgs& args, Context& context) {
  const int64_t length = args.noise.length;
  for_each_tile(args.noise, context, [&](Tile& tile) {
    auto* sums = static_cast<Acc<T>*>(args.grad_std) + tile.first_row * length + tile.column;
    for (int64_t r = 0; r < tile.rows; ++r) std::fill_n(sums + r * length, tile.length, 0);
    add_std_gradient<T>(args, tile, sums, length);
  });
}

template <class T>
void std_gradient_of_all_rows(const NoisyCopiesBackwardArgs& args, Context& context) {
  using A = Acc<T>;
  const Noise& noise = args.noise;
  const Tiling tiling(noise);
  const int64_t bands_per_part = ceil_div(tiling.bands, ceil_div(256, tiling.strips));
  const int64_t parts = ceil_div(tiling.bands, bands_per_part);
  A* partials = context.scratch<A>(parts * noise.length);
  const int64_t cost = bands_per_part * noise.copies * kTileLength * 4;
  parallel(context, parts * tiling.strips, cost, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t part = task / tiling.strips, strip = task % tiling.strips;
      A* sums = partials + part * noise.length + strip * kTileLength;
      std::fill_n(sums, smaller(kTileLength, noise.length - strip * kTileLength), 0);
      const int64_t last = smaller((part + 1) * bands_per_part, tiling.bands);
      for (int64_t band = part * bands_per_part; band < last; ++band) {
        Tile tile(noise, tiling, band, strip);
        add_std_gradient<T>(args, tile, sums, 0);
      }
    }
  });
  sum_partials(context, partials, parts, noise.length, static_cast<A*>(args.grad_std));
}

}  // namespace

void noisy_copies(const NoisyCopiesArgs& args, Context& context) {
  dispatch_data(args.dtype, [&]<class T>(T) {
    for_each_tile(args.noise, context, [&](Tile& tile) { forward_tile<T>(args, tile); });
  });
}

void noisy_copies_backward(const NoisyCopiesBackwardArgs& args, Context& context) {
  dispatch_floating(args.dtype, [&]<class T>(T) {
    if (args.grad_x) sum_copies<T>(args, context);
    if (!args.grad_std) return;
    (args.std_rows > 1 ? std_gradient_by_row<T> : std_gradient_of_all_rows<T>)(args, context);
  });
}

}  // namespace adamix::kernels
