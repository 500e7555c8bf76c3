#include <omp.h>
#include <pthread.h>
#include <spool/backends/cpu/parallel.h>
#include <spool/backends/runtime.h>
#include <spool/tensor/fail.h>

#include <algorithm>
#include <atomic>
#include <exception>

namespace spool {
namespace {

constexpr int max_threads = 1024;

std::atomic<int>& thread_count() {
  static std::atomic<int> count = [] {
    // OpenMP's workers do not survive a fork, and the child would wait for them for ever.
    pthread_atfork(nullptr, nullptr, [] { thread_count() = 1; });
    return omp_get_max_threads();
  }();
  return count;
}

}  // namespace

void set_num_threads(int count) {
  if (count < 1 || count > max_threads) {
    detail::fail("set_num_threads: {} is out of range; give 1 to {}", count, max_threads);
  }
  thread_count() = count;
}

int get_num_threads() { return thread_count().load(std::memory_order_relaxed); }

namespace detail::cpu {

void parallel_for_erased(int64_t count, int64_t grain, RangeBody call, const void* body) {
  const int64_t useful = count / std::max<int64_t>(grain, 1);
  const int threads = static_cast<int>(std::min<int64_t>(get_num_threads(), useful));
  if (threads <= 1 || omp_in_parallel() != 0) {
    if (count > 0) call(body, 0, count);
    return;
  }

  // The earliest range's error wins, so that the message does not depend on timing.
  std::exception_ptr error;
  int failed_thread = threads;
#pragma omp parallel num_threads(threads)
  {
    const int thread = omp_get_thread_num();
    const int team = omp_get_num_threads();
    const auto start_of = [&](int64_t i) { return count / team * i + std::min(i, count % team); };
    try {
      call(body, start_of(thread), start_of(thread + 1));
    } catch (...) {
#pragma omp critical(spool_parallel_error)
      if (thread < failed_thread) {
        failed_thread = thread;
        error = std::current_exception();
      }
    }
  }
  if (error) std::rethrow_exception(error);
}

void share_thread_count() {
  if (omp_get_max_threads() != get_num_threads()) omp_set_num_threads(get_num_threads());
}

}  // namespace detail::cpu
}  // namespace spool
