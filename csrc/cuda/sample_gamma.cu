#include "cuda/lanes.cuh"

namespace adamix::kernels {

void sample_gamma(const SampleGammaArgs& args, Host& host) {
  dispatch_floating(args.dtype, [&]<class T>(T) { run_rows<T>(args, host); });
}

void sample_gamma_backward(const SampleGammaBackwardArgs& args, Host& host) {
  dispatch_floating(args.dtype, [&]<class T>(T) { run_rows<T>(args, host); });
}

}  // namespace adamix::kernels
