#include "cpu/lanes.h"

namespace adamix::kernels {

void fold_weights(const FoldWeightsArgs& args, Host& host) {
  dispatch_floating(args.dtype, [&]<class T>(T) { run_rows<T>(args, host, 8 * args.steps); });
}

void fold_weights_backward(const FoldWeightsBackwardArgs& args, Host& host) {
  dispatch_floating(args.dtype, [&]<class T>(T) { run_rows<T>(args, host, 16 * args.steps); });
}

}  // namespace adamix::kernels
