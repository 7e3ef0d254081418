// Runs a grid one block at a time, with a fiber for each thread.
//
// A thread runs until it must wait, and the first thread that can run goes next. So warps drift as
// far apart as their barriers allow, and a missing barrier shows in one of the two orders.
#include <ucontext.h>

#include <cstdio>
#include <cstdlib>
#include <memory>
#include <vector>

#include "cuda/device.h"

namespace flashbald::gpu {

Index threadIdx, blockIdx, gridDim;

namespace {

constexpr unsigned kMostThreads = 1024, kStackBytes = 32 << 10;

struct Copy {
  void* to;
  const void* from;
  size_t bytes, group;
};
struct Fiber {
  ucontext_t context;
  bool runnable;
  std::unique_ptr<char[]> stack;
  std::vector<Copy> copies;  // in flight
  size_t groups;
};
struct Warp {
  Slot values[2][32];  // A lane may give its next value before another has read the last.
  unsigned arrived, round;
};

bool backwards = false;
const std::function<void()>* kernel;
ucontext_t host;
Fiber fibers[kMostThreads];  // in running order
Warp warps[kMostThreads / 32];
unsigned size, current, waiting, finished;
int barrier_line;
void* memory;

// Gives way to the first runnable fiber from `from` on; none before it is.
void yield(unsigned from) {
  while (from < size && !fibers[from].runnable) ++from;
  require(from < size || finished == size,
          "some threads wait at a barrier that others never reach");
  if (from == current) return;
  ucontext_t* own = &fibers[current].context;
  current = from;
  threadIdx.x = backwards ? size - 1 - from : from;
  swapcontext(own, from < size ? &fibers[from].context : &host);
}

void wait_or_release(bool last, unsigned first, unsigned count) {
  fibers[current].runnable = false;
  for (unsigned i = first; last && i < first + count; ++i) fibers[i].runnable = true;
  yield(last ? first : current);
}

// Fibers outlive their blocks, as starting one costs more than most kernels.
void live() {
  for (;;) {
    (*kernel)();
    require(fibers[current].copies.empty(), "a thread ends with copies in flight");
    ++finished;
    wait_or_release(false, 0, 0);
  }
}

void prepare(Fiber& fiber) {
  fiber.runnable = true;
  if (fiber.stack) return;
  fiber.stack.reset(new char[kStackBytes]);
  getcontext(&fiber.context);
  fiber.context.uc_stack = {fiber.stack.get(), 0, kStackBytes};
  makecontext(&fiber.context, live, 0);
  fiber.context.uc_stack = {};  // Or the sanitiser would forget the stack's guards at each switch.
}

}  // namespace

void require(bool condition, const char* message) {
  if (condition) return;
  std::fprintf(stderr, "stand-in: %s (block %u, thread %u)\n", message, blockIdx.x, threadIdx.x);
  std::abort();
}

void* block_memory() { return memory; }

void block_barrier(int line) {
  require(waiting == 0 || line == barrier_line, "threads wait at different barriers");
  barrier_line = line;
  waiting = (waiting + 1) % size;
  wait_or_release(waiting == 0, 0, size);
}

const Slot* exchange_bytes(const void* value, size_t size) {
  Warp& warp = warps[current / 32];
  Slot* values = warp.values[warp.round % 2];
  std::memcpy(values[threadIdx.x % 32], value, size);
  warp.arrived = (warp.arrived + 1) % 32;
  warp.round += warp.arrived == 0;
  wait_or_release(warp.arrived == 0, current / 32 * 32, 32);
  return values;
}

void start_copy(void* to, const void* from, size_t bytes) {
  const auto bits = reinterpret_cast<uintptr_t>(to) | reinterpret_cast<uintptr_t>(from);
  require(bits % bytes == 0, "a copy is misaligned");
  std::memset(to, 0xFF, bytes);
  fibers[current].copies.push_back({to, from, bytes, fibers[current].groups});
}

void commit_copies() { ++fibers[current].groups; }

void land_copies(size_t pending) {
  std::erase_if(fibers[current].copies, [&](const Copy& copy) {
    if (copy.group + pending >= fibers[current].groups) return false;
    copy.from ? std::memcpy(copy.to, copy.from, copy.bytes) : std::memset(copy.to, 0, copy.bytes);
    return true;
  });
}

void run_grid(unsigned blocks, unsigned threads, size_t shared_bytes,
              const std::function<void()>& body) {
  require(blocks > 0 && threads <= kMostThreads && threads % 32 == 0 && shared_bytes <= 99 << 10,
          "a launch is past CUDA's limits");
  kernel = &body, size = threads, gridDim.x = blocks;
  // Of the exact size, for the sanitiser, and filled with NaN for each block.
  require(posix_memalign(&memory, 128, shared_bytes) == 0, "out of memory");
  for (unsigned block = 0; block < blocks; ++block) {
    blockIdx.x = backwards ? blocks - 1 - block : block;
    std::memset(memory, 0xFF, shared_bytes);
    for (unsigned i = 0; i < size; ++i) prepare(fibers[i]);
    current = finished = 0;
    threadIdx.x = backwards ? size - 1 : 0;
    swapcontext(&host, &fibers[0].context);
  }
  std::free(memory);
}

}  // namespace flashbald::gpu

extern "C" __attribute__((visibility("default"))) const void* standin_backend(bool backwards) {
  flashbald::gpu::backwards = backwards;
  return flashbald::cuda_backend();
}
