// A thread makes one word of each of kLines lines, so that a warp reads and writes neighbouring
// memory, and finds its columns' taps once. Consecutive blocks make one image.
#include "cuda/pack.cuh"

namespace adamix::kernels {
namespace {

constexpr int kLines = 8, kThreads = 128;

template <class T>
constexpr int kPerWord = sizeof(T) < 4 ? 4 / sizeof(T) : 1;
template <class T>
using Word = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
template <class T>
using Bits = std::conditional_t<sizeof(T) == 1, uint8_t,
                                std::conditional_t<sizeof(T) == 2, uint16_t, Word<T>>>;

// A byte's bits are read as a subnormal float, which needs no conversion. The shares along the two
// axes are scaled to make up for that.
template <class T>
struct Reading {
  static constexpr bool kBytes = sizeof(T) == 1;
  static constexpr Acc<T> kAcross = kBytes ? 0x1p100f : 1, kDown = kBytes ? 0x1p49f : 1;

  static __device__ __forceinline__ Acc<T> of(const T* from) {
    if constexpr (kBytes) return same_bits<float>(uint32_t{*from});
    return static_cast<Acc<T>>(*from);
  }
};

template <class T>
__device__ __forceinline__ Word<T> rounded_word(const Acc<T> (&values)[kPerWord<T>]) {
  if constexpr (sizeof(T) == 1) {
    // A mean of grey levels needs no saturation.
    const auto level = [&](int i) { return same_bits<uint32_t>(values[i] + 0x1p23f); };
    return __byte_perm(__byte_perm(level(0), level(1), 0x40), __byte_perm(level(2), level(3), 0x40),
                       0x5410);
  } else if constexpr (std::is_same_v<T, Half>) {
    return same_bits<uint32_t>(__floats2half2_rn(values[0], values[1]));
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return same_bits<uint32_t>(__floats2bfloat162_rn(values[0], values[1]));
  } else {
    return same_bits<Word<T>>(values[0]);
  }
}

struct Layout {
  Divisor words, bands, channels;  // of a line, of a plane, and of a pixel
  uint32_t threads;                // of a row
  bool has_whole_words;
};

// What one thread makes.
template <class T>
struct Patch {
  using A = Acc<T>;
  static constexpr int kWidth = kPerWord<T>, kBits = 8 * sizeof(T);
  int32_t top, left, channel;  // of its first value
  Word<T> words[kLines];

