#pragma once

// Which cores the process may use, as its affinity mask and its container say.

#include <pthread.h>
#include <sched.h>

#include <functional>
#include <optional>
#include <string>

namespace spool::detail::cpu {

/// How many threads can run at once: the cores in the affinity mask, or the CPU quota if less.
int usable_cores();

/// The tightest CPU quota on a process, in cores and rounded up. `membership` is its
/// /proc/PID/cgroup file, and `mount` is the folder of the control groups, of version 1 or 2.
std::optional<int> cpu_quota(const std::string& membership = "/proc/self/cgroup",
                             const std::string& mount = "/sys/fs/cgroup");

/// `omp_get_max_threads`, without the change that it may make to this thread's affinity mask.
int openmp_thread_count();

/// The core that this thread is on, or -1 if the system does not say.
int current_core();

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
#ifdef __linux__
  pthread_t thread_;
  cpu_set_t main_threads_;
  cpu_set_t allowed_;
  cpu_set_t narrowed_;
  bool is_narrowed_;
#endif
};

/// Starts a detached thread, with the process's affinity mask and not its creator's, which may be
/// one core. Throws std::system_error if the system has no thread to give.
pthread_t start_worker(std::function<void()> body);

}  // namespace spool::detail::cpu
