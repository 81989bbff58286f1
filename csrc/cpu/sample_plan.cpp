#include "cpu/lanes.h"

namespace adamix::kernels {

void sample_plan(const SamplePlanArgs& args, Host& host) {
  run_rows<float>(args, host, 64 * args.fold);
}

}  // namespace adamix::kernels
