// A thread makes eight pixels of one line: all three colours of them where either side interleaves
// those, and else one channel. As in mix, consecutive blocks walk down the rows, so that a source's
// second use hits L2.
#include "cuda/reduce.cuh"
#include "cuda/unaligned.cuh"

namespace adamix::kernels {
namespace {

constexpr int kPixels = 8, kThreads = 128;
constexpr unsigned kAllPixels = (1u << kPixels) - 1;

struct RowBoxes {
  Rectangle cut, erased;
};

// What is drawn for each row, once, and not by each of its threads.
struct Draws {
  Source* sources;  // (rows, fold)
  RowBoxes* boxes;  // (rows,)
  float* scales;    // (channels,): 1 / std
};

__global__ void __launch_bounds__(kBlock) draw_kernel(const LoadBatchArgs args, const Draws draws) {
  const int64_t number = group_row();
  if (number < args.plan.entries()) draws.sources[number] = args.source(number);
  if (number < args.plan.rows) draws.boxes[number] = {args.cut(number), args.erased(number)};
  if (number < args.channels) draws.scales[number] = 1.0f / args.std[number];
}

// Where a thread's first pixel lies.
struct Pixels {
  int channel, y, x;

  // A bit for each of them that lies in `box`.
  __device__ __forceinline__ unsigned in(Rectangle box) const {
    if (y < box.top || y >= box.bottom) return 0;
    const auto before = [&](int end) { return (1u << smaller(larger(end - x, 0), kPixels)) - 1; };
    return before(box.right) & ~before(box.left);
  }
};

template <int Channels>
using Values = float[Channels][kPixels];

// The thread's pixels of one source, after its shift and flip.
template <class In, int Channels>
__device__ __forceinline__ void read(const LoadBatchArgs& args, const Source& source, Pixels own,
                                     Values<Channels>& values) {
  const In* image = static_cast<const In*>(args.images.data) + source.start;
  const int y = own.y + source.down;
  const int x = (source.flipped ? args.width - kPixels - own.x : own.x) + source.right;
  const int pixel = args.interleaved_in ? args.channels : 1;
  const int plane = args.interleaved_in ? 1 : args.height * args.width;
  const bool has_line = y >= 0 && y < args.height;
  const int line = has_line ? own.channel * plane + y * args.width * pixel : 0;
  const bool is_whole = has_line && x >= 0 && x + kPixels <= args.width;
  const In *first = image + line + (is_whole ? x : 0) * pixel, *end = image + args.length();
  if (is_whole && Channels > 1 && pixel == Channels &&
      Unaligned<In, kPixels * Channels>::fits(first, image, end)) {
    const Unaligned<In, kPixels * Channels> run(first);
    ADAMIX_UNROLL
    for (int i = 0; i < kPixels * Channels; ++i) values[i % Channels][i / Channels] = run[i];
  } else if (is_whole && pixel == 1 && Unaligned<In, kPixels>::fits(first, image, end) &&
             Unaligned<In, kPixels>::fits(first + (Channels - 1) * plane, image, end)) {
    ADAMIX_UNROLL
    for (int c = 0; c < Channels; ++c) {
      const Unaligned<In, kPixels> run(first + c * plane);
      ADAMIX_UNROLL
      for (int p = 0; p < kPixels; ++p) values[c][p] = run[p];
    }
  } else {
    ADAMIX_UNROLL
    for (int p = 0; p < kPixels; ++p) {
      const bool is_shown = has_line && x + p >= 0 && x + p < args.width;
      ADAMIX_UNROLL
      for (int c = 0; c < Channels; ++c) {
        values[c][p] = is_shown ? static_cast<float>(image[line + (x + p) * pixel + c * plane]) : 0;
      }
    }
  }
}

// The normals of kPixels values that lie `step` apart in their row, from `first` on.
__device__ __forceinline__ void draw_normals(const RoundKeys& keys, uint32_t row, uint32_t first,
                                             uint32_t step, float (&normals)[kPixels]) {
  const auto quad = [&](uint32_t at, float* four) {
    quad_normals(
        philox(noise_counter<ScalarMath, uint32_t>(at / kQuad, row, domain_word(Domain::Noise), 0),
               keys),
        four);
  };
  if (step == 1 && first % kQuad == 0) {
    quad(first, normals), quad(first + kQuad, normals + kQuad);
    return;
  }
  // A queue, as registers can't be indexed: each turn moves it on, and draws a quad if that is new.
  float four[kQuad] = {};
  ADAMIX_NO_UNROLL
  for (uint32_t p = 0, at = first; p < kPixels; ++p, at += step) {
    if (p == 0 || at % kQuad < step) quad(at, four);
    ADAMIX_UNROLL
    for (int i = 1; i < kPixels; ++i) normals[i - 1] = normals[i];
    normals[kPixels - 1] = at & 2 ? (at & 1 ? four[3] : four[2]) : (at & 1 ? four[1] : four[0]);
  }
}

// A thread's results in the order of the output: Channels runs of kPixels values.
template <int Channels, bool Interleaved>
struct Runs {
  Values<Channels> values;
  int first, step, distance;  // in the row: of the first value, between values, and between runs
  int pixels;                 // that lie in the image

