// Threads and their scratch memory.
#pragma once

#include <algorithm>
#include <atomic>
#include <exception>
#include <memory>
#include <new>

#ifdef __linux__
#include <sys/mman.h>
#endif
#ifdef __SSE__
#include <xmmintrin.h>
#endif

#include "common/backend.h"

namespace flashbald::FB_ISA {

// For memory that is about to be filled: faulting it in page by page can take longer than filling.
inline void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] size_t bytes) {
#ifdef __linux__
  constexpr uintptr_t page = 2 << 20;
  const uintptr_t begin = reinterpret_cast<uintptr_t>(data), first = round_up(begin, page);
  if (bytes < 4 * page) return;
  madvise(reinterpret_cast<void*>(first), (begin + bytes - first) / page * page, MADV_HUGEPAGE);
#endif
}

// Uninitialised memory on a cache-line boundary.
template <class T>
class Buffer {
 public:
  explicit Buffer(int64_t count)
      : data_(static_cast<T*>(::operator new(size_t(count) * sizeof(T), kAlignment))) {
    prefer_huge_pages(get(), size_t(count) * sizeof(T));
  }
  T* get() const { return data_.get(); }
  T& operator[](int64_t i) const { return get()[i]; }

 private:
  static constexpr std::align_val_t kAlignment{64};
  struct Free {
    void operator()(T* data) const { ::operator delete(data, kAlignment); }
  };
  std::unique_ptr<T, Free> data_;
};

// Products of small probabilities are denormal, which costs some x86 cores 100 cycles each.
class FlushDenormals {
#ifdef __SSE__
 public:
  FlushDenormals() : saved_(_mm_getcsr()) { _mm_setcsr(saved_ | 0x8040); }
  ~FlushDenormals() { _mm_setcsr(saved_); }

 private:
  unsigned saved_;
#endif
};

// Each thread calls make_worker() once, then its worker with one task number after another.
template <class MakeWorker>
void run_workers(const Context& context, int64_t tasks, MakeWorker make_worker) {
  if (tasks <= 0) return;
  std::atomic<int64_t> next = 0;
  std::exception_ptr failure;
  const auto work = [&] {
    [[maybe_unused]] const FlushDenormals flush;
    try {
      auto worker = make_worker();
      for (int64_t task; (task = next++) < tasks;) worker(task);
    } catch (...) {  // One that left the parallel region would end the process.
#pragma omp critical
      failure = std::current_exception();
    }
  };
  if (const int threads = int(std::min<int64_t>(context.threads, tasks)); threads > 1) {
#pragma omp parallel num_threads(threads)
    work();
  } else {
    work();
  }
  if (failure) std::rethrow_exception(failure);
}

// Calls body(begin, end, worker) over [0, count) in pieces of `grain`, with each thread's worker.
template <class MakeWorker, class Body>
void parallel_for(const Context& context, int64_t count, int64_t grain, MakeWorker make_worker,
                  Body body) {
  run_workers(context, ceil_div(count, grain), [&] {
    return [&, worker = make_worker()](int64_t task) mutable {
      body(task * grain, std::min(count, (task + 1) * grain), worker);
    };
  });
}

// The same without workers.
template <class Body>
void parallel_for(const Context& context, int64_t count, int64_t grain, Body body) {
  parallel_for(
      context, count, grain, [] { return 0; },
      [&](int64_t begin, int64_t end, int) { body(begin, end); });
}

}  // namespace flashbald::FB_ISA
