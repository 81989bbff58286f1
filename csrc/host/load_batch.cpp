#include "host/call.h"

namespace adamix {
namespace {

Tensor load_batch(Tensor images_, Tensor rows_, Tensor mean, Tensor std, std::optional<Tensor> key,
                  int64_t pad, bool flip, ScalarType out_type) {
  const Argument images("images", images_), rows("rows", rows_);
  Call call(images);
  const Sizes sizes = images.expect_dtype(DType::UInt8).expect_dim(4, "(N, H, W, C)").sizes;
  const int64_t batch = rows.expect_dim(1, "(B,)").sizes[0];
  const DType dtype = dtype_of(out_type);
  ADAMIX_CHECK(is_floating(dtype) && dtype != DType::Float64,
               "dtype must be float32, float16 or bfloat16, got ", describe(dtype));
  ADAMIX_CHECK(images.row_length() >= 1 && images.row_length() <= 1 << 30,
               "an image must have 1 to 2^30 values, got shape ", describe(sizes));
  ADAMIX_CHECK(pad >= 0 && pad <= 1 << 20, "pad must lie in [0, 2^20], got ", pad);
  const bool random = pad > 0 || flip;
  ADAMIX_CHECK(key || !random, "key must be given with pad or flip, got None");
  const auto per_channel = [&](const Argument& values) {
    return static_cast<const float*>(
        call.dense(values.expect_floating().expect_shape({sizes[3]}), DType::Float32));
  };
  const Ints chosen = call.ints(rows);
  call.expect_range("rows", chosen, batch, sizes[0], "the images");
  const Argument out =
      call.empty({batch, sizes[3], sizes[1], sizes[2]}, dtype, Order::ChannelsLast);
  const LoadBatchArgs args{dtype,
                           call.rows(images, Order::Contiguous),
                           sizes[0],
                           chosen,
                           batch,
                           static_cast<int32_t>(sizes[1]),
                           static_cast<int32_t>(sizes[2]),
                           static_cast<int32_t>(sizes[3]),
                           per_channel({"mean", mean}),
                           per_channel({"std", std}),
                           random ? call.key({"key", *key}) : nullptr,
                           static_cast<int32_t>(pad),
                           flip,
                           out.mutable_data()};
  if (batch > 0) call.kernels.load_batch(args, call);
  return out.tensor;
}

}  // namespace

ADAMIX_REGISTER("_load_batch", load_batch)

}  // namespace adamix
