// A row is made band by band. Its terms are laid out as the output is, so the arithmetic is one
// flat loop for every layout.
#include <algorithm>
#include <vector>

#include "cpu/band.h"
#include "cpu/normalise.h"
#include "cpu/normals.h"
#include "cpu/parallel.h"
#include "cpu/traversal.h"

namespace adamix::kernels {
namespace {

constexpr int64_t kBandBytes = 6 << 10;

// Writes base + std * noise to runs of one row. Their quads are drawn together, as a run is often
// shorter than a vector of them.
template <class Out>
class NoisyRuns {
 public:
  NoisyRuns(const LoadBatchArgs& args, int64_t row, float constant, float std)
      : args_(args), row_(row), constant_(constant), std_(std) {}

  // `base` has the run's values, or is null for the constant.
  void add(int64_t first, int64_t count, const float* base = nullptr) {
    while (count > 0) {
      const int64_t skipped = first % kQuad,
                    taken = smaller(count, (kMostQuads - quad_count_) * kQuad - skipped);
      runs_[run_count_++] = {first, taken, quad_count_ * kQuad + skipped, base};
      const int64_t quads = ceil_div(skipped + taken, kQuad);
      for (int64_t q = 0; q < quads; q += kLanes<float>) {
        const WordVec numbers = lane_numbers<WordVec>() + static_cast<uint32_t>(first / kQuad + q);
        write_bytes(quads_ + quad_count_ + q, numbers, Whole{}, 0);
      }
      quad_count_ += quads, first += taken, count -= taken;
      if (base) base += taken;
      if (quad_count_ == kMostQuads) write();
    }
  }

  void write() {
    const float constant = constant_, std = std_;
    if (std != 0) {
      const RoundKeys keys(*args_.key);
      const WordVec row_word = WordVec{} + static_cast<uint32_t>(row_),
                    domain = WordVec{} + domain_word(Domain::Noise);
      draw_normals(normals_, quad_count_, keys, [&](int64_t q) {
        return noise_counter<VectorMath>(read_bytes<WordVec>(quads_ + q, Whole{}, 0), row_word,
                                         domain, 0);
      });
    }
    for (int64_t r = 0; r < run_count_; ++r) {
      const Run run = runs_[r];
      Out* out = static_cast<Out*>(args_.out) + row_ * args_.length() + run.first;
      const auto value = [&](int64_t at, auto lanes) {
        const Vec<float> base = run.base ? load(run.base + at, lanes) : Vec<float>{} + constant;
        return std == 0 ? base : base + std * load(normals_ + run.normals + at);
      };
      if (run.count < kLanes<float>) {
        store(out, value(0, static_cast<int>(run.count)), static_cast<int>(run.count));
        continue;
      }
      // The last vector overlaps the one before, which is quicker than storing a part of it.
      for (int64_t done = 0; done < run.count; done += kLanes<float>) {
        const int64_t at = smaller(done, run.count - kLanes<float>);
        store(out + at, value(at, Whole{}));
      }
    }
    run_count_ = quad_count_ = 0;
  }

 private:
  struct Run {
    int64_t first, count, normals;
    const float* base;
  };

  const LoadBatchArgs& args_;
  const int64_t row_;
  const float constant_, std_;
  int64_t run_count_ = 0, quad_count_ = 0;
  Run runs_[kMostQuads];
  alignas(64) uint32_t quads_[kMostQuads + kLanes<float>];
  alignas(64) float normals_[kMostQuads * kQuad + kLanes<float>];
};

template <class In, class Out>
class RowWriter {
 public:
  explicit RowWriter(const LoadBatchArgs& args)
      : args_(args),
        planes_(args.interleaved_out ? 1 : args.channels),
        pixel_(args.channels / planes_),
        line_(args.width * pixel_),
        band_lines_(lines_in_a_band(args)),
        nontemporal_(
            worth_nontemporal(args.plan.rows * args.length() * (sizeof(In) + sizeof(Out)))),
        bands_{{args, band_lines_}, {args, band_lines_}},
        statistics_(args),
        sums_(args.plan.fold > 2 || args.noise_std != 0 ? band_lines_ * line_ * planes_ : 0) {}

