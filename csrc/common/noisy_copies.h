#pragma once

#include "common/bounds.h"
#include "common/philox.h"

namespace adamix {

// One Philox call makes a quad of normals, and a counter word numbers the quads of a row.
constexpr int64_t kQuad = 4;
constexpr int64_t kMaxNoiseLength = kQuad << 32;
constexpr int64_t kCopyEnd = int64_t{1} << 32;

// The part of a key's noise that a call covers, and where it lies in the output.
struct Noise {
  const int64_t* key;
  Ints row_ids;  // (rows,), or null for 0, 1, 2, ...
  int64_t rows;
  int64_t length;
  int64_t first_copy;
  int64_t copies;
  bool original;

  ADAMIX_SHARED int64_t row_id(int64_t row) const {
    return row_ids.data ? bounded(Bounded::RowId, row_ids[row], kRowIdEnd) : row;
  }
  ADAMIX_SHARED int64_t output_row(int64_t copy, int64_t row) const {
    return (copy + original) * rows + row;
  }

  ADAMIX_SHARED uint32_t copy_word(int64_t copy) const {
    return static_cast<uint32_t>(first_copy + copy);
  }
};

// `row_word` and `domain` are the low word of the row id, and its domain_word.
template <class Math, class U = typename Math::U>
ADAMIX_SHARED Words<Math> noise_counter(U quad, U row_word, U domain, uint32_t copy_word) {
  return {quad, row_word, U{} + copy_word, domain};
}

template <class Math>
ADAMIX_SHARED void quad_normals(const Words<Math>& words, typename Math::F* four) {
  normal_pair<Math>(words.a, words.b, four[0], four[1]);
  normal_pair<Math>(words.c, words.d, four[2], four[3]);
}

// A tensor of standard deviations, in the accumulation type. Rows that share theirs have stride 0.
struct StdTensor : Rows {
  bool by_column = false;  // otherwise a row has a single value
};

struct NoisyCopiesArgs {
  DType dtype;
  Rows x;
  Noise noise;
  StdTensor std_tensor;  // or null for `std`
  double std;
  double mean;
  double low;  // the copies are clipped to [low, high]
  double high;
  void* out;

  // The std of a row whose columns share one.
  template <class A>
  ADAMIX_SHARED A row_std(int64_t row) const {
    return std_tensor.data ? *std_tensor.row<A>(row) : static_cast<A>(std);
  }
};

// The arithmetic of one noisy element, or of a vector of them.
template <class F>
struct Perturbation {
  F mean, low, high;

  template <class A>
  static ADAMIX_SHARED Perturbation of(const NoisyCopiesArgs& args) {
    return {F{} + static_cast<A>(args.mean), F{} + static_cast<A>(args.low),
            F{} + static_cast<A>(args.high)};
  }
  // The mean goes to x, so that a kernel that knows it to be 0 rounds alike.
  static ADAMIX_SHARED F centred(F x, F std, F normal) { return x + std * normal; }
  ADAMIX_SHARED F unclipped(F x, F std, F normal) const { return centred(x + mean, std, normal); }
  ADAMIX_SHARED F operator()(F x, F std, F normal) const {
    return smaller(larger(unclipped(x, std, normal), low), high);
  }
};

struct NoisyCopiesBackwardArgs {
  DType dtype;
  Rows grad;
  Noise noise;
  void* grad_x;      // (rows, length), or null
  void* grad_std;    // (std_rows, length) in the accumulation type, or null
  int64_t std_rows;  // noise.rows, or 1 for their sum
};

}  // namespace adamix
