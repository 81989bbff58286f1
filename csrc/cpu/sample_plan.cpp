#include "cpu/lanes.h"

namespace adamix::kernels {

void sample_plan(const SamplePlanArgs& args, Context& context) {
  run_rows<float>(args, context, 64 * args.fold);
}

}  // namespace adamix::kernels
