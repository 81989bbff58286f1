// Each thread of a block is a fibre that runs until it must wait. The order of the threads flips
// from block to block, so that a missing barrier gives a wrong result one way or the other.
#include <ucontext.h>

#include <algorithm>
#include <bit>
#include <memory>

#include "cuda_runtime.h"

namespace {

constexpr size_t kStackBytes = 64 << 10;
constexpr unsigned kMostThreads = 1024;

struct Barrier {
  unsigned arrived = 0, round = 0;
};

using Context = void* [5];

// The fibres outlive a block, since starting one takes system calls.
struct Block {
  std::unique_ptr<char[]> stacks =
      std::make_unique_for_overwrite<char[]>(kMostThreads * kStackBytes);
  Context fibres[kMostThreads], scheduler;
  unsigned started = 0, current;
  const std::function<void()>* body;
  bool done[kMostThreads], progressed, reversed = false;
  Barrier whole, by_warp[kMostThreads / 32];
  unsigned live[kMostThreads / 32];
  uint32_t offered[kMostThreads];
};

thread_local Block block;

[[gnu::noinline]] void jump(Context& to) { __builtin_longjmp(to, 1); }

[[gnu::noinline]] void switch_context(Context& from, Context& to) {
  if (!__builtin_setjmp(from)) jump(to);
}

void yield() { switch_context(block.fibres[block.current], block.scheduler); }

// `threads` is asked anew in each turn, as it can fall.
template <class Count>
void wait(Barrier& barrier, Count threads) {
  const unsigned round = barrier.round;
  block.progressed = true;
  for (++barrier.arrived; barrier.round == round; yield()) {
    if (barrier.arrived < threads()) continue;
    barrier = {0, round + 1};
    block.progressed = true;
    return;
  }
}

// The lanes of the current warp that exist and have not returned.
unsigned& live_lanes() { return block.live[block.current / 32]; }

void run_fibre() {
  for (;;) {
    yield();
    (*block.body)();
    block.done[block.current] = block.progressed = true;
    live_lanes() &= ~(1u << block.current % 32);
  }
}

[[gnu::noinline]] void start_fibre() {
  ucontext_t start;
  getcontext(&start);
  block.current = block.started++;
  start.uc_stack = {&block.stacks[block.current * kStackBytes], 0, kStackBytes};
  makecontext(&start, run_fibre, 0);
  if (!__builtin_setjmp(block.scheduler)) setcontext(&start);
}

bool run_block(unsigned threads) {
  while (block.started < threads) start_fibre();
  std::fill_n(block.done, threads, false);
  std::ranges::fill(block.by_warp, block.whole = {});
  for (unsigned t = 0; t < threads; t += 32)
    block.live[t / 32] = ~0u >> (32 - std::min(threads - t, 32u));
  block.reversed = !block.reversed;
  for (unsigned left = threads; left > 0;) {
    block.progressed = false;
    for (unsigned i = 0; i < threads; ++i) {
      const unsigned t = block.current = block.reversed ? threads - 1 - i : i;
      if (block.done[t]) continue;
      threadIdx = dim3(t % blockDim.x, t / blockDim.x, 0);
      switch_context(block.scheduler, block.fibres[t]);
      left -= block.done[t];
    }
    if (!block.progressed) return false;
  }
  return true;
}

}  // namespace

// Stricter than a GPU: a thread that has returned never arrives.
void __syncthreads() {
  wait(block.whole, [] { return blockDim.x * blockDim.y; });
}

// As PTX has it, only the lanes that have not returned are waited for.
void __syncwarp(unsigned mask) {
  while (mask != ~0u) yield();  // slow on a GPU; here a deadlock
  wait(block.by_warp[block.current / 32], [] { return unsigned(std::popcount(live_lanes())); });
}

uint32_t __shfl_xor_sync(unsigned mask, uint32_t value, unsigned distance) {
  block.offered[block.current] = value;
  __syncwarp(mask);
  const unsigned partner = block.current ^ distance;
  value = live_lanes() >> partner % 32 & 1 ? block.offered[partner] : ~0u;  // a NaN
  __syncwarp(mask);
  return value;
}

bool __any_sync(unsigned mask, bool condition) {
  block.offered[block.current] = condition;
  __syncwarp(mask);
  for (unsigned lanes = live_lanes(); lanes; lanes &= lanes - 1) {
    condition |= block.offered[block.current / 32 * 32 + std::countr_zero(lanes)];
  }
  __syncwarp(mask);
  return condition;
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
    if (run_block(threads)) continue;
    block.started = 0;  // the fibres are stuck
    return kDeadlock;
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
