#include "host/call.h"

namespace adamix {
namespace {

// Whether (N, H, W, C) lies in memory as a contiguous (N, C, H, W) does.
bool lies_in_planes(const Argument& images) {
  const Sizes sizes = images.sizes, strides = images.strides;
  return (sizes[2] == 1 || strides[2] == 1) && (sizes[1] == 1 || strides[1] == sizes[2]) &&
         strides[3] == sizes[1] * sizes[2];
}

void read_images(Call& call, const Argument& images, LoadBatchArgs& args) {
  const Sizes sizes = images.expect_data().expect_dim(4, "(N, H, W, C)").sizes;
  ADAMIX_CHECK(images.dtype != DType::Float64, "images must not be float64");
  ADAMIX_CHECK(images.row_length() >= 1 && images.row_length() <= 1 << 30,
               "an image must have 1 to 2^30 values, got shape ", describe(sizes));
  const bool planes = lies_in_planes(images);
  args.image_type = images.dtype, args.image_count = sizes[0];
  args.images =
      planes ? Rows{images.data(), images.strides[0]} : call.rows(images, Order::Contiguous);
  args.interleaved_in = !planes && sizes[3] > 1;
  args.height = static_cast<int32_t>(sizes[1]), args.width = static_cast<int32_t>(sizes[2]);
  args.channels = static_cast<int32_t>(sizes[3]);
}

void read_plan(Call& call, const std::optional<Tensor>& rows, const std::optional<Tensor>& index,
               const std::optional<Tensor>& weights, const std::optional<Tensor>& boxes,
               LoadBatchArgs& args) {
  int64_t sources = args.image_count;
  if (rows) {
    const Argument chosen("rows", *rows);
    sources = chosen.expect_dim(1, "(B,)").sizes[0];
    args.rows = call.ints(chosen);
    call.expect_range("rows", args.rows, sources, args.image_count, "the images");
  }
  ADAMIX_CHECK(index.has_value() == weights.has_value() && (index || !boxes),
               "index and weights must be given together, and boxes with them");
  args.plan = index ? call.plan({"index", *index}, {"weights", *weights}, sources, DType::Float32)
                    : Plan{{}, nullptr, sources, 1, sources};
  ADAMIX_CHECK(args.plan.rows <= INT32_MAX, "a batch must have under 2^31 rows, got ",
               args.plan.rows);
  if (!boxes) return;
  args.boxes = call.ints(Argument("boxes", *boxes).expect_shape({args.plan.rows, 4}));
  ADAMIX_CHECK(args.plan.fold == 2, "index must have 2 columns for CutMix, got ", args.plan.fold);
}

Tensor load_batch(Tensor images_, std::optional<Tensor> rows, Tensor mean, Tensor std,
                  std::optional<Tensor> key, int64_t pad, bool flip, ScalarType out_type,
                  std::optional<Tensor> index, std::optional<Tensor> weights,
                  std::optional<Tensor> boxes, double erase, std::optional<double> erase_value,
                  double noise_std, bool channels_last) {
  const Argument images("images", images_);
  Call call(images);
  LoadBatchArgs args{};
  read_images(call, images, args);
  read_plan(call, rows, index, weights, boxes, args);
  args.dtype = dtype_of(out_type);
  ADAMIX_CHECK(is_floating(args.dtype) && args.dtype != DType::Float64,
               "dtype must be float32, float64, float16 or bfloat16, got ", describe(args.dtype));
  const auto per_channel = [&](const Argument& values) {
    return static_cast<const float*>(
        call.dense(values.expect_floating().expect_shape({args.channels}), DType::Float32));
  };
  args.mean = per_channel({"mean", mean}), args.std = per_channel({"std", std});

  ADAMIX_CHECK(pad >= 0 && pad <= 1 << 20, "pad must lie in [0, 2^20], got ", pad);
  ADAMIX_CHECK(erase >= 0 && erase <= 1, "erase must lie in [0, 1], got ", erase);
  ADAMIX_CHECK(noise_std >= 0 && std::isfinite(noise_std),
               "noise_std must be finite and at least 0, got ", noise_std);
  if (pad > 0 || flip || erase > 0 || noise_std > 0) {
    ADAMIX_CHECK(key, "key must be given for a random step, got None");
    args.key = call.key({"key", *key});
  }
  args.pad = static_cast<int32_t>(pad), args.flip = flip;
  args.erase = static_cast<float>(erase), args.noise_std = static_cast<float>(noise_std);
  // Noise on top of a box of noise is one draw with both variances.
  args.erase_value = static_cast<float>(erase_value.value_or(0));
  args.erase_std = static_cast<float>(erase_value ? noise_std : std::hypot(1.0, noise_std));

  const Argument out =
      call.empty({args.plan.rows, args.channels, args.height, args.width}, args.dtype,
                 channels_last ? Order::ChannelsLast : Order::Contiguous);
  args.interleaved_out = channels_last && args.channels > 1, args.out = out.mutable_data();
  if (args.plan.rows > 0) call.kernels.load_batch(args, call);
  return out.tensor;
}

}  // namespace

ADAMIX_REGISTER("_load_batch", load_batch)

}  // namespace adamix
