#include "cpu/lanes.h"

namespace adamix::kernels {

void sample_gamma(const SampleGammaArgs& args, Context& context) {
  dispatch_floating(args.dtype, [&]<class T>(T) { run_rows<T>(args, context, 32); });
}

void sample_gamma_backward(const SampleGammaBackwardArgs& args, Context& context) {
  dispatch_floating(args.dtype, [&]<class T>(T) { run_rows<T>(args, context, 32); });
}

}  // namespace adamix::kernels
