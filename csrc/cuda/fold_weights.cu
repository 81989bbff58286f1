#include "cuda/lanes.cuh"

namespace adamix::kernels {

void fold_weights(const FoldWeightsArgs& args, Host& host) {
  dispatch_floating(args.dtype, [&]<class T>(T) { run_rows<T>(args, host); });
}

void fold_weights_backward(const FoldWeightsBackwardArgs& args, Host& host) {
  dispatch_floating(args.dtype, [&]<class T>(T) { run_rows<T>(args, host); });
}

}  // namespace adamix::kernels
