#include "cpu/lanes.h"

namespace adamix::kernels {

void fold_weights(const FoldWeightsArgs& args, Context& context) {
  dispatch_floating(args.dtype, [&]<class T>(T) { run_rows<T>(args, context, 8 * args.steps); });
}

void fold_weights_backward(const FoldWeightsBackwardArgs& args, Context& context) {
  dispatch_floating(args.dtype, [&]<class T>(T) { run_rows<T>(args, context, 16 * args.steps); });
}

}  // namespace adamix::kernels