  static __device__ __forceinline__ int pixel_of(int run, int i) {
    return Interleaved ? (run * kPixels + i) / Channels : i;
  }
  static __device__ __forceinline__ int channel_of(int run, int i) {
    return Interleaved ? (run * kPixels + i) % Channels : run;
  }

  __device__ __forceinline__ void add_noise(const LoadBatchArgs& args, uint32_t row,
                                            unsigned erased) {
    const bool draws = args.erase_std != 0;
    const RoundKeys keys(*args.key);
    ADAMIX_UNROLL
    for (int run = 0; run < Channels; ++run) {
      float normals[kPixels] = {};
      if (draws) draw_normals(keys, row, first + run * distance, step, normals);
      ADAMIX_UNROLL
      for (int i = 0; i < kPixels; ++i) {
        const bool is_erased = erased >> pixel_of(run, i) & 1;
        values[run][i] = is_erased ? args.erase_value + args.erase_std * normals[i]
                                   : values[run][i] + args.noise_std * normals[i];
      }
    }
  }

  template <class Out>
  __device__ __forceinline__ void store(Out* row) const {
    ADAMIX_UNROLL
    for (int run = 0; run < Channels; ++run) {
      const int count = Interleaved ? smaller(pixels * Channels - run * kPixels, kPixels) : pixels;
      const auto pack = Pack<Out, kPixels>::round(values[run]);
      Out* to = row + first + run * distance;
      if (step == 1) {
        pack.store_any(to, count);
        continue;
      }
      ADAMIX_UNROLL
      for (int i = 0; i < kPixels; ++i) {
        if (i < count) to[i * step] = pack.get(i);
      }
    }
  }

