#include "cuda/lanes.cuh"

namespace adamix::kernels {

void sample_plan(const SamplePlanArgs& args, Host& host) { run_rows<float>(args, host); }

}  // namespace adamix::kernels