  __device__ __forceinline__ void paint(const PasteArgs& args, Window window, const T* image) {
    Tap<A> columns[kWidth];
    Word<T> inside = 0;
    Taps<A> across(window.x, left, args.nearest);
    int32_t x = left, c = channel;
    ADAMIX_UNROLL
    for (int i = 0; i < kWidth; ++i) {
      const Tap<A> tap = *across;
      columns[i] = {tap.first * args.channels + c, tap.second * args.channels + c,
                    tap.share * Reading<T>::kAcross};
      if (window.x.holds(x)) inside |= Word<T>{static_cast<Bits<T>>(-1)} << i * kBits;
      if (++c == args.channels) c = 0, ++x, ++across;
    }
    Taps<A> down(window.y, top, args.nearest);
    const int32_t line = args.width * args.channels;
    // Lines outside the window are made too, as a branch would hold up the loads after it.
    const auto each_line = [&](auto word_of) {
      ADAMIX_UNROLL
      for (int i = 0; i < kLines; ++i, ++down) {
        const Word<T> shown = window.y.holds(top + i) ? inside : 0;
        words[i] = (words[i] & ~shown) | (word_of(*down) & shown);
      }
    };
    if (args.nearest || !window.is_scaled()) {
      return each_line([&](Tap<A> tap) {
        const auto* from = reinterpret_cast<const Bits<T>*>(image) + tap.first * line;
        Word<T> word = 0;
        ADAMIX_UNROLL
        for (int i = 0; i < kWidth; ++i) word |= Word<T>{from[columns[i].first]} << i * kBits;
        return word;
      });
    }
    each_line([&](Tap<A> tap) {
      const T *upper = image + tap.first * line, *lower = image + tap.second * line;
      const A share = tap.share * Reading<T>::kDown;
      A values[kWidth];
      ADAMIX_UNROLL
      for (int i = 0; i < kWidth; ++i) {
        const auto along = [column = columns[i]](const T* from) {
          return Reading<T>::of(from + column.first) * (Reading<T>::kAcross - column.share) +
                 Reading<T>::of(from + column.second) * column.share;
        };
        values[i] = along(upper) * (Reading<T>::kDown - share) + along(lower) * share;
      }
      return rounded_word<T>(values);
    });
  }
};

template <class T>
__global__ void __launch_bounds__(kThreads, 6)
    paste_kernel(const PasteArgs args, const Layout layout) {
  constexpr int kWidth = kPerWord<T>;
  const int64_t row = group_strip();
  uint32_t number = blockIdx.x * kThreads + threadIdx.x;
  if (number >= layout.threads || row >= args.plan.rows) return;
  if (number == 0) {  // also for windows that don't show
    for (int64_t entry = row * args.plan.fold; entry < (row + 1) * args.plan.fold; ++entry) {
      bounded(Bounded::Window, !args.is_valid(entry), 1), source_of(args.plan, entry);
    }
  }
  const uint32_t first = layout.words.split(number) * kWidth;
  Patch<T> patch;
  patch.top = layout.bands.split(number) * kLines;
  patch.left = layout.channels.quotient(first);
  patch.channel = first - patch.left * args.channels;
  const uint32_t plane = number;
  Word<T> fill = 0;
  ADAMIX_UNROLL
  for (int i = 0; i < kWidth; ++i) fill |= static_cast<Word<T>>(args.fill) << i * patch.kBits;
  ADAMIX_UNROLL
  for (int i = 0; i < kLines; ++i) patch.words[i] = fill;

  const int32_t right = layout.channels.quotient(first + kWidth - 1) + 1;
  ADAMIX_NO_UNROLL
  for (int64_t entry = row * args.plan.fold; entry < (row + 1) * args.plan.fold; ++entry) {
    const Window window = args.window(entry);
    if (window.y.to >= patch.top + kLines || window.y.to + window.y.size <= patch.top ||
        window.x.to >= right || window.x.to + window.x.size <= patch.left || window.empty()) {
      continue;
    }
    bounded(Bounded::Window, !args.is_valid(entry), 1);
    const T* source = args.x.row<T>(source_of(args.plan, entry));
    patch.paint(args, window, source + plane * args.height * args.width * args.channels);
  }

  const int32_t line = args.out_width * args.channels;
  auto* to = static_cast<Bits<T>*>(args.out) +
             ((row * args.planes + plane) * args.out_height + patch.top) * line + first;
  ADAMIX_UNROLL
  for (int i = 0; i < kLines; ++i, to += line) {
    if (patch.top + i >= args.out_height) break;
    if (layout.has_whole_words) {
      *reinterpret_cast<Word<T>*>(to) = patch.words[i];
      continue;
    }
    ADAMIX_UNROLL
    for (int j = 0; j < kWidth; ++j) {
      if (first + j < line) to[j] = static_cast<Bits<T>>(patch.words[i] >> j * patch.kBits);
    }
  }
}

}  // namespace

void paste(const PasteArgs& args, Context& context) {
  dispatch_data(args.dtype, [&]<class T>(T) {
    const int64_t line = args.out_width * args.channels, words = ceil_div(line, kPerWord<T>),
                  bands = ceil_div(args.out_height, kLines), threads = words * bands * args.planes;
    const int64_t blocks = ceil_div(threads, kThreads);
    const Layout layout{Divisor(words), Divisor(bands), Divisor(args.channels),
                        static_cast<uint32_t>(threads), line % kPerWord<T> == 0};
    launch(paste_kernel<T>, Shape(blocks, kThreads, args.plan.rows), context, args, layout);
  });
}

}  // namespace adamix::kernels
