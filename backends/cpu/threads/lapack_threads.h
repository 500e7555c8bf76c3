#pragma once

#include <spool/backends/cpu/threads/no_openmp.h>

#include <mutex>

namespace spool::detail::cpu {

/// Lets a LAPACK call that `parallel_for` cannot divide use OpenMP's threads until the end of the
/// scope: at most `wanted`, and only as many as OpenMP will grant, since OpenBLAS waits forever for
/// one that is missing. Its count is global, so scopes that have more than one thread take turns.
class LapackThreads {
 public:
  [[nodiscard]] explicit LapackThreads(int wanted);
  ~LapackThreads();
  LapackThreads(const LapackThreads&) = delete;
  LapackThreads& operator=(const LapackThreads&) = delete;

 private:
  /// Restores the caller's count.
  NoOpenMP one_thread_;
  int was_dynamic_ = omp_get_dynamic();
  std::unique_lock<std::mutex> turn_;
};

}  // namespace spool::detail::cpu
