#include "cpu/mix.h"

namespace adamix::kernels {
namespace {

template <class T>
ADAMIX_SHARED Acc<T> dot(const T* a, const T* b, int64_t length) {
  return sum_vectors<T>(
      length, [=](int64_t at, auto lanes) { return load(a + at, lanes) * load(b + at, lanes); });
}

// Writes the sum of the terms, and returns each one's dot product with x, from the same loads.
template <class T, size_t Count>
ADAMIX_SHARED auto blend_and_dot(T* out, const T* x, int64_t length, bool nontemporal,
                                 const std::array<Term<T>, Count> terms) {
  std::array<Vec<T>, Count> products{};
  write_vectors(out, length, nontemporal, [&](int64_t at, auto lanes) {
    const Vec<T> source = load(x + at, lanes);
    Vec<T> sum{};
    ADAMIX_UNROLL
    for (size_t j = 0; j < Count; ++j) {
      const Vec<T> grad = load(terms[j].values + at, lanes);
      sum = j == 0 ? terms[j].weight * grad : sum + terms[j].weight * grad;
      products[j] += grad * source;
    }
    return encode<T>(sum);
  });
  return products;
}

// Both gradients in one pass over the source rows. `dots` is (strips, entries), or null.
template <class T>
void backward_sources(const MixBackwardArgs args, const Uses uses, Traversal traversal, Strip strip,
                      int64_t begin, int64_t end, Acc<T>* dots) {
  const bool nontemporal =
      worth_nontemporal((args.plan.sources + args.plan.rows) * args.length * sizeof(T));
  for (int64_t visit = begin; visit < end; ++visit) {
    const int64_t source = traversal[visit];
    const auto own = uses.of(source);
    const auto term = [&](int64_t j) {
      return Term<T>{args.grad.row<T>(own[j].row) + strip.begin,
                     args.plan.weight<Acc<T>>(own[j].entry)};
    };
    T* out = static_cast<T*>(args.grad_x) + source * args.length + strip.begin;
    const auto x = [&] { return args.x.row<T>(source) + strip.begin; };
    const auto dot_of = [&](size_t j) -> Acc<T>& {
      return dots[strip.number * args.plan.entries() + own[j].entry];
    };
    with_count(own.size(), [&](auto count) {
      if constexpr (!std::is_integral_v<decltype(count)>) {
        if (const auto terms = gathered(count, term); dots && all_have_weight(terms)) {
          const auto products = blend_and_dot(out, x(), strip.length, nontemporal, terms);
          for (size_t j = 0; j < terms.size(); ++j) dot_of(j) = sum_lanes(products[j]);
          return;
        }
      }
      blend(out, strip.length, nontemporal, count, term);
      for (size_t j = 0; dots && j < own.size(); ++j) {
        dot_of(j) = dot(term(j).values, x(), strip.length);
      }
    });
  }
}

template <class T>
void backward_by_source(const MixBackwardArgs& args, Context& context, Strips strips,
                        Acc<T>* dots) {
  const Uses uses(args.plan, context);
  const auto visits = Traversal::along_cycles(args.plan, args.length * sizeof(T));
  const int64_t cost = 1 + 2 * args.plan.entries() / args.plan.sources;
  strips.for_each(context, args.plan.sources, cost, [&](Strip strip, int64_t begin, int64_t end) {
    backward_sources<T>(args, uses, Traversal(visits), strip, begin, end, dots);
  });
}

// The weights' gradient alone needs no list of uses, and no look at unused sources.
template <class T>
void backward_by_row(const MixBackwardArgs& args, Context& context, Strips strips, Acc<T>* dots) {
  const Plan& plan = args.plan;
  strips.for_each(context, plan.rows, plan.fold, [&](Strip strip, int64_t begin, int64_t end) {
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

void mix(const MixArgs& args, Context& context) {
  dispatch_data(args.dtype, [&]<class T>(T) {
    write_rows<T>(
        args, context, [&](Block<T> block) { blend_rows(args, block); },
        [](int64_t, Strip strip, const T* staged, T* out) {
          std::copy_n(staged, strip.length, out);
        });
  });
}

void mix_backward(const MixBackwardArgs& args, Context& context) {
  dispatch_floating(args.dtype, [&]<class T>(T) {
    using A = Acc<T>;
    const auto strips = args.grad_x ? strips_for<T>(args.plan, args.length)
                                    : Strips::cached<T>(args.plan.rows, args.length);
    A* grad_weights = static_cast<A*>(args.grad_weights);
    const bool in_parts = grad_weights && strips.count() > 1;
    A* dots = in_parts ? context.scratch<A>(strips.count() * args.plan.entries()) : grad_weights;
    (args.grad_x ? backward_by_source<T> : backward_by_row<T>)(args, context, strips, dots);
    if (in_parts) sum_partials(context, dots, strips.count(), args.plan.entries(), grad_weights);
  });
}

}  // namespace adamix::kernels
