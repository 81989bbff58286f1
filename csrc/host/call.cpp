#include "host/call.h"

#include <sys/mman.h>
#include <torch/csrc/stable/ops.h>

#include <atomic>

#include "host/library.h"

namespace adamix {
namespace {

int32_t shim_dtype(DType dtype) {
  constexpr int32_t (*kCodes[])() = {aoti_torch_dtype_float32, aoti_torch_dtype_float64,
                                     aoti_torch_dtype_float16, aoti_torch_dtype_bfloat16,
                                     aoti_torch_dtype_uint8,   aoti_torch_dtype_int32,
                                     aoti_torch_dtype_int64};
  return kCodes[static_cast<int>(dtype)]();
}

// A large allocation is often fresh memory, whose page faults cost several times the kernel.
// Mapping the pages in bulk is cheaper. If the system declines, they fault in as usual.
void map_fresh_pages([[maybe_unused]] Context& context, [[maybe_unused]] const void* data,
                     [[maybe_unused]] int64_t bytes) {
#ifdef MADV_POPULATE_WRITE
  // A huge page, so that where those are on, no two threads clear the same one.
  constexpr int64_t kChunk = 2 << 20;
  if (bytes < 2 * kChunk) return;
  const auto address = reinterpret_cast<uintptr_t>(data);
  auto* first = reinterpret_cast<char*>((address + kChunk - 1) & -kChunk);
  const int64_t chunks = (static_cast<const char*>(data) + bytes - first) / kChunk;
  unsigned char resident = 1;
  if (mincore(first + (chunks - 1) * kChunk, 1, &resident) != 0 || resident & 1) return;
  const auto map = [](int64_t begin, int64_t end, void* start) {
    madvise(static_cast<char*>(start) + begin * kChunk, (end - begin) * kChunk,
            MADV_POPULATE_WRITE);
  };
  context.parallel_for(chunks, 1, map, first);
#endif
}

}  // namespace

Call::Call(const Argument& lead)
    : kernels(lead.device.is_cpu() ? cpu_kernels() : cuda_kernels()),
      lead_name_(lead.name),
      device_(lead.device) {
  if (!on_cpu()) guard_.emplace(device_.index);
}

Argument Call::empty(Sizes sizes, DType dtype, Order order) {
  const auto dims = static_cast<int64_t>(sizes.size());
  const auto element = static_cast<int64_t>(aoti_torch_dtype_element_size(shim_dtype(dtype)));
  std::vector<int64_t> strides(dims);
  int64_t extent = 1, bytes = 0;
  bool overflow = false;
  const auto place = [&](int64_t d) {
    strides[d] = extent;
    overflow |= __builtin_mul_overflow(extent, larger<int64_t>(sizes[d], 1), &extent);
  };
  const bool channels_last = order == Order::ChannelsLast;
  if (channels_last) place(1);
  for (int64_t d = dims - 1; d >= 0; --d) {
    if (!channels_last || d != 1) place(d);
  }
  ADAMIX_CHECK(!overflow && !__builtin_mul_overflow(extent, element, &bytes),
               "a result must have under 2^63 bytes, got shape ", describe(sizes));

  AtenTensorHandle handle = nullptr;
  if (aoti_torch_empty_strided(dims, sizes.data(), strides.data(), shim_dtype(dtype), device_.type,
                               device_.index, &handle) != AOTI_TORCH_SUCCESS) {
    // The stable ABI hides the cause: adamix_ext/ops/kernel_errors.py reads this, and finds it out.
    // Batch-size finders look for the last words.
    throw std::runtime_error("adamix failed to allocate " + std::to_string(bytes) + " bytes on " +
                             device_.name() + " for shape " + describe(sizes) +
                             ". The usual cause: " + (on_cpu() ? "CPU" : "CUDA") +
                             " out of memory.");
  }
  Argument result("result", Tensor(handle));
  if (on_cpu()) map_fresh_pages(*this, result.data(), bytes);
  return result;
}

Argument Call::sum(Sizes sizes, DType dtype, bool no_terms, Order order) {
  Argument result = empty(sizes, dtype, order);
  if (no_terms) torch::stable::zero_(result.tensor);
  return result;
}

void Call::expect_device(const Argument& argument) const {
  ADAMIX_CHECK(argument.device == device_, argument.name, " must be on ", device_.name(), ", as ",
               lead_name_, " is, got ", argument.device.name());
}

const void* Call::copy(const Argument& argument, Sizes sizes, DType dtype, Order order) {
  expect_device(argument);
  Argument result = empty(sizes, dtype, order);
  torch::stable::copy_(result.tensor, argument.tensor, false);
  return kept_.emplace_back(result.tensor).const_data_ptr();
}

Rows Call::rows(const Argument& argument, Order order) {
  expect_device(argument);
  if (!argument.has_dense_rows(order)) {
    return {copy(argument, argument.sizes, argument.dtype, order), argument.row_length()};
  }
  return {argument.data(), argument.sizes[0] > 1 ? argument.strides[0] : argument.row_length()};
}

const void* Call::dense(const Argument& argument, DType dtype, Order order) {
  expect_device(argument);
  if (argument.dtype == dtype && argument.is_dense(order)) return argument.data();
  return copy(argument, argument.sizes, dtype, order);
}

Ints Call::ints(const Argument& argument) {
  return {dense(argument.expect_integer(), argument.dtype), argument.dtype == DType::Int64};
}

const int64_t* Call::key(const Argument& argument) {
  ADAMIX_CHECK(argument.numel() == 1, "key must have one element, got shape ",
               describe(argument.sizes));
  return static_cast<const int64_t*>(dense(argument.expect_dtype(DType::Int64), DType::Int64));
}

Plan Call::plan(const Argument& index, int64_t sources) {
  index.expect_dim(2, "(B, k)");
  ADAMIX_CHECK(index.sizes[1] >= 1, "index must have at least one column, got shape ",
               describe(index.sizes));
  ADAMIX_CHECK(larger(index.sizes[0], index.sizes[1]) <= INT32_MAX,
               "index must have under 2^31 rows and columns, got shape ", describe(index.sizes));
  const Plan plan{ints(index), nullptr, index.sizes[0], index.sizes[1], sources};
  ADAMIX_CHECK(sources > 0 || plan.rows == 0,
               "index must be empty where there are no source rows, got shape ",
               describe(index.sizes));
  expect_range("index", plan.index, plan.entries(), sources, "the source rows");
  return plan;
}

Plan Call::plan(const Argument& index, const Argument& weights, int64_t sources, DType dtype) {
  Plan result = plan(index, sources);
  result.weights =
      dense(weights.expect_floating().expect_shape(index.sizes), accumulation_type(dtype));
  return result;
}

bool Call::in_range(Ints values, int64_t count, int64_t end, std::optional<int64_t> ignored) const {
  std::atomic<bool> inside = true;
  const auto scan = [&inside, values, ignored, last = static_cast<uint64_t>(end) - 1](int64_t from,
                                                                                      int64_t to) {
    // No branch, so that it vectorises: any value outside sets the sign bit.
    uint64_t bits = 0;
    for (int64_t i = from; i < to; ++i) {
      const auto value = static_cast<uint64_t>(values[i]);
      const uint64_t difference = (value ^ static_cast<uint64_t>(ignored.value_or(0))) | !ignored;
      bits |= (value | (last - value)) & (difference | (0 - difference));
    }
    if (bits >> 63) inside = false;
  };
  constexpr int64_t kGrain = 16384;
  count > kGrain ? torch::stable::parallel_for(0, count, kGrain, scan) : scan(0, count);
  return inside;
}

void Call::expect_range(const char* name, Ints values, int64_t count, int64_t end,
                        const char* meaning) const {
  if (!on_cpu() || in_range(values, count, end)) return;
  for (int64_t i = 0; i < count; ++i) {
    ADAMIX_CHECK(values[i] >= 0 && values[i] < end, name, " must lie in [0, ", end, "), ", meaning,
                 ", got ", values[i]);
  }
}

void Call::parallel_for(int64_t count, int64_t grain, RangeBody body, void* closure) {
  torch::stable::parallel_for(0, count, grain,
                              [=](int64_t begin, int64_t end) { body(begin, end, closure); });
}

void* Call::scratch_bytes(int64_t bytes) {
  return kept_.emplace_back(empty({bytes}, DType::UInt8).tensor).mutable_data_ptr();
}

const int64_t* Call::argsort(Ints values, int64_t count) {
  namespace abi = torch::stable::detail;
  const int64_t stride = 1;
  AtenTensorHandle view = nullptr;
  TORCH_ERROR_CODE_CHECK(aoti_torch_create_tensor_from_blob(
      const_cast<void*>(values.data), 1, &count, &stride, 0,
      shim_dtype(values.wide ? DType::Int64 : DType::Int32), device_.type, device_.index, &view));
  // argsort.stable(Tensor self, *, bool stable, int dim, bool descending)
  std::array stack{abi::from(Tensor(view)), abi::from(true), abi::from(int64_t{0}),
                   abi::from(false)};
  if (torch_call_dispatcher("aten::argsort", "stable", stack.data(), TORCH_ABI_VERSION) !=
      AOTI_TORCH_SUCCESS) {
    throw std::runtime_error("adamix failed to sort " + std::to_string(count) + " indices on " +
                             device_.name());
  }
  return static_cast<const int64_t*>(
      kept_.emplace_back(abi::to<Tensor>(stack[0])).const_data_ptr());
}

}  // namespace adamix
