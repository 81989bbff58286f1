#include "host/call.h"

namespace adamix {
namespace {

// For rows that are shaped as those of `x`, and contiguous.
Masks make_masks(Call& call, const Argument& masks, const Argument& x, const Plan& plan) {
  const bool boolean = masks.tensor.scalar_type() == ScalarType::Bool;
  if (!boolean) masks.expect_floating();
  bool fits =
      masks.dim() == x.dim() + 1 && masks.sizes[0] == plan.rows && masks.sizes[1] == plan.fold;
  for (int64_t d = 1; fits && d < x.dim(); ++d) {
    const int64_t cells = masks.sizes[d + 1];
    fits = cells == x.sizes[d] || (cells > 0 && x.sizes[d] % cells == 0);
  }
  ADAMIX_CHECK(fits, "weights must have shape (", plan.rows, ", ", plan.fold,
               "), or after those a length that divides each further axis of x, got ",
               describe(masks.sizes), " for x of shape ", describe(x.sizes));
  ADAMIX_CHECK(x.row_length() <= INT32_MAX, "a row of x must have under 2^31 elements, got shape ",
               describe(x.sizes));
  Grid grid;
  grid.add(1, 1);
  for (int64_t d = x.dim() - 1; d > 0 && x.row_length() > 0; --d) {
    ADAMIX_CHECK(grid.add(x.sizes[d], masks.sizes[d + 1]), "x has too many axes for a mask");
  }
  call.expect_device(masks);
  if (boolean && masks.is_dense(Order::Contiguous)) return {grid, masks.data(), true};
  return {grid, call.dense(masks, boolean ? DType::UInt8 : accumulation_type(x.dtype)), boolean};
}

Tensor mask_mix(Tensor x_, Tensor index, Tensor weights) {
  const Argument x("x", x_);
  Call call(x);
  x.expect_data().expect_rows();
  const Plan plan = call.plan({"index", index}, x.sizes[0]);
  const Masks masks = make_masks(call, {"weights", weights}, x, plan);
  const Rows rows = call.rows(x, Order::Contiguous);
  const Argument out = call.empty(with_rows(x.sizes, plan.rows), x.dtype);
  if (out.numel() > 0)
    call.kernels.mask_mix({x.dtype, rows, plan, masks, out.mutable_data()}, call);
  return out.tensor;
}

// x's values are needed for the weights' gradient alone, so its row count comes apart.
std::tuple<Tensor, Tensor> mask_mix_backward(Tensor grad_, std::optional<Tensor> x, Tensor index,
                                             Tensor weights_, int64_t sources, bool to_x) {
  const Argument grad("grad", grad_), weights("weights", weights_);
  Call call(grad);
  grad.expect_floating().expect_rows();
  ADAMIX_CHECK(sources >= 0, "sources must be at least 0, got ", sources);
  const Plan plan = call.plan({"index", index}, sources);
  grad.expect_shape(with_rows(grad.sizes, plan.rows));
  const DType dtype = grad.dtype, sum_type = accumulation_type(dtype);
  const Masks masks = make_masks(call, weights, grad, plan);
  MaskMixBackwardArgs args{dtype,  call.rows(grad, Order::Contiguous), {}, plan, masks, nullptr,
                           nullptr};
  const auto x_sizes = with_rows(grad.sizes, sources);
  if (x)
    args.x =
        call.rows(Argument("x", *x).expect_dtype(dtype).expect_shape(x_sizes), Order::Contiguous);

  const bool no_terms = grad.numel() == 0;
  const Argument grad_x = to_x ? call.sum(x_sizes, dtype, no_terms) : call.nothing(dtype);
  const Argument grad_masks =
      x ? call.sum(weights.sizes, sum_type, no_terms) : call.nothing(sum_type);
  if (to_x) args.grad_x = grad_x.mutable_data();
  if (x) args.grad_masks = grad_masks.mutable_data();
  if (!no_terms) call.kernels.mask_mix_backward(args, call);
  return {grad_x.tensor, grad_masks.tensor};
}

}  // namespace

ADAMIX_REGISTER("_mask_mix", mask_mix)
ADAMIX_REGISTER("_mask_mix_backward", mask_mix_backward)

}  // namespace adamix
