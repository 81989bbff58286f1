#include "cpu/mix.h"

#include <algorithm>
#include <numeric>

namespace adamix::kernels {
namespace {

template <class T>
Acc<T> dot(const T* a, const T* b, int64_t length) {
  constexpr int kSums = 4;
  Vec<T> sums[kSums] = {};
  int64_t done = 0;
  for (; done + kSums * kLanes<T> <= length; done += kSums * kLanes<T>) {
    ADAMIX_UNROLL
    for (int i = 0; i < kSums; ++i) {
      sums[i] += load(a + done + i * kLanes<T>) * load(b + done + i * kLanes<T>);
    }
  }
  Vec<T> sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  for_each_vector<T>(length - done, [&](int64_t at, auto lanes) {
    sum += load(a + done + at, lanes) * load(b + done + at, lanes);
  });
  return sum_lanes(sum);
}

// The entries of a plan, grouped by source row with a counting sort.
struct Uses {
  struct Use {
    int64_t entry, row;
  };
  int64_t* starts;  // source s has uses [starts[s], starts[s + 1])
  Use* uses;

  Uses(const Plan& plan, Host& host)
      : starts(host.scratch<int64_t>(plan.sources + 2)), uses(host.scratch<Use>(plan.entries())) {
    std::fill_n(starts, plan.sources + 2, 0);
    for (int64_t entry = 0; entry < plan.entries(); ++entry) ++starts[plan.index[entry] + 2];
    std::partial_sum(starts, starts + plan.sources + 2, starts);
    for (int64_t row = 0, entry = 0; row < plan.rows; ++row) {
      for (int64_t j = 0; j < plan.fold; ++j, ++entry) {
        uses[starts[plan.index[entry] + 1]++] = {entry, row};
      }
    }
  }
};

// Both gradients in one pass over the source rows. `dots` is (strips, entries), or null.
template <class T>
void backward_by_source(const MixBackwardArgs& args, Host& host, Strips strips, Acc<T>* dots) {
  const Uses grouped(args.plan, host);
  const int64_t cost = 1 + 2 * args.plan.entries() / args.plan.sources;
  strips.for_each(host, args.plan.sources, cost, [&](Strip strip, int64_t begin, int64_t end) {
    const auto [dtype, grad, x, plan, length, grad_x, grad_weights] = args;
    Blender<T> blend;
    for (int64_t source = begin; source < end; ++source) {
      const Uses::Use* uses = grouped.uses + grouped.starts[source];
      const int64_t count = grouped.starts[source + 1] - grouped.starts[source];
      const auto term = [&, grad = grad, &plan = plan](int64_t j) {
        return Term<T>{grad.template row<T>(uses[j].row) + strip.begin,
                       plan.template weight<Acc<T>>(uses[j].entry)};
      };
      blend(static_cast<T*>(grad_x) + source * length + strip.begin, strip.length, count, term);
      for (int64_t j = 0; dots && j < count; ++j) {
        dots[strip.number * plan.entries() + uses[j].entry] =
            dot(term(j).values, x.template row<T>(source) + strip.begin, strip.length);
      }
    }
  });
}

// The weights' gradient alone needs no list of uses, and no look at unused sources.
template <class T>
void backward_by_row(const MixBackwardArgs& args, Host& host, Strips strips, Acc<T>* dots) {
  const Plan& plan = args.plan;
  strips.for_each(host, plan.rows, plan.fold, [&](Strip strip, int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      for (int64_t entry = row * plan.fold; entry < (row + 1) * plan.fold; ++entry) {
        dots[strip.number * plan.entries() + entry] =
            dot(args.grad.row<T>(row) + strip.begin, args.x.row<T>(plan.index[entry]) + strip.begin,
                strip.length);
      }
    }
  });
}

}  // namespace

void mix(const MixArgs& args, Host& host) {
  dispatch_data(args.dtype, [&]<class T>(T) {
    write_rows<T>(args, host, [](auto&&... arguments) { blend_row<T>(arguments...); });
  });
}

void mix_backward(const MixBackwardArgs& args, Host& host) {
  dispatch_floating(args.dtype, [&]<class T>(T) {
    using A = Acc<T>;
    const auto strips = Strips::cached<T>(args.plan.rows, args.length);
    A* grad_weights = static_cast<A*>(args.grad_weights);
    const bool in_parts = grad_weights && strips.count() > 1;
    A* dots = in_parts ? host.scratch<A>(strips.count() * args.plan.entries()) : grad_weights;
    (args.grad_x ? backward_by_source<T> : backward_by_row<T>)(args, host, strips, dots);
    if (in_parts) sum_partials(host, dots, strips.count(), args.plan.entries(), grad_weights);
  });
}

}  // namespace adamix::kernels
