#pragma once

// Which cores the process may use, as its affinity mask and its container say.

#include <pthread.h>
#include <spool/tensor/platform.h>

#include <functional>

namespace spool::detail::cpu {

/// How many threads can run at once: the cores in the affinity mask, or the CPU quota if less.
int usable_cores();

/// `omp_get_max_threads`, without the change that it may make to this thread's affinity mask.
int openmp_thread_count();

/// Keeps `thread` off the calling thread's core for the length of the scope, which should be
/// microseconds. A scheduler may start or wake a worker on its caller's core, and leave the two
/// sharing it for milliseconds. A mask that was set from outside is never widened.
class OffThisCore {
 public:
  [[nodiscard]] explicit OffThisCore(pthread_t thread);
  ~OffThisCore();
  OffThisCore(const OffThisCore&) = delete;
  OffThisCore& operator=(const OffThisCore&) = delete;

 private:
  pthread_t thread_;
  platform::CoreMask main_threads_;
  platform::CoreMask allowed_;
  platform::CoreMask narrowed_;
  bool is_narrowed_;
};

/// Starts a detached thread, with the process's affinity mask and not its creator's, which may be
/// one core. Throws std::system_error if the system has no thread to give.
pthread_t start_worker(std::function<void()> body);

}  // namespace spool::detail::cpu
