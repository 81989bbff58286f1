// The output is cut into rectangles that each show one source, so every value is written once.
#include "cpu/parallel.h"
#include "cpu/pixels.h"
#include "cpu/resample.h"

namespace adamix::kernels {
namespace {

template <class T>
void blend_lines(T* to, const Acc<T>* first, const Acc<T>* second, Acc<T> share, int64_t length) {
  const auto at = [=](int64_t i) {
    return load(first + i) * (1 - share) + load(second + i) * share;
  };
#if defined(__AVX2__) && !defined(__AVX512F__)
  if constexpr (std::is_same_v<T, uint8_t>) {
    for (int64_t done = 0; length >= 32 && done < length; done += 32) {
      const int64_t i = smaller(done, length - 32);
      store_levels(to + i, {at(i), at(i + 8), at(i + 16), at(i + 24)});
    }
    if (length >= 32) return;
  }
#endif
  for_each_vector<T>(length, [&](int64_t i, auto count) { store(to + i, at(i), count); });
}

template <class T>
class Painter {
 public:
  explicit Painter(const PasteArgs& args) : args_(args) {}

  void paint(int64_t row, int32_t top, int32_t bottom) {
    windows_.clear();
    for (int64_t entry = row * args_.plan.fold; entry < (row + 1) * args_.plan.fold; ++entry) {
      if (args_.window(entry).empty()) continue;
      windows_.push_back({args_.window(entry), args_.x.row<T>(args_.plan.index[entry])});
    }
    out_ = static_cast<T*>(args_.out) + row * args_.planes * args_.out_height * out_line();
    while (top < bottom) {
      int32_t end = bottom;
      for (const Shown& shown : windows_) {
        for (const int32_t edge : {shown.y.to, shown.y.to + shown.y.size}) {
          if (edge > top) end = smaller(end, edge);
        }
      }
      for (int32_t left = 0; left < args_.out_width;) left = paint_from(top, end, left);
      top = end;
    }
  }

 private:
  using A = Acc<T>;
  struct Shown : Window {
    const T* source;
  };

  int64_t line() const { return args_.width * args_.channels; }
  int64_t out_line() const { return args_.out_width * args_.channels; }

  // Paints as far to the right as one source shows, and returns that column.
  int32_t paint_from(int32_t top, int32_t bottom, int32_t left) {
    Rectangle area{top, left, bottom, args_.out_width};
    for (auto shown = windows_.rbegin(); shown != windows_.rend(); ++shown) {
      if (!shown->y.holds(top)) continue;
      if (shown->x.to > left) area.right = smaller(area.right, shown->x.to);
      if (!shown->x.holds(left)) continue;
      area.right = smaller(area.right, shown->x.to + shown->x.size);
      paint_window(*shown, area);
      return area.right;
    }
    const T fill = args_.fill_as<T>();
    for (int32_t plane = 0; plane < args_.planes; ++plane) {
      for (int32_t y = top; y < bottom; ++y) {
        std::fill_n(out_at(plane, y, left), (area.right - left) * args_.channels, fill);
      }
    }
    return area.right;
  }

  T* out_at(int64_t plane, int64_t y, int64_t x) const {
    return out_ + (plane * args_.out_height + y) * out_line() + x * args_.channels;
  }

  // Calls make(to, first, second, share) for each line of `area`, with the two that it comes from.
  template <class Make>
  void for_each_line(const Shown& shown, Rectangle area, Make make) {
    for (int64_t plane = 0; plane < args_.planes; ++plane) {
      const T* image = shown.source + plane * args_.height * line();
      Taps<A> taps(shown.y, area.top, args_.nearest);
      for (int32_t y = area.top; y < area.bottom; ++y, ++taps) {
        const Tap<A> tap = *taps;
        make(out_at(plane, y, area.left), image + tap.first * line(), image + tap.second * line(),
             tap.share);
      }
    }
  }

  void paint_window(const Shown& shown, Rectangle area) {
    const int64_t length = (area.right - area.left) * args_.channels;
    if (!shown.is_scaled()) {
      const int64_t start = (shown.x.from + area.left - shown.x.to) * args_.channels;
      return for_each_line(shown, area, [&](T* to, const T* from, const T*, A) {
        copy_bytes(to, from + start, length * sizeof(T));
      });
    }
    find_column_taps(taps_, shown.x, area.left, area.right, args_.channels, args_.nearest);
    // Bytes come through the shuffles unchanged. Wider ids don't, and wait for memory anyway.
    if (args_.nearest && sizeof(T) > 1) {
      return for_each_line(shown, area,
                           [&, taps = taps_.data()](T* to, const T* from, const T*, A) {
                             for (int64_t i = 0; i < length; ++i)
                               std::memcpy(to + i, from + taps[i].first, sizeof(T));
                           });
    }
    scaler_.start(taps_, line());
    for_each_line(shown, area, [&](T* to, const T* first, const T* second, A share) {
      constexpr int64_t kCacheLine = 64 / sizeof(T);
      for (int64_t i = 0; i < length; i += kCacheLine) __builtin_prefetch(to + out_line() + i, 1);
      const A* upper = scaler_.scaled(first, second);
      blend_lines(to, upper, scaler_.scaled(second, first), share, length);
    });
  }

  const PasteArgs& args_;
  T* out_;
  std::vector<Shown> windows_;
  std::vector<Tap<A>> taps_;
  LineScaler<T> scaler_;
};

}  // namespace

void paste(const PasteArgs& args, Context& context) {
  const int64_t height = args.out_height;
  dispatch_data(args.dtype, [&]<class T>(T) {
    const auto paint = [&](int64_t begin, int64_t end) {
      Painter<T> painter(args);
      for (int64_t row = begin / height; row * height < end; ++row) {
        painter.paint(row, larger<int64_t>(begin - row * height, 0),
                      smaller(end - row * height, height));
      }
    };
    parallel(context, args.plan.rows * height, args.planes * args.out_width * args.channels, paint);
  });
}

}  // namespace adamix::kernels
