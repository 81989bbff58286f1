#include "cuda/lanes.cuh"

namespace adamix::kernels {

void sample_plan(const SamplePlanArgs& args, Context& context) { run_rows<float>(args, context); }

}  // namespace adamix::kernels
