// The boundary between the host code, which knows tensors, and the kernel libraries, which don't.
#pragma once

#include "common/cutmix.h"
#include "common/fold_weights.h"
#include "common/load_batch.h"
#include "common/mask_mix.h"
#include "common/mix.h"
#include "common/mix_binary_cross_entropy.h"
#include "common/mix_cross_entropy.h"
#include "common/noisy_copies.h"
#include "common/paste.h"
#include "common/sample_gamma.h"
#include "common/sample_plan.h"
#include "common/soft_labels.h"

// Every kernel, with the struct that holds its arguments.
#define ADAMIX_KERNELS(X)                                              \
  X(mix, MixArgs)                                                      \
  X(mix_backward, MixBackwardArgs)                                     \
  X(mask_mix, MaskMixArgs)                                             \
  X(mask_mix_backward, MaskMixBackwardArgs)                            \
  X(cutmix, CutMixArgs)                                                \
  X(cutmix_backward, CutMixBackwardArgs)                               \
  X(paste, PasteArgs)                                                  \
  X(soft_labels, SoftLabelsArgs)                                       \
  X(soft_labels_backward, SoftLabelsBackwardArgs)                      \
  X(mix_cross_entropy, CrossEntropyArgs)                               \
  X(mix_cross_entropy_backward, CrossEntropyBackwardArgs)              \
  X(mix_binary_cross_entropy, BinaryCrossEntropyArgs)                  \
  X(mix_binary_cross_entropy_backward, BinaryCrossEntropyBackwardArgs) \
  X(noisy_copies, NoisyCopiesArgs)                                     \
  X(noisy_copies_backward, NoisyCopiesBackwardArgs)                    \
  X(sample_gamma, SampleGammaArgs)                                     \
  X(sample_gamma_backward, SampleGammaBackwardArgs)                    \
  X(fold_weights, FoldWeightsArgs)                                     \
  X(fold_weights_backward, FoldWeightsBackwardArgs)                    \
  X(sample_plan, SamplePlanArgs)                                       \
  X(load_batch, LoadBatchArgs)

namespace adamix {

// What a kernel may ask of PyTorch during one call.
class Context {
 public:
  using RangeBody = void (*)(int64_t begin, int64_t end, void* closure);

  virtual int32_t device_index() const = 0;
  virtual void parallel_for(int64_t count, int64_t grain, RangeBody body, void* closure) = 0;
  // Device memory that lives until the op returns.
  virtual void* scratch_bytes(int64_t bytes) = 0;
  // The stable argsort of `count` values, in scratch memory.
  virtual const int64_t* argsort(Ints values, int64_t count) = 0;

  template <class T>
  T* scratch(int64_t count) {
    return static_cast<T*>(scratch_bytes(count * static_cast<int64_t>(sizeof(T))));
  }

 protected:
  ~Context() = default;
};

struct Kernels {
#define ADAMIX_SLOT(name, Args) void (*name)(const Args&, Context&);
  ADAMIX_KERNELS(ADAMIX_SLOT)
#undef ADAMIX_SLOT
  // For collating, so on the CPU alone.
  void (*split_colours)(const uint8_t* pixels, int64_t count, uint8_t* planes);
};

// Each kernel library defines all of these.
namespace kernels {
#define ADAMIX_DECLARE(name, Args) void name(const Args& args, Context& context);
ADAMIX_KERNELS(ADAMIX_DECLARE)
#undef ADAMIX_DECLARE
void split_colours(const uint8_t* pixels, int64_t count, uint8_t* planes);
}  // namespace kernels

}  // namespace adamix
