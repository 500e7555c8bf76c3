#include <spool/backends/cpu/threads/lapack_threads.h>
#include <unistd.h>

#include <algorithm>

namespace spool::detail::cpu {
namespace {

const pid_t first_process = getpid();
std::mutex openblas_mutex;

int granted_threads(int wanted) {
  // After a fork, OpenMP would wait for the parent's threads.
  if (wanted == 1 || getpid() != first_process) return 1;
  if (omp_get_level() > 0 || omp_get_max_active_levels() == 0) return 1;
  // Threads that share a core spin on each other.
  return std::min({wanted, omp_get_thread_limit(), usable_cores()});
}

}  // namespace

LapackThreads::LapackThreads(int wanted) {
  const int count = granted_threads(wanted);
  if (count == 1) return;
  turn_ = std::unique_lock(openblas_mutex);
  omp_set_dynamic(0);
  omp_set_num_threads(count);
}

LapackThreads::~LapackThreads() { omp_set_dynamic(was_dynamic_); }

}  // namespace spool::detail::cpu
