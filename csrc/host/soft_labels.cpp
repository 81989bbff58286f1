#include "host/targets.h"

namespace adamix {
namespace {

Tensor soft_labels(Tensor labels, Tensor index, Tensor weights_, int64_t classes, double smoothing,
                   int64_t ignore_index) {
  const Argument weights("weights", weights_);
  Call call(weights);
  const Targets targets = make_targets(call, {"labels", labels}, {"index", index}, weights, classes,
                                       smoothing, ignore_index, weights.dtype);
  const Argument out = call.empty({targets.plan.rows, classes}, weights.dtype);
  if (out.numel() > 0) call.kernels.soft_labels({weights.dtype, targets, out.mutable_data()}, call);
  return out.tensor;
}

Tensor soft_labels_backward(Tensor grad_, Tensor labels, Tensor index, Tensor weights,
                            double smoothing, int64_t ignore_index) {
  const Argument grad("grad", grad_);
  Call call(grad);
  const int64_t classes = grad.expect_floating().expect_dim(2, "(B, C)").sizes[1];
  const Targets targets =
      make_targets(call, {"labels", labels}, {"index", index}, {"weights", weights}, classes,
                   smoothing, ignore_index, grad.dtype);
  const Rows rows = call.rows(grad.expect_shape({targets.plan.rows, classes}), Order::Contiguous);
  const Argument out =
      call.empty({targets.plan.rows, targets.plan.fold}, accumulation_type(grad.dtype));
  if (out.numel() > 0) {
    call.kernels.soft_labels_backward({grad.dtype, targets, rows, out.mutable_data()}, call);
  }
  return out.tensor;
}

}  // namespace

ADAMIX_REGISTER("_soft_labels", soft_labels)
ADAMIX_REGISTER("_soft_labels_backward", soft_labels_backward)

}  // namespace adamix
