#include <omp.h>
#include <spool/backends/cpu/threads/cores.h>
#include <unistd.h>

#include <algorithm>
#include <thread>
#include <vector>

namespace spool::detail::cpu {
namespace {

using platform::affinity_of, platform::affinity_of_main_thread, platform::CoreMask,
    platform::set_affinity;

/// Empty for a number that is out of range.
CoreMask mask_of_core(int core) { return CoreMask(1) << static_cast<size_t>(core); }

CoreMask mask_of_place(int place) {
  std::vector<int> cores(omp_get_place_num_procs(place));
  omp_get_place_proc_ids(place, cores.data());
  CoreMask mask;
  for (const int core : cores) mask |= mask_of_core(core);
  return mask;
}

/// The main thread's mask. Under OMP_PROC_BIND, OpenMP has narrowed that to the first of its
/// places, which together are what the process was given.
CoreMask process_mask() {
  CoreMask mask = affinity_of_main_thread();
  if (omp_get_proc_bind() == omp_proc_bind_false || omp_get_num_places() == 0) return mask;
  if (mask != mask_of_place(0)) return mask;
  for (int place = 1; place < omp_get_num_places(); ++place) mask |= mask_of_place(place);
  return mask;
}

}  // namespace

int usable_cores() {
  auto cores = static_cast<int>(process_mask().count());
  if (cores == 0) cores = static_cast<int>(std::max(1U, std::thread::hardware_concurrency()));
  return std::min(cores, platform::cpu_quota().value_or(cores));
}

int openmp_thread_count() {
#ifdef KMP_VERSION_MAJOR
  // At a thread's first call in a process, LLVM's runtime gives it the mask that it saw at start.
  thread_local pid_t called_in = 0;
  if (called_in != getpid()) {
    called_in = getpid();
    const CoreMask mask = affinity_of(pthread_self());
    const int count = omp_get_max_threads();
    if (affinity_of(pthread_self()) != mask) set_affinity(pthread_self(), mask);
    return count;
  }
#endif
  return omp_get_max_threads();
}

OffThisCore::OffThisCore(pthread_t thread)
    : thread_(thread),
      main_threads_(affinity_of_main_thread()),
      allowed_(affinity_of(thread)),
      narrowed_(allowed_ & ~mask_of_core(platform::current_core())),
      is_narrowed_(narrowed_.any() && narrowed_ != allowed_ && set_affinity(thread, narrowed_)) {}

OffThisCore::~OffThisCore() {
  // A mask that was meanwhile set on the thread, or on the whole process, is kept.
  if (is_narrowed_ && affinity_of_main_thread() == main_threads_ &&
      affinity_of(thread_) == narrowed_) {
    set_affinity(thread_, allowed_);
  }
}

pthread_t start_worker(std::function<void()> body) {
  std::thread worker(std::move(body));
  const pthread_t handle = worker.native_handle();
  set_affinity(handle, process_mask());
  { const OffThisCore elsewhere(handle); }
  worker.detach();
  return handle;
}

}  // namespace spool::detail::cpu
