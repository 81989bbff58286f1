#include "host/targets.h"

namespace adamix {
namespace {

CrossEntropyInputs make_inputs(Call& call, const Argument& logits, const Tensor& labels,
                               const Tensor& index, const Tensor& weights, double smoothing,
                               int64_t ignore_index, int64_t reduction,
                               const std::optional<Tensor>& class_weight) {
  const int64_t classes = logits.expect_floating().expect_dim(2, "(B, C)").sizes[1];
  ADAMIX_CHECK(classes >= 1, "logits must have at least one class, got shape ",
               describe(logits.sizes));
  ADAMIX_CHECK(reduction >= 0 && reduction <= 2, "reduction must be 0, 1 or 2, got ", reduction);
  const Targets targets =
      make_targets(call, {"labels", labels}, {"index", index}, {"weights", weights}, classes,
                   smoothing, ignore_index, logits.dtype);
  logits.expect_shape({targets.plan.rows, classes});
  CrossEntropyInputs inputs{logits.dtype,
                            call.rows(logits, Order::Contiguous),
                            targets,
                            {},
                            static_cast<Reduction>(reduction)};
  if (class_weight) {
    const Argument weight("class_weight", *class_weight);
    const bool by_row = weight.dim() == 2;
    weight.expect_floating().expect_shape(logits.sizes.slice(by_row ? 0 : 1));
    inputs.class_weight = {call.dense(weight, accumulation_type(logits.dtype)),
                           by_row ? classes : 0};
  }
  return inputs;
}

Sizes loss_sizes(const CrossEntropyInputs& inputs) {
  return {&inputs.targets.plan.rows, inputs.reduction == Reduction::None ? 1u : 0u};
}

std::tuple<Tensor, Tensor> mix_cross_entropy(Tensor logits_, Tensor labels, Tensor index,
                                             Tensor weights, double smoothing, int64_t ignore_index,
                                             int64_t reduction,
                                             std::optional<Tensor> class_weight) {
  const Argument logits("logits", logits_);
  Call call(logits);
  const auto inputs = make_inputs(call, logits, labels, index, weights, smoothing, ignore_index,
                                  reduction, class_weight);
  const int64_t rows = inputs.targets.plan.rows;
  const DType sum_type = accumulation_type(logits.dtype);
  const Argument loss = call.sum(loss_sizes(inputs), sum_type, rows == 0);
  const Argument stats = call.sum({rows + 1, kStatsWidth}, sum_type, rows == 0);
  if (rows > 0)
    call.kernels.mix_cross_entropy({inputs, loss.mutable_data(), stats.mutable_data()}, call);
  return {loss.tensor, stats.tensor};
}

std::tuple<Tensor, Tensor> mix_cross_entropy_backward(Tensor grad, Tensor stats, Tensor logits_,
                                                      Tensor labels, Tensor index, Tensor weights,
                                                      double smoothing, int64_t ignore_index,
                                                      int64_t reduction,
                                                      std::optional<Tensor> class_weight,
                                                      bool to_logits, bool to_weights) {
  const Argument logits("logits", logits_);
  Call call(logits);
  const auto inputs = make_inputs(call, logits, labels, index, weights, smoothing, ignore_index,
                                  reduction, class_weight);
  const Plan& plan = inputs.targets.plan;
  const DType sum_type = accumulation_type(logits.dtype);
  const Argument grad_logits =
      to_logits ? call.empty(logits.sizes, logits.dtype) : call.nothing(logits.dtype);
  const Argument grad_weights =
      to_weights ? call.empty({plan.rows, plan.fold}, sum_type) : call.nothing(sum_type);
  const CrossEntropyBackwardArgs args{
      inputs,
      call.dense(Argument("grad", grad).expect_floating().expect_shape(loss_sizes(inputs)),
                 sum_type),
      call.dense(
          Argument("stats", stats).expect_floating().expect_shape({plan.rows + 1, kStatsWidth}),
          sum_type),
      to_logits ? grad_logits.mutable_data() : nullptr,
      to_weights ? grad_weights.mutable_data() : nullptr};
  if (plan.rows > 0) call.kernels.mix_cross_entropy_backward(args, call);
  return {grad_logits.tensor, grad_weights.tensor};
}

}  // namespace

ADAMIX_REGISTER("_mix_cross_entropy", mix_cross_entropy)
ADAMIX_REGISTER("_mix_cross_entropy_backward", mix_cross_entropy_backward)

}  // namespace adamix
