#include <algorithm>

#include "host/call.h"

namespace adamix {
namespace {

// Beyond these bounds the weights no longer change in float32.
float concentration(const char* name, double alpha) {
  ADAMIX_CHECK(alpha > 0, name, " must be above 0, got ", alpha);
  return static_cast<float>(smaller(larger(alpha, 1e-30), 1e30));
}

float probability(const char* name, double value) {
  ADAMIX_CHECK(value >= 0 && value <= 1, name, " must lie in [0, 1], got ", value);
  return static_cast<float>(value);
}

// Allocates index and weights, and draws them, with any boxes that `args` points to.
std::tuple<Tensor, Tensor> draw_plan(Call& call, const Argument& key,
                                     const std::optional<Tensor>& prob_scale, SamplePlanArgs args) {
  const Argument index = call.empty({args.rows, args.fold}, DType::Int64);
  const Argument weights = call.empty({args.rows, args.fold}, DType::Float32);
  args.key = call.key(key);
  if (prob_scale) {
    const Argument scale("prob_scale", *prob_scale);
    args.prob_scale = static_cast<const float*>(
        call.dense(scale.expect_floating().expect_shape({}), DType::Float32));
  }
  args.index = static_cast<int64_t*>(index.mutable_data());
  args.weights = static_cast<float*>(weights.mutable_data());
  if (args.rows > 0) call.kernels.sample_plan(args, call);
  return {index.tensor, weights.tensor};
}

SamplePlanArgs plan_args(int64_t n, int64_t fold, bool per_sample, double prob) {
  ADAMIX_CHECK(n >= 0 && n <= INT32_MAX, "n must lie in [0, 2^31), got ", n);
  ADAMIX_CHECK(fold >= 1 && fold <= INT32_MAX, "fold must lie in [1, 2^31), got ", fold);
  SamplePlanArgs args{};
  args.rows = n, args.fold = fold, args.per_sample = per_sample;
  args.prob = probability("prob", prob);
  return args;
}

std::tuple<Tensor, Tensor> sample_plan(int64_t n, int64_t fold, double alpha, Tensor key_,
                                       bool per_sample, double prob,
                                       std::optional<Tensor> prob_scale) {
  const Argument key("key", key_);
  Call call(key);
  SamplePlanArgs args = plan_args(n, fold, per_sample, prob);
  args.alpha = concentration("alpha", alpha);
  return draw_plan(call, key, prob_scale, args);
}

std::tuple<Tensor, Tensor, Tensor> sample_cutmix_plan(int64_t n, int64_t height, int64_t width,
                                                      double alpha, Tensor key_, bool per_sample,
                                                      double prob, double mixup_alpha,
                                                      double cutmix_prob, int64_t depth,
                                                      int64_t cut_axes,
                                                      std::optional<Tensor> prob_scale) {
  const Argument key("key", key_);
  Call call(key);
  const int64_t sizes[] = {depth, height, width};
  ADAMIX_CHECK(std::ranges::min(sizes) >= 1 && std::ranges::max(sizes) <= 1 << 23,
               "depth, height and width must lie in [1, 2^23], got ", describe(sizes));
  ADAMIX_CHECK(cut_axes >= 1 && cut_axes <= 3, "cut_axes must be 1, 2 or 3, got ", cut_axes);
  ADAMIX_CHECK((cut_axes == 3 || depth == 1) && (cut_axes > 1 || height == 1),
               "a depth above 1 needs cut_axes=3, and a height above 1 at least 2, got cut_axes=",
               cut_axes, " for ", describe(sizes));
  SamplePlanArgs args = plan_args(n, 2, per_sample, prob);
  args.cutmix_alpha = concentration("alpha", alpha);
  args.alpha = concentration("mixup_alpha", mixup_alpha);
  args.cutmix_prob = probability("cutmix_prob", cutmix_prob);
  args.cut_axes = static_cast<int>(cut_axes);
  std::copy(sizes + 3 - cut_axes, sizes + 3, args.sizes);
  const Argument boxes = call.empty({n, 2 * cut_axes}, DType::Int32);
  args.boxes = static_cast<int32_t*>(boxes.mutable_data());
  return std::tuple_cat(draw_plan(call, key, prob_scale, args), std::tuple(boxes.tensor));
}

}  // namespace

ADAMIX_REGISTER("_sample_plan", sample_plan)
ADAMIX_REGISTER("_sample_cutmix_plan", sample_cutmix_plan)

}  // namespace adamix
