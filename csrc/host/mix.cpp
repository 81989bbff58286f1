// mix and cutmix, which share their checks and their `out` form.
#include <torch/csrc/stable/ops.h>

#include "host/boxes.h"

namespace adamix {
namespace {

MixArgs mix_args(Call& call, const Argument& x, const Argument& index, const Argument& weights) {
  x.expect_data().expect_rows();
  const Plan plan = call.plan(index, weights, x.sizes[0], x.dtype);
  return {x.dtype, call.rows(x, x.order()), plan, x.row_length(), nullptr};
}

CutMixArgs cutmix_args(Call& call, const Argument& x, const Argument& index,
                       const Argument& weights, const Argument& boxes) {
  const MixArgs base = mix_args(call, x, index, weights);
  return {base, make_boxes(call, boxes, x, x.order(), base.plan)};
}

bool overlap(const Argument& a, const Argument& b) {
  const auto begin = [](const Argument& t) { return reinterpret_cast<uintptr_t>(t.data()); };
  const auto end = [&](const Argument& t) {
    int64_t last = 0;
    for (int64_t d = 0; d < t.dim(); ++d) last += (t.sizes[d] - 1) * t.strides[d];
    return begin(t) + (last + 1) * t.tensor.element_size();
  };
  return a.numel() > 0 && b.numel() > 0 && begin(a) < end(b) && begin(b) < end(a);
}

template <class Args>
using Kernel = void (*)(const Args&, Context&);

template <class Args>
Tensor write_new(Call& call, Kernel<Args> kernel, Args args, const Argument& x) {
  const Argument out = call.empty(with_rows(x.sizes, args.plan.rows), x.dtype, x.order());
  args.out = out.mutable_data();
  if (out.numel() > 0) kernel(args, call);
  return out.tensor;
}

// The kernels write straight into a dense `out` that is x itself, or apart from every input.
template <class Args>
void write_into(Call& call, Kernel<Args> kernel, Args args, const Argument& x, Argument out,
                std::initializer_list<Argument> plan) {
  call.expect_device(out.expect_dtype(x.dtype).expect_shape(with_rows(x.sizes, args.plan.rows)));
  if (out.numel() == 0) return;
  ADAMIX_CHECK(!out.may_overlap_itself(),
               "out must not be an expanded view, or one whose elements share memory, got strides ",
               describe(out.strides), " for shape ", describe(out.sizes));
  args.out = out.mutable_data();
  const bool same = args.out == x.data() && x.is_dense(x.order()) && x.sizes.equals(out.sizes);
  if (same) args.x.data = args.out;  // copy-on-write may just have moved it
  bool direct = out.is_dense(x.order()) && (same || !overlap(x, out));
  for (const Argument& part : plan) direct = direct && !overlap(part, out);
  if (direct) return kernel(args, call);
  torch::stable::copy_(out.tensor, write_new(call, kernel, args, x), false);
}

Tensor mix(Tensor x_, Tensor index, Tensor weights) {
  const Argument x("x", x_);
  Call call(x);
  return write_new(call, call.kernels.mix,
                   mix_args(call, x, {"index", index}, {"weights", weights}), x);
}

void mix_into(Tensor x_, Tensor index_, Tensor weights_, Tensor out) {
  const Argument x("x", x_), index("index", index_), weights("weights", weights_);
  Call call(x);
  write_into(call, call.kernels.mix, mix_args(call, x, index, weights), x, {"out", out},
             {index, weights});
}

Tensor cutmix(Tensor x_, Tensor index, Tensor weights, Tensor boxes) {
  const Argument x("x", x_);
  Call call(x);
  const auto args = cutmix_args(call, x, {"index", index}, {"weights", weights}, {"boxes", boxes});
  return write_new(call, call.kernels.cutmix, args, x);
}

void cutmix_into(Tensor x_, Tensor index_, Tensor weights_, Tensor boxes_, Tensor out) {
  const Argument x("x", x_), index("index", index_), weights("weights", weights_),
      boxes("boxes", boxes_);
  Call call(x);
  write_into(call, call.kernels.cutmix, cutmix_args(call, x, index, weights, boxes), x,
             {"out", out}, {index, weights, boxes});
}

MixBackwardArgs backward_args(Call& call, const Argument& grad, Order order, const Tensor& index,
                              const Tensor& weights, int64_t sources) {
  grad.expect_floating().expect_rows();
  ADAMIX_CHECK(sources >= 0, "sources must be at least 0, got ", sources);
  const Plan plan = call.plan({"index", index}, {"weights", weights}, sources, grad.dtype);
  grad.expect_shape(with_rows(grad.sizes, plan.rows));
  return {grad.dtype, call.rows(grad, order), {}, plan, grad.row_length(), nullptr, nullptr};
}

// x's values are needed for the weights' gradient alone, so its row count and order come apart.
std::tuple<Tensor, Tensor> mix_backward(Tensor grad_, std::optional<Tensor> x, Tensor index,
                                        Tensor weights, int64_t sources, bool channels_last,
                                        bool to_x) {
  const Argument grad("grad", grad_);
  Call call(grad);
  const Order order = grad.order_if(channels_last);
  MixBackwardArgs args = backward_args(call, grad, order, index, weights, sources);
  const DType dtype = grad.dtype, sum_type = accumulation_type(dtype);
  const auto x_sizes = with_rows(grad.sizes, sources);
  if (x) args.x = call.rows(Argument("x", *x).expect_dtype(dtype).expect_shape(x_sizes), order);

  const bool no_terms = grad.numel() == 0;
  const Argument grad_x = to_x ? call.sum(x_sizes, dtype, no_terms, order) : call.nothing(dtype);
  const Argument grad_weights =
      x ? call.sum({args.plan.rows, args.plan.fold}, sum_type, no_terms) : call.nothing(sum_type);
  if (to_x) args.grad_x = grad_x.mutable_data();
  if (x) args.grad_weights = grad_weights.mutable_data();
  if (!no_terms && (to_x || x)) call.kernels.mix_backward(args, call);
  return {grad_x.tensor, grad_weights.tensor};
}

Tensor cutmix_backward(Tensor grad_, Tensor index, Tensor weights, Tensor boxes, int64_t sources,
                       bool channels_last) {
  const Argument grad("grad", grad_);
  Call call(grad);
  const Order order = grad.order_if(channels_last);
  const MixBackwardArgs base = backward_args(call, grad, order, index, weights, sources);
  CutMixBackwardArgs args{base, make_boxes(call, {"boxes", boxes}, grad, order, base.plan)};
  const Argument grad_x =
      call.sum(with_rows(grad.sizes, sources), grad.dtype, grad.numel() == 0, order);
  args.grad_x = grad_x.mutable_data();
  if (grad.numel() > 0) call.kernels.cutmix_backward(args, call);
  return grad_x.tensor;
}

}  // namespace

ADAMIX_REGISTER("_mix", mix)
ADAMIX_REGISTER("_mix_into", mix_into)
ADAMIX_REGISTER("_mix_backward", mix_backward)
ADAMIX_REGISTER("_cutmix", cutmix)
ADAMIX_REGISTER("_cutmix_into", cutmix_into)
ADAMIX_REGISTER("_cutmix_backward", cutmix_backward)

}  // namespace adamix
