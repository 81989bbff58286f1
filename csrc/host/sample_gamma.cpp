#include "host/call.h"

namespace adamix {
namespace {

int64_t count_rows(const Argument& logits) {
  const int64_t rows = logits.expect_floating().expect_dim(2, "(B, 3)").sizes[0];
  logits.expect_shape({rows, 3});
  ADAMIX_CHECK(rows <= INT32_MAX, "logits must have under 2^31 rows, got ", rows);
  return rows;
}

std::tuple<Tensor, Tensor, Tensor> sample_gamma(Tensor logits_, Tensor key) {
  const Argument logits("logits", logits_);
  Call call(logits);
  const int64_t rows = count_rows(logits);
  const auto column = [&] { return call.empty({rows}, accumulation_type(logits.dtype)); };
  const Argument gamma = column(), alpha = column(), delta = column();
  const SampleGammaArgs args{logits.dtype,
                             rows,
                             call.dense(logits, logits.dtype),
                             call.key({"key", key}),
                             gamma.mutable_data(),
                             alpha.mutable_data(),
                             delta.mutable_data()};
  if (rows > 0) call.kernels.sample_gamma(args, call);
  return {gamma.tensor, alpha.tensor, delta.tensor};
}

Tensor sample_gamma_backward(std::optional<Tensor> grad_gamma, std::optional<Tensor> grad_alpha,
                             std::optional<Tensor> grad_delta, Tensor logits_, Tensor key) {
  const Argument logits("logits", logits_);
  Call call(logits);
  const int64_t rows = count_rows(logits);
  const auto column = [&](const char* name, const std::optional<Tensor>& grad) -> const void* {
    if (!grad) return nullptr;
    return call.dense(Argument(name, *grad).expect_floating().expect_shape({rows}),
                      accumulation_type(logits.dtype));
  };
  const Argument out = call.empty(logits.sizes, logits.dtype);
  const SampleGammaBackwardArgs args{logits.dtype,
                                     rows,
                                     call.dense(logits, logits.dtype),
                                     call.key({"key", key}),
                                     column("grad_gamma", grad_gamma),
                                     column("grad_alpha", grad_alpha),
                                     column("grad_delta", grad_delta),
                                     out.mutable_data()};
  if (rows > 0) call.kernels.sample_gamma_backward(args, call);
  return out.tensor;
}

}  // namespace

ADAMIX_REGISTER("_sample_gamma", sample_gamma)
ADAMIX_REGISTER("_sample_gamma_backward", sample_gamma_backward)

}  // namespace adamix
