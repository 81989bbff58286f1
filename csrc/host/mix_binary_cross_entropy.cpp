#include "host/targets.h"

namespace adamix {
namespace {

// Logits whose classes don't lie side by side are copied.
BinaryCrossEntropyInputs make_inputs(Call& call, const Argument& logits, const Argument& labels,
                                     const Tensor& index, const Tensor& weights,
                                     const std::optional<Tensor>& boxes,
                                     const std::optional<Tensor>& pos_weight, double smoothing,
                                     int64_t ignore_index) {
  const int64_t classes = logits.expect_floating().expect_classes();
  ADAMIX_CHECK(classes <= INT32_MAX, "logits must have under 2^31 classes, got ", classes);
  const Targets targets = make_targets(call, labels, {"index", index}, {"weights", weights}, boxes,
                                       classes, smoothing, ignore_index, logits.dtype);
  logits.expect_shape(score_sizes(targets, labels));
  BinaryCrossEntropyInputs inputs{
      logits.dtype, call.dense(logits, logits.dtype, Order::ChannelsLast), targets, nullptr};
  if (pos_weight) {
    const Argument weight("pos_weight", *pos_weight);
    inputs.pos_weight = call.dense(weight.expect_floating().expect_shape({classes}),
                                   accumulation_type(logits.dtype));
  }
  return inputs;
}

// Returns the loss, and what its sum was divided by.
std::tuple<Tensor, Tensor> mix_binary_cross_entropy(Tensor logits_, Tensor labels, Tensor index,
                                                    Tensor weights, std::optional<Tensor> boxes,
                                                    std::optional<Tensor> pos_weight,
                                                    double smoothing, int64_t ignore_index,
                                                    bool mean) {
  const Argument logits("logits", logits_);
  Call call(logits);
  const auto inputs = make_inputs(call, logits, {"labels", labels}, index, weights, boxes,
                                  pos_weight, smoothing, ignore_index);
  const DType sum_type = accumulation_type(logits.dtype);
  const bool no_rows = inputs.targets.rows() == 0;
  const Argument loss = call.sum({}, sum_type, no_rows), divisor = call.sum({}, sum_type, no_rows);
  if (!no_rows) {
    call.kernels.mix_binary_cross_entropy(
        {inputs, mean, loss.mutable_data(), divisor.mutable_data()}, call);
  }
  return {loss.tensor, divisor.tensor};
}

Tensor mix_binary_cross_entropy_backward(Tensor grad, Tensor divisor, Tensor logits_, Tensor labels,
                                         Tensor index, Tensor weights, std::optional<Tensor> boxes,
                                         std::optional<Tensor> pos_weight, double smoothing,
                                         int64_t ignore_index) {
  const Argument logits("logits", logits_);
  Call call(logits);
  const auto inputs = make_inputs(call, logits, {"labels", labels}, index, weights, boxes,
                                  pos_weight, smoothing, ignore_index);
  const auto number = [&](const Argument& value) {
    return call.dense(value.expect_floating().expect_shape({}), accumulation_type(logits.dtype));
  };
  const Argument out = call.empty(logits.sizes, logits.dtype, Order::ChannelsLast);
  const BinaryCrossEntropyBackwardArgs args{inputs, number({"grad", grad}),
                                            number({"divisor", divisor}), out.mutable_data()};
  if (out.numel() > 0) call.kernels.mix_binary_cross_entropy_backward(args, call);
  return out.tensor;
}

}  // namespace

ADAMIX_REGISTER("_mix_binary_cross_entropy", mix_binary_cross_entropy)
ADAMIX_REGISTER("_mix_binary_cross_entropy_backward", mix_binary_cross_entropy_backward)

}  // namespace adamix
