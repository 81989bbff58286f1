#include "host/call.h"

namespace adamix {
namespace {

template <class T>
uint64_t bits_of(T value) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  return bits;
}

// Python has checked that `fill` is a value of that dtype.
void read_type(DType dtype, double fill, PasteArgs& args) {
  if (dtype == DType::Int64) {
    args.dtype = DType::Float64, args.fill = bits_of(static_cast<int64_t>(fill));
  } else if (dtype == DType::Int32) {
    args.dtype = DType::Float32, args.fill = bits_of(static_cast<int32_t>(fill));
  } else {
    args.dtype = dtype;
    dispatch_data(dtype, [&]<class T>(T) { args.fill = bits_of(round_to<T>(fill)); });
  }
}

Tensor paste(Tensor x_, Tensor index, Tensor windows_, int64_t height, int64_t width, double fill,
             bool nearest) {
  const Argument x("x", x_), windows("windows", windows_);
  Call call(x);
  if (!nearest || x.dtype == DType::Other) x.expect_data();
  ADAMIX_CHECK(x.dim() >= 3, "x must have shape (N, ..., H, W), got ", describe(x.sizes));
  const Sizes sides = x.sizes.slice(x.dim() - 2);
  ADAMIX_CHECK(smaller(height, width) >= 0 &&
                   larger(larger(height, width), larger(sides[0], sides[1])) <= kMostSide,
               "the sides of x and size must lie in [0, 2^20], got ", describe(sides), " and ",
               describe({height, width}));
  PasteArgs args{};
  read_type(x.dtype, fill, args);
  const Order order = x.order();
  args.x = call.rows(x, order), args.nearest = nearest;
  args.plan = call.plan({"index", index}, x.sizes[0]);
  args.windows = static_cast<const int32_t*>(call.dense(
      windows.expect_dtype(DType::Int32).expect_shape({args.plan.rows, args.plan.fold, 8}),
      DType::Int32));
  args.height = sides[0], args.width = sides[1], args.out_height = height, args.out_width = width;
  for (int64_t entry = 0; call.on_cpu() && entry < args.plan.entries(); ++entry) {
    ADAMIX_CHECK(args.is_valid(entry),
                 "windows must have their first box in the source, and their second within 2^20 of "
                 "the origin");
  }

  int64_t layers = 1;
  for (int64_t d = 1; d < x.dim() - 2; ++d) layers *= x.sizes[d];
  ADAMIX_CHECK(
      larger(sides[0] * sides[1], height * width) <= (1 << 30) / larger<int64_t>(layers, 1),
      "a row of x and of the result must have at most 2^30 values");
  std::vector<int64_t> sizes = with_rows(x.sizes, args.plan.rows);
  sizes[x.dim() - 2] = height, sizes[x.dim() - 1] = width;
  const Argument out = call.empty(sizes, x.dtype, order);
  if (out.numel() == 0) return out.tensor;
  args.channels = order == Order::ChannelsLast ? x.sizes[1] : 1;
  args.planes = layers / args.channels, args.out = out.mutable_data();
  call.kernels.paste(args, call);
  return out.tensor;
}

}  // namespace

ADAMIX_REGISTER("_paste", paste)

}  // namespace adamix
