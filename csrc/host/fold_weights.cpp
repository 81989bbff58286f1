#include "host/call.h"

namespace adamix {
namespace {

int64_t count_steps(const Argument& gammas) {
  const int64_t steps = gammas.expect_floating().expect_dim(2, "(B, k - 1)").sizes[1];
  ADAMIX_CHECK(steps < INT32_MAX, "gammas must have under 2^31 - 1 columns, got ", steps);
  return steps;
}

Tensor fold_weights(Tensor gammas_) {
  const Argument gammas("gammas", gammas_);
  Call call(gammas);
  const int64_t steps = count_steps(gammas), rows = gammas.sizes[0];
  const Argument out = call.empty({rows, steps + 1}, accumulation_type(gammas.dtype));
  const FoldWeightsArgs args{gammas.dtype, rows, steps, call.dense(gammas, gammas.dtype),
                             out.mutable_data()};
  if (rows > 0) call.kernels.fold_weights(args, call);
  return out.tensor;
}

Tensor fold_weights_backward(Tensor grad_, Tensor gammas_) {
  const Argument gammas("gammas", gammas_), grad("grad", grad_);
  Call call(gammas);
  const int64_t steps = count_steps(gammas), rows = gammas.sizes[0];
  const DType sum_type = accumulation_type(gammas.dtype);
  grad.expect_floating().expect_shape({rows, steps + 1});
  const Argument out = call.empty(gammas.sizes, sum_type);
  const FoldWeightsBackwardArgs args{
      gammas.dtype,      rows, steps, call.dense(gammas, gammas.dtype), call.dense(grad, sum_type),
      out.mutable_data()};
  if (out.numel() > 0) call.kernels.fold_weights_backward(args, call);
  return out.tensor;
}

}  // namespace

ADAMIX_REGISTER("_fold_weights", fold_weights)
ADAMIX_REGISTER("_fold_weights_backward", fold_weights_backward)

}  // namespace adamix
