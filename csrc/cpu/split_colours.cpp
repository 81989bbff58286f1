#include "common/kernels.h"
#include "cpu/pixels.h"

namespace adamix::kernels {

// (count, 3) to (3, count), by byte shuffles, which PyTorch's strided copy and NumPy's are not.
void split_colours(const uint8_t* pixels, int64_t count, uint8_t* planes) {
  deinterleave(planes, pixels, count, 3);
}

}  // namespace adamix::kernels