  // Where a warp's pixels follow each other in memory, it stores them side by side, and not each
  // lane its own 48 or 96 bytes. Its first `lanes` lanes have pixels.
  template <class Out>
  __device__ __forceinline__ void store_together(Out* row, uint4* staged, int lanes) const {
    constexpr int kPacks = kPixels * sizeof(Out) / kPackBytes;
    const int lane = threadIdx.x % kWarp;
    ADAMIX_UNROLL
    for (int run = 0; run < Channels; ++run) {
      struct Wide {
        uint4 parts[kPacks];
      } const wide = same_bits<Wide>(Pack<Out, kPixels>::round(values[run]));
      ADAMIX_UNROLL
      for (int i = 0; i < kPacks; ++i) staged[(lane * Channels + run) * kPacks + i] = wide.parts[i];
    }
    __syncwarp(kAllLanes);
    auto* to = reinterpret_cast<uint4*>(row + first - lane * Channels * kPixels);
    ADAMIX_UNROLL
    for (int i = 0; i < Channels * kPacks; ++i)
      __stwb(to + lane + i * lanes, staged[lane + i * lanes]);
  }
};

// `groups` is the threads of a line. Three channels are `Interleaved` in the output, or in planes.
template <class In, int Channels, bool Interleaved>
__global__ void __launch_bounds__(kThreads, 4)
    load_batch_kernel(const LoadBatchArgs args, const Draws draws, uint32_t groups) {
  const uint32_t row = blockIdx.x,
                 number = static_cast<uint32_t>(group_strip()) * kThreads + threadIdx.x;
  const uint32_t line = number / groups,
                 threads = groups * args.height * (args.channels / Channels);
  if (number >= threads) return;
  const int channel = Channels > 1 ? 0 : line / args.height;
  const Pixels own{channel, static_cast<int>(line) - channel * args.height,
                   static_cast<int>(number - line * groups) * kPixels};
  const RowBoxes boxes = draws.boxes[row];
  const bool is_cut = !boxes.cut.empty();

  Values<Channels> sums;
  ADAMIX_UNROLL
  for (int i = 0; i < Channels * kPixels; ++i)
    sums[i / kPixels][i % kPixels] = -args.mean[channel + i / kPixels];
  ADAMIX_NO_UNROLL
  for (int j = 0; j < args.plan.fold; ++j) {
    const Source source = draws.sources[row * args.plan.fold + j];
    unsigned wanted = source.weight != 0 ? kAllPixels : 0;
    if (is_cut) wanted = own.in(boxes.cut) ^ (j == 0 ? kAllPixels : 0);
    if (wanted == 0) continue;
    Values<Channels> values;
    read<In, Channels>(args, source, own, values);
    const float weight = is_cut ? 1 : source.weight;
    const auto add = [&](auto flipped) {
      ADAMIX_UNROLL
      for (int p = 0; p < kPixels; ++p) {
        if (!(wanted >> p & 1)) continue;
        ADAMIX_UNROLL
        for (int c = 0; c < Channels; ++c)
          sums[c][p] += weight * values[c][decltype(flipped)::value ? kPixels - 1 - p : p];
      }
    };
    source.flipped ? add(std::true_type{}) : add(std::false_type{});
  }

  Runs<Channels, Interleaved> runs;
  const int plane = args.height * args.width, position = own.y * args.width + own.x;
  runs.first =
      args.interleaved_out ? position * args.channels + channel : channel * plane + position;
  runs.step = Channels == 1 && args.interleaved_out ? args.channels : 1;
  runs.distance = Interleaved ? kPixels : plane;
  runs.pixels = smaller(args.width - own.x, kPixels);
  ADAMIX_UNROLL
  for (int i = 0; i < Channels * kPixels; ++i) {
    const int c = runs.channel_of(i / kPixels, i % kPixels),
              p = runs.pixel_of(i / kPixels, i % kPixels);
    runs.values[i / kPixels][i % kPixels] = sums[c][p] * draws.scales[channel + c];
  }
  if (const unsigned erased = own.in(boxes.erased); erased || args.noise_std != 0) {
    runs.add_noise(args, row, erased);
  }

  __shared__ uint4
      staged[Interleaved ? kThreads * Channels * kPixels * sizeof(float) / kPackBytes : 1];
  const auto store = [&]<class Out>(Out) {
    Out* out = static_cast<Out*>(args.out) + int64_t{row} * args.length();
    if (Interleaved && args.width % kPixels == 0) {
      const int lanes = smaller<uint32_t>(threads - number / kWarp * kWarp, kWarp);
      return runs.store_together(
          out, staged + threadIdx.x / kWarp * (sizeof(staged) / kPackBytes / (kThreads / kWarp)),
          lanes);
    }
    runs.store(out);
  };
  args.dtype == DType::BFloat16  ? store(BFloat16{})
  : args.dtype == DType::Float16 ? store(Half{})
                                 : store(float{});
}

}  // namespace

void load_batch(const LoadBatchArgs& args, Context& context) {
  const int64_t entries = args.plan.entries(), rows = args.plan.rows;
  // One allocation, as each costs a small call host time.
  auto* sources = static_cast<Source*>(context.scratch_bytes(
      entries * sizeof(Source) + rows * sizeof(RowBoxes) + args.channels * sizeof(float)));
  auto* boxes = reinterpret_cast<RowBoxes*>(sources + entries);
  const Draws draws{sources, boxes, reinterpret_cast<float*>(boxes + rows)};
  launch(draw_kernel, Shape(larger<int64_t>(entries, args.channels), 1), context, args, draws);

  const bool by_colour = args.channels == 3 && (args.interleaved_in || args.interleaved_out);
  const auto groups = static_cast<uint32_t>(ceil_div(args.width, kPixels));
  const int64_t threads = int64_t{groups} * args.height * (by_colour ? 1 : args.channels);
  dispatch_image(args.image_type, [&]<class In>(In) {
    auto* kernel = !by_colour             ? load_batch_kernel<In, 1, false>
                   : args.interleaved_out ? load_batch_kernel<In, 3, true>
                                          : load_batch_kernel<In, 3, false>;
    launch(kernel, Shape(rows, kThreads, ceil_div(threads, kThreads)), context, args, draws,
           groups);
  });
}

}  // namespace adamix::kernels
