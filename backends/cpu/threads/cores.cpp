#include <omp.h>
#include <sched.h>
#include <spool/backends/cpu/threads/cores.h>
#include <spool/tensor/rounding.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <thread>
#include <vector>

namespace spool::detail::cpu {
namespace {

/// The quota of one control group. Having none is written as "max" in version 2, and -1 in 1.
std::optional<int> quota_of(const std::string& folder) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return std::min<int64_t>(ceil_div(quota, period), std::numeric_limits<int>::max());
}

#ifdef __linux__
bool are_equal(const cpu_set_t& a, const cpu_set_t& b) { return CPU_EQUAL(&a, &b); }

// These two are empty on a machine with more cores than a cpu_set_t holds.

cpu_set_t mask_of(pthread_t thread) {
  cpu_set_t mask = {};
  pthread_getaffinity_np(thread, sizeof mask, &mask);
  return mask;
}

cpu_set_t mask_of_main_thread() {
  cpu_set_t mask = {};
  sched_getaffinity(getpid(), sizeof mask, &mask);
  return mask;
}

cpu_set_t mask_of_place(int place) {
  std::vector<int> cores(omp_get_place_num_procs(place));
  omp_get_place_proc_ids(place, cores.data());
  cpu_set_t mask = {};
  for (const int core : cores) CPU_SET(core, &mask);
  return mask;
}

/// The main thread's mask. Under OMP_PROC_BIND, OpenMP has narrowed that to the first of its
/// places, which together are what the process was given.
cpu_set_t process_mask() {
  cpu_set_t mask = mask_of_main_thread();
  if (omp_get_proc_bind() == omp_proc_bind_false || omp_get_num_places() == 0) return mask;
  if (!are_equal(mask, mask_of_place(0))) return mask;
  for (int place = 1; place < omp_get_num_places(); ++place) {
    const cpu_set_t more = mask_of_place(place);
    CPU_OR(&mask, &mask, &more);
  }
  return mask;
}
#endif

}  // namespace

std::optional<int> cpu_quota(const std::string& membership, const std::string& mount) {
  std::optional<int> tightest;
  std::ifstream file(membership);
  // Each line is "number:controllers:group", and version 2 names no controllers.
  for (std::string number, controllers, group; std::getline(file, number, ':') &&
                                               std::getline(file, controllers, ':') &&
                                               std::getline(file, group);) {
    const bool has_cpu = ("," + controllers + ",").find(",cpu,") != std::string::npos;
    if (!controllers.empty() && !has_cpu) continue;
    // Every ancestor's quota applies too, and a container may see its own group as the root.
    for (size_t end = group.size(); end != std::string::npos;
         end = end == 0 ? std::string::npos : group.rfind('/', end - 1)) {
      const auto quota = quota_of(mount + (has_cpu ? "/cpu" : "") + group.substr(0, end));
      if (quota && (!tightest || *quota < *tightest)) tightest = quota;
    }
  }
  return tightest;
}

int usable_cores() {
  auto cores = static_cast<int>(std::max(1U, std::thread::hardware_concurrency()));
#ifdef __linux__
  if (const cpu_set_t mask = process_mask(); CPU_COUNT(&mask) > 0) cores = CPU_COUNT(&mask);
#endif
  return std::min(cores, cpu_quota().value_or(cores));
}

int openmp_thread_count() {
#if defined(__linux__) && defined(KMP_VERSION_MAJOR)
  // At a thread's first call in a process, LLVM's runtime gives it the mask that it saw at start.
  thread_local pid_t called_in = 0;
  if (called_in != getpid()) {
    called_in = getpid();
    const cpu_set_t mask = mask_of(pthread_self());
    const int count = omp_get_max_threads();
    if (!are_equal(mask_of(pthread_self()), mask)) sched_setaffinity(0, sizeof mask, &mask);
    return count;
  }
#endif
  return omp_get_max_threads();
}

#ifdef __linux__
int current_core() { return sched_getcpu(); }

OffThisCore::OffThisCore(pthread_t thread)
    : thread_(thread),
      main_threads_(mask_of_main_thread()),
      allowed_(mask_of(thread)),
      narrowed_(allowed_) {
  CPU_CLR(current_core(), &narrowed_);
  is_narrowed_ = CPU_COUNT(&narrowed_) > 0 && !are_equal(narrowed_, allowed_) &&
                 pthread_setaffinity_np(thread, sizeof narrowed_, &narrowed_) == 0;
}

OffThisCore::~OffThisCore() {
  // A mask that was meanwhile set on the thread, or on the whole process, is kept.
  if (is_narrowed_ && are_equal(mask_of_main_thread(), main_threads_) &&
      are_equal(mask_of(thread_), narrowed_)) {
    pthread_setaffinity_np(thread_, sizeof allowed_, &allowed_);
  }
}
#else
int current_core() { return -1; }
OffThisCore::OffThisCore(pthread_t) {}
OffThisCore::~OffThisCore() = default;
#endif

pthread_t start_worker(std::function<void()> body) {
  std::thread worker(std::move(body));
  const pthread_t handle = worker.native_handle();
#ifdef __linux__
  const cpu_set_t mask = process_mask();
  pthread_setaffinity_np(handle, sizeof mask, &mask);
#endif
  { const OffThisCore elsewhere(handle); }
  worker.detach();
  return handle;
}

}  // namespace spool::detail::cpu
