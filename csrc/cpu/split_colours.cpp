#include "common/kernels.h"

namespace adamix::kernels {

// (count, 3) to (3, count). The compiler turns this into byte shuffles, which PyTorch's strided
// copy and NumPy's are not.
void split_colours(const uint8_t* __restrict pixels, int64_t count, uint8_t* __restrict planes) {
  for (int64_t i = 0; i < count; ++i) {
    planes[i] = pixels[3 * i];
    planes[count + i] = pixels[3 * i + 1];
    planes[2 * count + i] = pixels[3 * i + 2];
  }
}

}  // namespace adamix::kernels
