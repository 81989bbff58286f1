#include "host/targets.h"

namespace adamix {
namespace {

// A position's classes lie side by side.
Tensor soft_labels(Tensor labels_, Tensor index, Tensor weights_, std::optional<Tensor> boxes,
                   int64_t classes, double smoothing, int64_t ignore_index) {
  const Argument labels("labels", labels_), weights("weights", weights_);
  Call call(weights);
  const Targets targets = make_targets(call, labels, {"index", index}, weights, boxes, classes,
                                       smoothing, ignore_index, weights.dtype);
  const Argument out = call.empty(score_sizes(targets, labels), weights.dtype, Order::ChannelsLast);
  ADAMIX_CHECK(classes <= INT32_MAX, "num_classes must be under 2^31, got ", classes);
  if (out.numel() > 0) call.kernels.soft_labels({weights.dtype, targets, out.mutable_data()}, call);
  return out.tensor;
}

Tensor soft_labels_backward(Tensor grad_, Tensor labels_, Tensor index, Tensor weights,
                            std::optional<Tensor> boxes, double smoothing, int64_t ignore_index) {
  const Argument grad("grad", grad_), labels("labels", labels_);
  Call call(grad);
  const int64_t classes = grad.expect_floating().expect_classes();
  const Targets targets = make_targets(call, labels, {"index", index}, {"weights", weights}, boxes,
                                       classes, smoothing, ignore_index, grad.dtype);
  grad.expect_shape(score_sizes(targets, labels));
  const Rows rows = grad.dim() == 2
                        ? call.rows(grad, Order::Contiguous)
                        : Rows{call.dense(grad, grad.dtype, Order::ChannelsLast), classes};
  const Argument out = empty_grad_weights(call, targets, grad.dtype);
  if (out.numel() > 0) {
    call.kernels.soft_labels_backward({grad.dtype, targets, rows, out.mutable_data()}, call);
  }
  return out.tensor;
}

}  // namespace

ADAMIX_REGISTER("_soft_labels", soft_labels)
ADAMIX_REGISTER("_soft_labels_backward", soft_labels_backward)

}  // namespace adamix
