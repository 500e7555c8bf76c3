#include <pthread.h>
#include <spool/backends/cpu/threads/cores.h>
#include <spool/backends/cpu/threads/num_threads.h>
#include <spool/backends/cpu/threads/parallel.h>
#include <spool/backends/cpu/threads/thread_pool.h>
#include <spool/tensor/errors/origin.h>
#include <spool/tensor/fail.h>
#include <spool/tensor/memory/pool.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <exception>
#include <mutex>
#include <utility>

namespace spool {
namespace {

using detail::cpu::thread_pool::max_threads;

/// 0 if there is none.
SPOOL_THREAD_LOCAL int thread_limit = 0;

int default_thread_count() {
  const char* setting = std::getenv("OMP_NUM_THREADS");
  const long asked = setting != nullptr ? std::strtol(setting, nullptr, 10) : 0;
  return static_cast<int>(
      std::min<long>(asked > 0 ? asked : detail::cpu::usable_cores(), max_threads));
}

std::atomic<int>& thread_count() {
  static std::atomic<int> count = [] {
    // Forked workers share their parent's cores.
    pthread_atfork(nullptr, nullptr, [] { thread_count() = 1; });
    return default_thread_count();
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
  // A grain of 1 says only that an item costs a grain or more.
  const int64_t useful = grain <= 1 ? count : count / grain;
  const int threads = static_cast<int>(std::min<int64_t>(available_threads(), useful));
  if (threads <= 1) {
    if (count > 0) call(body, 0, count);
    return;
  }

  // Cores run at different speeds on a shared machine, so a long loop is cut finer.
  const int64_t grains_each = useful / threads / (grain <= 1 ? 1 : 8);
  const int each = static_cast<int>(std::clamp<int64_t>(grains_each, 1, 8));
  const int64_t pieces = int64_t{threads} * each;
  Ranges ranges{call, body, count / pieces, count % pieces};
  if (!thread_pool::try_run(threads, each, Ranges::run, &ranges)) call(body, 0, count);
  if (ranges.error) detail::rethrow_here(ranges.error);
}

ThreadLimit::ThreadLimit(int count) : previous_(std::exchange(thread_limit, count)) {}
ThreadLimit::~ThreadLimit() { thread_limit = previous_; }

}  // namespace detail::cpu
}  // namespace spool
