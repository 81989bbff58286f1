#pragma once

#include "common/boxes.h"
#include "common/mix.h"

namespace adamix {

struct CutMixArgs : MixArgs {
  Boxes boxes;
};

// For grad_x alone.
struct CutMixBackwardArgs : MixBackwardArgs {
  Boxes boxes;
};

}  // namespace adamix
