// Threads, from PyTorch's pool. No result depends on how many there are.
#pragma once

#include "common/kernels.h"
#include "cpu/nontemporal.h"

namespace adamix {

// About as many elements as a core copies in the time that waking a thread takes.
constexpr int64_t kElementsPerThread = 32768;

// Calls body(begin, end) on parts of [0, tasks), where a task costs about `cost` elements.
template <class Body>
void parallel(Context& context, int64_t tasks, int64_t cost, Body body) {
  const int64_t grain = ceil_div(kElementsPerThread, larger<int64_t>(cost, 1));
  const auto run = [](int64_t begin, int64_t end, void* closure) {
    (*static_cast<Body*>(closure))(begin, end);
    fence_nontemporal();
  };
  tasks <= grain ? run(0, tasks, &body) : context.parallel_for(tasks, grain, run, &body);
}

// out[i] = the sum over p of partials[p * count + i].
template <class A>
void sum_partials(Context& context, const A* partials, int64_t parts, int64_t count, A* out) {
  parallel(context, count, parts, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) out[i] = 0;
    for (int64_t part = 0; part < parts; ++part) {
      for (int64_t i = begin; i < end; ++i) out[i] += partials[part * count + i];
    }
  });
}

}  // namespace adamix
