#pragma once

#include <omp.h>
#include <spool/backends/cpu/threads/cores.h>

namespace spool::detail::cpu {

/// Keeps oneDNN and the BLAS on the calling thread until the end of the scope. Every call to either
/// is made in one, and `parallel_for` supplies the threads. OpenMP's own would spin beside spool's
/// and hang after a fork, and oneDNN skips work without an error when OpenMP grants fewer threads
/// than a primitive was made for.
class NoOpenMP {
 public:
  [[nodiscard]] NoOpenMP() { omp_set_num_threads(1); }
  ~NoOpenMP() { omp_set_num_threads(callers_count_); }
  NoOpenMP(const NoOpenMP&) = delete;
  NoOpenMP& operator=(const NoOpenMP&) = delete;

 private:
  int callers_count_ = openmp_thread_count();
};

}  // namespace spool::detail::cpu
