#include <omp.h>
#include <pthread.h>
#include <spool/backends/cpu/parallel.h>
#include <spool/backends/cpu/team.h>
#include <spool/backends/runtime.h>
#include <spool/tensor/fail.h>
#include <spool/tensor/pool.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <mutex>
#include <utility>

namespace spool {
namespace {

using detail::cpu::team::max_threads;

/// 0 if there is none.
SPOOL_THREAD_LOCAL int thread_limit = 0;

std::atomic<int>& thread_count() {
  static std::atomic<int> count = [] {
    // OpenMP's workers do not survive a fork, and the child would wait for them for ever.
    pthread_atfork(nullptr, nullptr, [] { thread_count() = 1; });
    return std::min(omp_get_max_threads(), max_threads);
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

int get_num_threads() {
  return thread_limit != 0 ? thread_limit : thread_count().load(std::memory_order_relaxed);
}

namespace detail::cpu {

namespace {

using Clock = std::chrono::steady_clock;

/// When oneDNN or the BLAS was last called, or zero if that was long ago.
std::atomic<Clock::duration> last_library_call{};

/// OpenMP's threads spin for some milliseconds after a library has used them, and would compete
/// with the team's. Bound threads would pass one core on to every worker of the team.
bool belongs_to_openmp() {
  static const bool is_bound = omp_get_proc_bind() != omp_proc_bind_false;
  Clock::duration last = last_library_call.load(std::memory_order_relaxed);
  if (is_bound || last == Clock::duration::zero()) return is_bound;
  if (Clock::now().time_since_epoch() - last < std::chrono::milliseconds(25)) return true;
  last_library_call.compare_exchange_strong(last, {});
  return false;
}

SPOOL_THREAD_LOCAL bool is_in_loop = false;

/// A loop cut into even ranges.
struct Ranges {
  static void run(void* context, int64_t number) {
    Ranges& self = *static_cast<Ranges*>(context);
    is_in_loop = true;
    try {
      self.call(self.body, self.start_of(number), self.start_of(number + 1));
    } catch (...) {
      // The earliest range's error wins, so that the message does not depend on timing.
      const std::lock_guard lock(self.mutex);
      if (!self.error || number < self.failed_range) {
        self.failed_range = number;
        self.error = std::current_exception();
      }
    }
    is_in_loop = false;
  }

  int64_t start_of(int64_t number) const { return length * number + std::min(number, longer); }

  RangeBody call;
  const void* body;
  int64_t length;
  /// How many ranges have one element more.
  int64_t longer;
  std::mutex mutex = {};
  std::exception_ptr error = nullptr;
  int64_t failed_range = 0;
};

}  // namespace

int available_threads() { return is_in_loop ? 1 : get_num_threads(); }

void parallel_for_erased(int64_t count, int64_t grain, RangeBody call, const void* body) {
  const bool uses_openmp = !is_in_loop && belongs_to_openmp();
  // A grain of 1 says only that an item costs a grain or more.
  const int64_t useful = grain <= 1 ? count : count / (uses_openmp ? 2 * grain : grain);
  const int threads = static_cast<int>(std::min<int64_t>(get_num_threads(), useful));
  if (threads <= 1 || is_in_loop || omp_in_parallel() != 0) {
    if (count > 0) call(body, 0, count);
    return;
  }

  // Cores run at different speeds on a shared machine, so a long loop is cut finer.
  const int64_t spare = useful / threads / (grain <= 1 ? 1 : 8);
  const int each = uses_openmp ? 1 : static_cast<int>(std::clamp<int64_t>(spare, 1, 8));
  const int64_t pieces = int64_t{threads} * each;
  Ranges ranges{call, body, count / pieces, count % pieces};
  if (uses_openmp) {
    const int core = team::current_core();
#pragma omp parallel for num_threads(threads) schedule(static)
    for (int number = 0; number < threads; ++number) {
      if (omp_get_thread_num() != 0) team::keep_off_core(core);
      Ranges::run(&ranges, number);
    }
  } else if (!team::try_run(threads, each, Ranges::run, &ranges)) {
    call(body, 0, count);
  }
  if (ranges.error) std::rethrow_exception(ranges.error);
}

ThreadLimit::ThreadLimit(int count) : previous_(std::exchange(thread_limit, count)) {}
ThreadLimit::~ThreadLimit() { thread_limit = previous_; }

void share_thread_count() {
#ifdef SPOOL_ONE_OPENMP_THREAD
  const int threads = 1;
#else
  const int threads = available_threads();
#endif
  if (omp_get_max_threads() != threads) omp_set_num_threads(threads);
  if (threads == 1) return;
  last_library_call.store(Clock::now().time_since_epoch(), std::memory_order_relaxed);
  team::rest();
}

}  // namespace detail::cpu
}  // namespace spool
