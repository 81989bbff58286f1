// Runs a kernel that treats rows alike and apart, with one row in each thread.
#pragma once

#include "cuda/launch.cuh"

namespace adamix {

template <class T, class Args>
__global__ void __launch_bounds__(kBlock) rows_kernel(const Args args) {
  const int64_t row = group_row();
  if (row < args.rows) args.template run<T>(OneRow<Acc<T>>{row});
}

template <class T, class Args>
void run_rows(const Args& args, const Context& context) {
  launch(rows_kernel<T, Args>, Shape(args.rows, 1), context, args);
}

}  // namespace adamix
