// mix_cross_entropy and soft_cross_entropy, which share their kernels.
#include "host/targets.h"

namespace adamix {
namespace {

// adamix_ext/layout.py must agree, for the fake kernels.
Order class_order(const Argument& logits) {
  return logits.strides[1] == 1 ? Order::ChannelsLast : Order::Contiguous;
}

// `rows` are shaped as the logits, and lie in their order.
Scores scores(Rows rows, const Argument& logits) {
  const int64_t classes = logits.sizes[1], positions = logits.row_length() / classes;
  const bool adjacent = class_order(logits) == Order::ChannelsLast || positions == 1;
  return {rows.data, rows.stride, adjacent ? classes : 1, adjacent ? 1 : positions};
}

CrossEntropyInputs make_inputs(Call& call, const Argument& logits, const Targets& targets,
                               Scores mass_factors, int64_t reduction) {
  ADAMIX_CHECK(reduction >= 0 && reduction <= 3, "reduction must lie in [0, 3], got ", reduction);
  ADAMIX_CHECK(targets.classes <= INT32_MAX, "logits must have under 2^31 classes, got ",
               targets.classes);
  return {logits.dtype,
          scores(call.rows(logits, class_order(logits)), logits),
          targets,
          mass_factors,
          static_cast<Reduction>(reduction),
          nullptr};
}

CrossEntropyInputs labelled(Call& call, const Argument& logits, const Argument& labels,
                            const Tensor& index, const Tensor& weights,
                            const std::optional<Tensor>& boxes, double smoothing,
                            int64_t ignore_index, int64_t reduction,
                            const std::optional<Tensor>& class_weight) {
  const int64_t classes = logits.expect_floating().expect_classes();
  const Targets targets = make_targets(call, labels, {"index", index}, {"weights", weights}, boxes,
                                       classes, smoothing, ignore_index, logits.dtype);
  logits.expect_shape(score_sizes(targets, labels));
  Scores scales;
  if (class_weight) {
    const Argument weight("class_weight", *class_weight);
    const bool by_sample = weight.dim() == 2;
    weight.expect_floating().expect_shape(logits.sizes.slice(!by_sample, 1 + by_sample));
    scales = {call.dense(weight, accumulation_type(logits.dtype)), by_sample ? classes : 0, 0, 1};
  }
  return make_inputs(call, logits, targets, scales, reduction);
}

CrossEntropyInputs dense(Call& call, const Argument& logits, const Argument& target,
                         int64_t reduction) {
  const int64_t classes = logits.expect_floating().expect_classes();
  target.expect_floating().expect_shape(logits.sizes);
  Targets targets{};
  targets.plan.rows = logits.sizes[0], targets.positions = logits.row_length() / classes;
  targets.classes = classes, targets.floor_share = 1;
  const void* mass = call.dense(target, accumulation_type(logits.dtype), class_order(logits));
  return make_inputs(call, logits, targets, scores({mass, logits.row_length()}, logits), reduction);
}

std::vector<int64_t> loss_sizes(const CrossEntropyInputs& inputs, const Argument& logits) {
  if (inputs.reduction != Reduction::None) return {};
  return with_rows(logits.sizes.slice(1), logits.sizes[0]);
}

std::tuple<Tensor, Tensor> forward(Call& call, CrossEntropyInputs inputs, const Argument& logits) {
  const int64_t rows = inputs.targets.rows();
  const DType sum_type = accumulation_type(logits.dtype);
  const Argument loss = call.sum(loss_sizes(inputs, logits), sum_type, rows == 0);
  const Argument stats = call.sum({kStatsFields, rows + 1}, sum_type, rows == 0);
  inputs.stats = stats.mutable_data();
  if (rows > 0) call.kernels.mix_cross_entropy({inputs, loss.mutable_data()}, call);
  return {loss.tensor, stats.tensor};
}

// Returns the logits' gradient, and fills any `grad_weights`.
Tensor backward(Call& call, CrossEntropyInputs inputs, const Argument& logits, const Argument& grad,
                const Argument& stats, bool to_logits, void* grad_weights) {
  const int64_t rows = inputs.targets.rows();
  const DType sum_type = accumulation_type(logits.dtype);
  const Argument out = to_logits ? call.empty(logits.sizes, logits.dtype, class_order(logits))
                                 : call.nothing(logits.dtype);
  stats.expect_floating().expect_shape({kStatsFields, rows + 1});
  inputs.stats = const_cast<void*>(call.dense(stats, sum_type));
  const CrossEntropyBackwardArgs args{
      inputs, call.dense(grad.expect_floating().expect_shape(loss_sizes(inputs, logits)), sum_type),
      scores({to_logits ? out.mutable_data() : nullptr, logits.row_length()}, logits),
      grad_weights};
  if (rows > 0) call.kernels.mix_cross_entropy_backward(args, call);
  return out.tensor;
}

std::tuple<Tensor, Tensor> mix_cross_entropy(Tensor logits_, Tensor labels, Tensor index,
                                             Tensor weights, std::optional<Tensor> boxes,
                                             std::optional<Tensor> class_weight, double smoothing,
                                             int64_t ignore_index, int64_t reduction) {
  const Argument logits("logits", logits_);
  Call call(logits);
  return forward(call,
                 labelled(call, logits, {"labels", labels}, index, weights, boxes, smoothing,
                          ignore_index, reduction, class_weight),
                 logits);
}

std::tuple<Tensor, Tensor> mix_cross_entropy_backward(
    Tensor grad, Tensor stats, Tensor logits_, Tensor labels, Tensor index, Tensor weights,
    std::optional<Tensor> boxes, std::optional<Tensor> class_weight, double smoothing,
    int64_t ignore_index, int64_t reduction, bool to_logits, bool to_weights) {
  const Argument logits("logits", logits_);
  Call call(logits);
  const auto inputs = labelled(call, logits, {"labels", labels}, index, weights, boxes, smoothing,
                               ignore_index, reduction, class_weight);
  const Argument grad_weights = to_weights ? empty_grad_weights(call, inputs.targets, logits.dtype)
                                           : call.nothing(accumulation_type(logits.dtype));
  return {backward(call, inputs, logits, {"grad", grad}, {"stats", stats}, to_logits,
                   to_weights ? grad_weights.mutable_data() : nullptr),
          grad_weights.tensor};
}

std::tuple<Tensor, Tensor> soft_cross_entropy(Tensor logits_, Tensor target, int64_t reduction) {
  const Argument logits("logits", logits_);
  Call call(logits);
  return forward(call, dense(call, logits, {"target", target}, reduction), logits);
}

Tensor soft_cross_entropy_backward(Tensor grad, Tensor stats, Tensor logits_, Tensor target,
                                   int64_t reduction) {
  const Argument logits("logits", logits_);
  Call call(logits);
  return backward(call, dense(call, logits, {"target", target}, reduction), logits, {"grad", grad},
                  {"stats", stats}, true, nullptr);
}

}  // namespace

ADAMIX_REGISTER("_mix_cross_entropy", mix_cross_entropy)
ADAMIX_REGISTER("_mix_cross_entropy_backward", mix_cross_entropy_backward)
ADAMIX_REGISTER("_soft_cross_entropy", soft_cross_entropy)
ADAMIX_REGISTER("_soft_cross_entropy_backward", soft_cross_entropy_backward)

}  // namespace adamix
