#include "host/call.h"

namespace adamix {
namespace {

Noise make_noise(Call& call, int64_t rows, int64_t length, int64_t copies, const Tensor& key,
                 bool original, int64_t first_copy, const std::optional<Tensor>& row_ids) {
  ADAMIX_CHECK(copies >= 0 && copies <= kCopyEnd, "copies must lie in [0, 2^32], got ", copies);
  ADAMIX_CHECK(first_copy >= 0 && first_copy <= kCopyEnd - copies,
               "first_copy must lie in [0, 2^32 - copies], got ", first_copy);
  ADAMIX_CHECK(length <= kMaxNoiseLength, "a row must have at most 2^34 elements, got ", length);
  ADAMIX_CHECK(rows >= 0 && rows <= kRowIdEnd / (copies + 1),
               "rows times copies must lie in [0, 2^56], got ", rows, " rows and ", copies,
               " copies");
  Noise noise{call.key({"key", key}), {}, rows, length, first_copy, copies, original};
  if (row_ids) {
    noise.row_ids = call.ints(Argument("row_ids", *row_ids).expect_shape({rows}));
    call.expect_range("row_ids", noise.row_ids, rows, kRowIdEnd, "the ids that a key covers");
  }
  return noise;
}

// In x's memory order. Only a std of x's own rank can have a value for each sample.
StdTensor std_values(Call& call, const Argument& std, const Argument& x) {
  bool broadcasts = std.expect_floating().dim() <= x.dim();
  for (int64_t back = 1; broadcasts && back <= std.dim(); ++back) {
    const int64_t size = std.sizes[std.dim() - back];
    broadcasts = size == 1 || size == x.sizes[x.dim() - back];
  }
  ADAMIX_CHECK(broadcasts, "std must broadcast over a row of x, ", describe(x.sizes.slice(1)),
               ", got shape ", describe(std.sizes),
               ". A std for each sample has the rank of x, as (", x.sizes[0], ", 1, ...) has");
  const DType dtype = accumulation_type(x.dtype);
  const int64_t rows = std.dim() == x.dim() ? std.sizes[0] : 1, length = x.row_length();
  if (std.numel() == rows) return {{call.dense(std, dtype), rows > 1}, false};
  const bool whole = std.numel() / rows == length && x.order() == Order::Contiguous;
  const void* values =
      whole ? call.dense(std, dtype) : call.copy(std, with_rows(x.sizes, rows), dtype, x.order());
  return {{values, rows > 1 ? length : 0}, true};
}

Tensor noisy_copies(Tensor x_, int64_t copies, std::optional<Tensor> std_tensor, double std,
                    Tensor key, bool original, int64_t first_copy, std::optional<Tensor> row_ids,
                    double mean, double low, double high) {
  const Argument x("x", x_);
  Call call(x);
  x.expect_data().expect_rows();
  ADAMIX_CHECK(std >= 0 && std::isfinite(std), "std must be finite and at least 0, got ", std);
  ADAMIX_CHECK(std::isfinite(mean), "mean must be finite, got ", mean);
  ADAMIX_CHECK(low <= high, "clip must be (low, high) with low <= high, got (", low, ", ", high,
               ")");
  const Noise noise =
      make_noise(call, x.sizes[0], x.row_length(), copies, key, original, first_copy, row_ids);
  const StdTensor scales = std_tensor ? std_values(call, {"std", *std_tensor}, x) : StdTensor{};
  const Argument out =
      call.empty(with_rows(x.sizes, (copies + original) * noise.rows), x.dtype, x.order());
  if (out.numel() == 0) return out.tensor;
  call.kernels.noisy_copies(
      {x.dtype, call.rows(x, x.order()), noise, scales, std, mean, low, high, out.mutable_data()},
      call);
  return out.tensor;
}

std::tuple<Tensor, Tensor> noisy_copies_backward(Tensor grad_, int64_t rows, int64_t copies,
                                                 Tensor key, bool original, int64_t first_copy,
                                                 std::optional<Tensor> row_ids, bool channels_last,
                                                 bool to_x, bool to_std, bool std_by_row) {
  const Argument grad("grad", grad_);
  Call call(grad);
  const DType dtype = grad.expect_floating().expect_rows().dtype,
              sum_type = accumulation_type(dtype);
  const Order order = grad.order_if(channels_last);
  const Noise noise =
      make_noise(call, rows, grad.row_length(), copies, key, original, first_copy, row_ids);
  grad.expect_shape(with_rows(grad.sizes, (copies + original) * rows));
  const bool no_terms = grad.numel() == 0;
  const Argument grad_x =
      to_x ? call.sum(with_rows(grad.sizes, rows), dtype, no_terms, order) : call.nothing(dtype);
  const int64_t std_rows = std_by_row ? rows : 1;
  const Argument grad_std =
      to_std ? call.sum(with_rows(grad.sizes, std_rows), sum_type, no_terms, order)
             : call.nothing(sum_type);
  if (!no_terms) {
    call.kernels.noisy_copies_backward(
        {dtype, call.rows(grad, order), noise, to_x ? grad_x.mutable_data() : nullptr,
         to_std ? grad_std.mutable_data() : nullptr, std_rows},
        call);
  }
  return {grad_x.tensor, grad_std.tensor};
}

}  // namespace

ADAMIX_REGISTER("_noisy_copies", noisy_copies)
ADAMIX_REGISTER("_noisy_copies_backward", noisy_copies_backward)

}  // namespace adamix
