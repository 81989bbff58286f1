// Each thread of a block is a fibre that runs until it must wait. The order of the threads flips
// from block to block, so that a missing barrier gives a wrong result one way or the other.
#include <ucontext.h>

#include <bit>
#include <map>
#include <memory>
#include <vector>

#include "cuda_runtime.h"

namespace {

constexpr size_t kStackBytes = 64 << 10;
constexpr unsigned kMostThreads = 1024;

struct Barrier {
  unsigned arrived = 0, round = 0;
};

struct Block {
  std::vector<ucontext_t> fibres{kMostThreads};
  std::unique_ptr<char[]> stacks =
      std::make_unique_for_overwrite<char[]>(kMostThreads * kStackBytes);
  ucontext_t scheduler;
  const std::function<void()>* body;
  std::vector<bool> done;
  unsigned current;
  bool progressed, reversed = false;
  Barrier whole;
  std::map<std::pair<unsigned, unsigned>, Barrier> by_warp_and_mask;
  double offered[kMostThreads];
};

thread_local Block block;

void yield() { swapcontext(&block.fibres[block.current], &block.scheduler); }

// Stricter than a GPU: a thread that has returned never arrives.
void wait(Barrier& barrier, unsigned threads) {
  const unsigned round = barrier.round;
  block.progressed = true;
  if (++barrier.arrived == threads) barrier = {0, round + 1};
  while (barrier.round == round) yield();
}

void run_thread() {
  (*block.body)();
  block.done[block.current] = block.progressed = true;
  setcontext(&block.scheduler);
}

bool run_block(unsigned threads) {
  block.done.assign(threads, false);
  block.whole = {};
  block.by_warp_and_mask.clear();
  block.reversed = !block.reversed;
  for (unsigned t = 0; t < threads; ++t) {
    getcontext(&block.fibres[t]);
    block.fibres[t].uc_stack = {&block.stacks[t * kStackBytes], 0, kStackBytes};
    makecontext(&block.fibres[t], run_thread, 0);
  }
  for (unsigned left = threads; left > 0;) {
    block.progressed = false;
    for (unsigned i = 0; i < threads; ++i) {
      const unsigned t = block.current = block.reversed ? threads - 1 - i : i;
      if (block.done[t]) continue;
      threadIdx = dim3(t % blockDim.x, t / blockDim.x, 0);
      swapcontext(&block.scheduler, &block.fibres[t]);
      left -= block.done[t];
    }
    if (!block.progressed) return false;
  }
  return true;
}

}  // namespace

void __syncthreads() { wait(block.whole, blockDim.x * blockDim.y); }

void __syncwarp(unsigned mask) {
  while (!(mask >> block.current % 32 & 1)) yield();  // undefined on a GPU; here a deadlock
  wait(block.by_warp_and_mask[{block.current / 32, mask}], std::popcount(mask));
}

double shuffle_xor(unsigned mask, double value, unsigned distance) {
  block.offered[block.current] = value;
  __syncwarp(mask);
  const unsigned partner = block.current ^ distance;
  value = mask >> partner % 32 & 1 ? block.offered[partner] : NAN;
  __syncwarp(mask);
  return value;
}

cudaError_t run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& thread) {
  const dim3 grid = gridDim = config.gridDim;
  blockDim = config.blockDim;
  const unsigned threads = blockDim.x * blockDim.y;
  if (threads == 0 || threads > kMostThreads || grid.x == 0 || grid.y == 0 || grid.z == 0 ||
      grid.x > INT32_MAX || grid.y > 65535 || grid.z > 65535) {
    return cudaErrorInvalidConfiguration;
  }
  block.body = &thread;
  for (int64_t b = 0; b < int64_t{grid.x} * grid.y * grid.z; ++b) {
    blockIdx = dim3(b % grid.x, b / grid.x % grid.y, b / grid.x / grid.y);
    if (!run_block(threads)) return kDeadlock;
  }
  return cudaSuccess;
}

const char* cudaGetErrorString(cudaError_t status) {
  return status == kDeadlock ? "threads wait at a barrier that others never reach"
                             : "invalid launch configuration";
}

extern "C" int32_t aoti_torch_get_current_cuda_stream(int32_t, void** stream) {
  *stream = nullptr;
  return 0;
}
