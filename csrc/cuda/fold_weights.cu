#include "cuda/lanes.cuh"

namespace adamix::kernels {

void fold_weights(const FoldWeightsArgs& args, Context& context) {
  dispatch_floating(args.dtype, [&]<class T>(T) { run_rows<T>(args, context); });
}

void fold_weights_backward(const FoldWeightsBackwardArgs& args, Context& context) {
  dispatch_floating(args.dtype, [&]<class T>(T) { run_rows<T>(args, context); });
}

}  // namespace adamix::kernels