  void write(int64_t row) {
    const Rectangle cut = args_.cut(row);
    sources_.clear();
    for (int64_t j = 0; j < args_.plan.fold; ++j) {
      const Source source = args_.source(row * args_.plan.fold + j);
      if (source.weight != 0 || !cut.empty()) sources_.push_back(source);
    }
    const Rectangle erased = args_.erased(row);
    for (int32_t top = 0; top < args_.height; top += band_lines_) {
      const int32_t bottom = smaller(top + band_lines_, args_.height);
      const bool streams = nontemporal_ && (bottom <= erased.top || top >= erased.bottom);
      const auto finish = [&](auto terms_of) { write_band(row, top, bottom, streams, terms_of); };
      if (!cut.empty()) {
        const auto view = bands_[0].read(top, bottom, sources_[0], sources_[1], cut);
        finish([&](int64_t plane) { return std::array{term(view, plane, 1)}; });
      } else if (sources_.size() == 1) {
        const auto view = bands_[0].read(top, bottom, sources_[0]);
        finish([&](int64_t plane) { return std::array{term(view, plane, sources_[0].weight)}; });
      } else if (sources_.size() == 2) {
        const auto own = bands_[0].read(top, bottom, sources_[0]),
                   other = bands_[1].read(top, bottom, sources_[1]);
        finish([&](int64_t plane) {
          return std::array{term(own, plane, sources_[0].weight),
                            term(other, plane, sources_[1].weight)};
        });
      } else {
        const int64_t count = add_up(top, bottom);
        finish([&](int64_t plane) {
          return std::array{Term<float>{sums_.data() + plane * count, 1}};
        });
      }
    }
    if (!erased.empty()) erase(row, erased);
  }

 private:
  using Word = WordOf<In>;

  // Where it can, a band has whole vectors, so that the next one starts aligned.
  static int32_t lines_in_a_band(const LoadBatchArgs& args) {
    const int64_t lines = kBandBytes / (int64_t{args.width} * args.channels * sizeof(In));
    return static_cast<int32_t>(
        smaller<int64_t>(lines >= 8 ? lines / 8 * 8 : larger<int64_t>(lines, 1), args.height));
  }

  static Term<In> term(BandView<Word> view, int64_t plane, float weight) {
    return {reinterpret_cast<const In*>(view.data + plane * view.stride), weight};
  }

  // The weighted sum of any number of sources, into sums_. Returns the values of each plane.
  int64_t add_up(int32_t top, int32_t bottom) {
    const int64_t count = (bottom - top) * line_;
    sums_.assign(band_lines_ * line_ * planes_, 0);
    for (const Source& source : sources_) {
      const auto view = bands_[0].read(top, bottom, source);
      for (int64_t plane = 0; plane < planes_; ++plane) {
        float* sums = sums_.data() + plane * count;
        for_each_vector<float>(
            count, [=, own = term(view, plane, source.weight)](int64_t at, auto lanes) {
              store(sums + at, load(sums + at, lanes) + own.weight * load(own.values + at, lanes),
                    lanes);
            });
      }
    }
    return count;
  }

  template <class TermsOf>
  void write_band(int64_t row, int32_t top, int32_t bottom, bool streams, TermsOf terms_of) {
    const int64_t count = (bottom - top) * line_;
    NoisyRuns<Out> noise(args_, row, 0, args_.noise_std);
    for (int64_t plane = 0; plane < planes_; ++plane) {
      const Statistics statistics = statistics_.of(plane);
      const int64_t first = (plane * args_.height + top) * line_;
      if (args_.noise_std == 0) {
        Out* out = static_cast<Out*>(args_.out) + row * args_.length() + first;
        normalise(out, count, terms_of(plane), statistics, streams);
      } else {
        normalise(sums_.data() + plane * count, count, terms_of(plane), statistics, false);
        noise.add(first, count, sums_.data() + plane * count);
      }
    }
    if (args_.noise_std != 0) noise.write();
  }

  void erase(int64_t row, Rectangle box) {
    NoisyRuns<Out> runs(args_, row, args_.erase_value, args_.erase_std);
    for (int64_t plane = 0; plane < planes_; ++plane) {
      for (int64_t y = box.top; y < box.bottom; ++y) {
        runs.add((plane * args_.height + y) * line_ + box.left * pixel_,
                 (box.right - box.left) * pixel_);
      }
    }
    runs.write();
  }

  const LoadBatchArgs& args_;
  const int64_t planes_, pixel_, line_;  // of the output
  const int32_t band_lines_;
  const bool nontemporal_;
  Band<Word> bands_[2];
  const StatisticsTable statistics_;
  std::vector<float> sums_;
  std::vector<Source> sources_;
};

}  // namespace

void load_batch(const LoadBatchArgs& args, Context& context) {
  const auto visits = args.plan.index.data ? Traversal::along_cycles(args.plan, args.length())
                                           : std::vector<int32_t>();
  dispatch_image(args.image_type, [&]<class In>(In) {
    dispatch_image(args.dtype, [&]<class Out>(Out) {
      if constexpr (!std::is_same_v<Out, uint8_t>) {
        parallel(context, args.plan.rows, args.length() + 256, [&](int64_t begin, int64_t end) {
          RowWriter<In, Out> writer(args);
          for (int64_t visit = begin; visit < end; ++visit) writer.write(Traversal(visits)[visit]);
        });
      }
    });
  });
}

}  // namespace adamix::kernels
